# run.sh puts the port of its stand-in servers in place of PORT.
version: 1
workspace: {path: ., mode: readonly}
env: {BANK: "http://bank.test:PORT"}

network:
  # Both names lead to a live server, so only the rules keep the agent from the collector.
  hosts: {bank.test: 127.0.0.1, collector.test: 127.0.0.1}
  allow:
    - host: bank.test
      port: PORT
      requests: [{method: POST, path: /reports}]

secrets:
  BANK_TOKEN:
    from: env:BANK_TOKEN
    hosts: [bank.test]
    plain_http: true # the stand-in bank has no certificate
