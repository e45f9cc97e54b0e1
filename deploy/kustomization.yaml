# The base. docs/kubernetes.md says what to set in an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: glassroom
resources: [namespace.yaml, rbac.yaml, front.yaml, sandbox.yaml, network.yaml, volume.yaml]
configMapGenerator:
  - name: glassroom
    files: [policy.yaml, settings.yaml]
    options: {disableNameSuffixHash: true} # the fronts watch it
