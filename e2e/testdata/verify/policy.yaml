# A policy with a wall of every sort. No host here exists, and verify dials none.
version: 1
filesystem:
  read: [data]
  write: [out]
  noexec: true
workspace:
  hide: [private/]
network:
  rate: 600/min
  deny: [bad.cdn.shop.test]
  allow:
    - "*.cdn.shop.test"
    - db.shop.test:5432
    - {host: pinned.shop.test, inspect: false}
    - host: api.shop.test
      rate: 60/min
      requests:
        - {method: GET, path: /v1/items/**, query: {page: "*"}}
        - {method: POST, path: /v1/notes, max_body: 4KiB, require_headers: {X-Team: shop}, forbid_headers: [X-Admin], rate: 10/min}
        - {method: POST, path: /v1/items, body_schema: object.json}
        - {method: GET, path: /v1/status, response_schema: object.json}
        - {method: POST, path: /v1/mail, approve: true}
    - {host: git.shop.test, git: {repos: [shop/site], push: ["refs/heads/agent/*"]}}
secrets:
  API_TOKEN: {from: "env:API_TOKEN", hosts: [api.shop.test], ttl: 1h}
  GIT_TOKEN: {from: "env:GIT_TOKEN", hosts: [git.shop.test]}
commands:
  allow: [sh, cat]
  deny: [curl]
syscalls:
  deny: [ptrace]
limits: {cpus: 1, io: 100MiB/s, command_time: 10m}
budget: {usd: 5}
guard: {scrub_output: true, screen_input: block, decoys: true}
