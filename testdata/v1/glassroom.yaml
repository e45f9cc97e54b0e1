version: 1
network:
  allow: [{host: api.test, port: 18473, price: 0.25}]
  hosts: {api.test: 127.0.0.1}
budget: {usd: 5, per: month}
audit:
  files: changes
  sinks: [{type: webhook, url: "http://127.0.0.1:18473/events"}]
