package kubetest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// overlay is deploy/ as an operator would take it, with a folder that both nodes
// see in place of a network file system.
const overlay = `
resources: [../../deploy, volume.yaml]
images: [{name: glassroom, newName: %q, newTag: %q}]
secretGenerator: [{name: glassroom-front, namespace: glassroom, literals: [key=%s], options: {disableNameSuffixHash: true}}]
configMapGenerator: [{name: glassroom, namespace: glassroom, behavior: replace, files: [policy.yaml, settings.yaml]}]
patches:
  - target: {kind: PodTemplate} # the two nodes have two cores between them
    patch: '- {op: replace, path: /template/spec/containers/0/resources/requests/cpu, value: 10m}'
  - target: {kind: Deployment} # tests count on a front on each node
    patch: '- {op: replace, path: /spec/template/spec/topologySpreadConstraints/0/whenUnsatisfiable, value: DoNotSchedule}'
`

const volume = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: shared}
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteMany]
  hostPath: {path: %q}
  claimRef: {namespace: glassroom, name: glassroom}
`

// Volume is the shared volume's folder.
func (c *Cluster) Volume() string { return filepath.Join(c.Dir, "shared") }

// Deploy applies deploy/ with a policy, settings and further objects,
// waits for the fronts, and returns their Service's URL.
func (c *Cluster) Deploy(policy, settings, objects string) (string, error) {
	dir := filepath.Join(c.Dir, "overlay")
	name, tag, _ := strings.Cut(Image, ":")
	err := errors.Join(os.Mkdir(dir, 0o700), os.Mkdir(c.Volume(), 0o700), os.Chown(c.Volume(), 1000, 1000))
	for file, text := range map[string]string{
		"kustomization.yaml": fmt.Sprintf(overlay, name, tag, rand.Text()+rand.Text()),
		"volume.yaml":        fmt.Sprintf(volume, c.Volume()) + "---\n" + objects, "policy.yaml": policy, "settings.yaml": settings,
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
	}
	if err != nil {
		return "", err
	}
	err = Await(func() error { // or the first node would get every pod
		taints, err := c.Kubectl("", "get", "nodes", "-o", "jsonpath={range .items[*]}[{.spec.taints}]{end}")
		if err == nil && taints != "[][]" {
			err = fmt.Errorf("the nodes are not both ready: %s", taints)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	if _, err := c.Kubectl("", "apply", "--kustomize", dir); err != nil {
		return "", err
	}
	if _, err := c.Kubectl("", "rollout", "status", "deployment/glassroom-front", "--timeout", Patience.String()); err != nil {
		return "", err
	}
	address, err := c.Kubectl("", "get", "service/glassroom", "-o", "jsonpath={.spec.clusterIP}")
	if err != nil {
		return "", err
	}
	url := "http://" + address + ":8790"
	return url, Await(func() error {
		resp, err := (&http.Client{Timeout: time.Second}).Get(url + "/health")
		if err != nil {
			return err
		}
		return resp.Body.Close()
	})
}
