package export

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func exported(t *testing.T, format, dir, keys string, command ...string) Result {
	t.Helper()
	p, err := policy.Parse([]byte("version: 1\n"+keys), policy.ParseOptions{Dir: dir})
	if err == nil {
		err = p.Validate()
	}
	if err != nil {
		t.Fatal(err)
	}
	result, err := Export(format, p, Options{Name: "job", Command: command, Path: []string{"/bin"}})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestAllButLeavesOutExactlyItsValues(t *testing.T) {
	args := allBut(1, 0, 0, unix.TIOCSTI, unix.TIOCLINUX)
	for low := range uint32(1 << 16) {
		for _, value := range []uint32{low, low | 1<<16, low | 1<<31} {
			matches := slices.ContainsFunc(args, func(arg seccompArg) bool { return value&arg.Mask == arg.Want })
			if matches == (value == unix.TIOCSTI || value == unix.TIOCLINUX) {
				t.Fatalf("%#x: matches is %t", value, matches)
			}
		}
	}
}

func TestGapsAreListedAndSecretsLeftOut(t *testing.T) {
	for _, format := range []string{"docker", "apparmor", "kubernetes"} {
		r := exported(t, format, t.TempDir(), `
workspace: {path: .}
network: {allow: a.test}
env: {URL: "https://${secrets.A}@a.test"}
secrets: {A: {from: env:A, hosts: a.test}}`)
		for _, want := range []string{"network.allow (tighter)", "secrets (tighter)", "audit, alerts (NOT ENFORCED)"} {
			if !strings.Contains(r.Text, "#   "+want) {
				t.Errorf("%s does not list %s", format, want)
			}
		}
		if strings.Contains(r.Text, "a.test") {
			t.Errorf("%s names the host:\n%s", format, r.Text)
		}
	}
}

func TestKubernetes(t *testing.T) {
	text := exported(t, "kubernetes", "/", `
image: registry.test/a:1
env: {A: "x\n$(B)"}
limits: {cpus: 0.5, time: 90s}
network: {allow: [10.0.0.5:5432, 10.0.0.6:1, {host: 10.0.0.7, requests: []}, a.test,
  {host: 10.0.0.8, requests: {path: /graphql, graphql: "{a}"}}], deny: 10.0.0.6}`, "echo", "a: b").Text
	var flat []string
	for part := range strings.SplitSeq(text, "\n---\n") {
		var value any
		if err := yaml.Unmarshal([]byte(part), &value); err != nil {
			t.Fatal(err, "\n", text)
		}
		data, _ := json.Marshal(value)
		flat = append(flat, string(data))
	}
	for _, want := range []string{
		`"egress":[{"ports":[{"port":5432,"protocol":"TCP"}],"to":[{"ipBlock":{"cidr":"10.0.0.5/32"}}]}],`, `"policyTypes":["Ingress","Egress"]`,
		`"runtimeClassName":"gvisor"`, `"limits":{"cpu":"500m","memory":"4Gi"}`, `"activeDeadlineSeconds":90`,
		`"value":"x\n$$(B)"`, `"command":["echo","a: b"]`, `"automountServiceAccountToken":false`,
	} {
		if !strings.Contains(strings.Join(flat, "\n"), want) {
			t.Errorf("no %s in %s", want, flat)
		}
	}
}

func TestArmorGlob(t *testing.T) {
	for pattern, want := range map[string]string{
		".env": "{,**/}.env", "/a b/": `a\040b`, "secrets/**": "secrets", "a/**/b": "a/{,**/}b", "*.{db,sql}": "{,**/}*.*", "k[0-9].pem": "{,**/}k*.pem",
	} {
		if got := armorGlob(pattern); got != want {
			t.Errorf("%s: got %s, want %s", pattern, got, want)
		}
	}
}

func TestAMicroVMIsNotSilentlyLeftOut(t *testing.T) {
	for _, format := range []string{"docker", "kubernetes"} {
		for kind, want := range map[string]bool{"microvm": true, "gvisor": false} {
			if text := exported(t, format, t.TempDir(), "isolation: "+kind).Text; strings.Contains(text, "isolation (NOT ENFORCED)") != want {
				t.Errorf("%s of %s:\n%s", format, kind, text)
			}
		}
	}
}
