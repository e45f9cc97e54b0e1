package export

import (
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// kubeText quotes text for YAML, and keeps Kubernetes from expanding $(NAME).
func kubeText(text string) string {
	data, _ := json.Marshal(strings.ReplaceAll(text, "$", "$$")) // a string always encodes
	return string(data)
}

// manifest is YAML that is written line by line.
type manifest struct{ strings.Builder }

func (m *manifest) add(applies bool, format string, args ...any) {
	if applies {
		fmt.Fprintf(m, format+"\n", args...)
	}
}

// kubernetes writes the NetworkPolicy first, so that it exists before the pod.
func (x *exporter) kubernetes() (string, error) {
	var m manifest
	if err := x.networkPolicy(&m); err != nil {
		return "", err
	}
	x.job(&m)
	x.tighter(x.hasWorkspace() || len(x.Filesystem.Read)+len(x.Filesystem.Write) > 0, "workspace, filesystem",
		"no host folder is shared; put the project in the image")
	x.tighter(x.User == policy.UserRoot, "user", "the workload is not root")
	x.tighter(x.Filesystem.Root == policy.RootEphemeral, "filesystem.root", "the root is read-only")
	x.unenforced(true, "network", "the NetworkPolicy works only if the cluster's network plugin enforces it")
	x.unenforced(x.Filesystem.NoExec, "filesystem.noexec", "programs run from the scratch folders")
	x.unenforced(x.Commands.Restricted(), "commands", "any command runs; see the apparmor export")
	x.unenforced(true, "syscalls", "the runtime's default filter applies; install the seccomp export on the nodes as a Localhost profile")
	x.unenforced(x.Limits.Processes != 0, "limits.processes", "it is set for all pods, by the kubelet's podPidsLimit")
	x.unenforced(x.Jail.SELinux != "", "jail.selinux", "the runtime's own label applies")
	x.noSupervisor()
	return x.heading() + m.String(), nil
}

func (x *exporter) networkPolicy(m *manifest) error {
	rules, err := x.Compile()
	if err != nil {
		return err
	}
	m.add(true, `apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: %[1]q
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: glassroom, app.kubernetes.io/instance: %[1]q}
  policyTypes: [Ingress, Egress]`, x.Name)
	opened, closed := false, x.Network.Unlisted == policy.UnlistedAsk
	for _, rule := range x.Network.Allow {
		ports := []uint16{rule.Port}
		if rule.Port == 0 {
			ports = []uint16{80, 443}
		}
		closed = closed || rule.AnyPort
		for _, port := range ports {
			addr, err := netip.ParseAddr(rule.Host)
			if c := rules.Connect(rule.Host, port); err != nil || !c.Allowed() || c.HTTPOnly || len(c.Rates) > 0 {
				closed = true
				continue
			}
			m.add(!opened, "  egress:")
			m.add(true, "    - to: [{ipBlock: {cidr: %q}}]\n      ports: [{protocol: TCP, port: %d}]",
				netip.PrefixFrom(addr, addr.BitLen()), port)
			opened = true
		}
	}
	x.tighter(closed, "network.allow", "only addresses without further rules can be allowed; names and DNS are closed")
	x.unenforced(opened && x.Limits.Upload != 0, "limits.upload", "there is no such limit")
	return nil
}

func (x *exporter) job(m *manifest) {
	l, image := x.Limits, x.Image
	if image == policy.HostImage {
		image = "set-the-image.invalid/workload"
		x.tighter(true, "image", "a pod cannot use the host's system folders; pass --image")
	}
	m.add(true, "---\napiVersion: batch/v1\nkind: Job\nmetadata:\n  name: %q\nspec:\n  backoffLimit: 0", x.Name)
	m.add(l.Time != 0, "  activeDeadlineSeconds: %d", max(int64(l.Time.Std().Seconds()), 1))
	m.add(true, `  template:
    metadata:
      labels: {app.kubernetes.io/name: glassroom, app.kubernetes.io/instance: %q}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false`, x.Name)
	x.unenforced(x.Isolation == policy.MicroVM, "isolation",
		"the pod shares its node's kernel, unless you add a runtimeClassName such as Kata")
	m.add(x.Isolation == policy.GVisor, "      runtimeClassName: gvisor")
	m.add(true, `      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}`)
	m.add(x.Jail.AppArmor != "", "        appArmorProfile: {type: Localhost, localhostProfile: %q}", x.Jail.AppArmor)
	m.add(true, `      containers:
        - name: workload
          image: %s
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}`, kubeText(image))
	m.add(len(x.Command) > 0, "          command:")
	for _, word := range x.Command {
		m.add(true, "            - %s", kubeText(word))
	}
	m.add(true, "          env:")
	m.add(x.Env["HOME"] == "", "            - {name: HOME, value: /tmp}")
	for _, name := range x.variables() {
		m.add(true, "            - {name: %q, value: %s}", name, kubeText(x.Env[name]))
	}
	m.add(l.CPUs != 0 || l.Memory != 0, "          resources:\n            limits:")
	m.add(l.CPUs != 0, "              cpu: %dm", int(math.Round(l.CPUs*1000)))
	m.add(l.Memory != 0, "              memory: %s", strings.TrimSuffix(l.Memory.String(), "B"))
	m.add(true, "      volumes:\n        - name: scratch")
	m.add(l.Scratch != 0, "          emptyDir: {sizeLimit: %s}", strings.TrimSuffix(l.Scratch.String(), "B"))
	m.add(l.Scratch == 0, "          emptyDir: {}")
}
