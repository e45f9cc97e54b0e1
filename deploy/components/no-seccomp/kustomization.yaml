# For nodes on which seccomp.json cannot be installed. docs/kubernetes.md says what it costs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: PodTemplate}
    patch: '- {op: add, path: /template/spec/securityContext/seccompProfile, value: {type: Unconfined}}'
  - target: {kind: Namespace}
    patch: '- {op: add, path: /metadata/labels/pod-security.kubernetes.io~1enforce, value: privileged}'
