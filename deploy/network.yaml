# Only the fronts reach the pod of a sandbox or a task. What may
# leave is for Glassroom's policy to say.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: glassroom-sandbox}
spec:
  podSelector:
    matchExpressions: [{key: glassroom/kind, operator: In, values: [sandbox, task]}]
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {glassroom/kind: front}}}]
      ports: [{protocol: TCP, port: 8791}]
