# For nodes whose default AppArmor profile forbids mounts. docs/kubernetes.md says what it costs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: PodTemplate}
    patch: '- {op: add, path: /template/spec/securityContext/appArmorProfile, value: {type: Unconfined}}'
  - target: {kind: Namespace}
    patch: '- {op: add, path: /metadata/labels/pod-security.kubernetes.io~1enforce, value: privileged}'
