# A policy that uses most keys.
version: 1
level: standard
isolation: gvisor
image: host
env: {CI: "1"}
user: default
home: my-agent
workspace:
  path: .
  mode: review
  hide: ["secrets/**"]
  show: [".env.test"]
filesystem:
  root: readonly
  read: [~/exports]
  write: [./out]
network:
  allow:
    - docs.example.com
    - "*.cdn.example.com"
    - git.example.com:22
    - host: api.example.com
      rate: 60/min
      requests:
        - {method: GET, path: /v1/items/**, query: {page: "*"}}
        - {method: POST, path: /v1/items, body_schema: item.json, max_body: 64KiB}
        - {method: GET, linked_from: docs.example.com, path: /files/**}
        - path: /graphql
          graphql: |
            query { item(shop: "mine") { _ } }
            mutation { note { ok } }
        - {method: POST, path: /v1/mail/send, approve: true, price: 0.01}
    - {host: git.example.com, git: {repos: [acme/site], push: ["refs/heads/agent/*"]}}
    - {host: llm.corp.example, api: openai}
    - {host: pinned.example.com, inspect: false}
    - {host: db.corp.example, port: 5432, private: true}
  deny: [bad.cdn.example.com, 10.1.0.0/16]
  unlisted: block
  hosts: {api.test: 127.0.0.1}
  publish: [3000, "8080:80"]
  forward: [5432]
secrets:
  API_TOKEN:
    from: env:API_TOKEN
    hosts: [api.example.com]
    ttl: 30m
commands: {allow: [python3, git], deny: [curl]}
syscalls: {deny: [ptrace]}
limits:
  cpus: 1.5
  memory: 512MiB
  processes: 1024
  io: 200MiB/s
  upload: none
  time: 1h30m
budget: {usd: 5, tokens: 2000000, per: run, prices: {mine: {input: 1, output: 0}}}
guard: {scrub_output: true, screen_input: off}
audit: {files: all, sinks: [syslog], encrypt_to: []}
alerts: {webhook: "https://hooks.example.com/x"}
