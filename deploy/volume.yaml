# Paused sandboxes, snapshots, budgets, and records that reached no sink.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: glassroom}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
