apiVersion: v1
kind: Namespace
metadata:
  name: glassroom
  labels:
    # A front makes Jobs, so this is what keeps one that is taken over off the nodes.
    pod-security.kubernetes.io/enforce: restricted
