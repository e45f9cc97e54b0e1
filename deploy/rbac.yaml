apiVersion: v1
kind: ServiceAccount
metadata: {name: glassroom-front}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: glassroom-front}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  # Sandboxes, snapshots, keys and the settings.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
  # Each pod's own keys. A front reads no Secret.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  # Deleting is for the pods of a lost node.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [podtemplates], resourceNames: [glassroom-sandbox], verbs: [list, watch]}
  # Why a Job got no pod.
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: glassroom-front}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: glassroom-front}
subjects: [{kind: ServiceAccount, name: glassroom-front}]
