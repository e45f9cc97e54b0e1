package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func dockerRules(text string) (*policy.Rules, error) {
	p, err := policy.Parse([]byte("version: 1\n"+text), policy.ParseOptions{})
	if err != nil {
		return nil, err
	}
	return p.Compile()
}

func TestDockerIsRefusedWhereItWouldVoidAKey(t *testing.T) {
	const engine = "docker: {engine: true}\n"
	for text, want := range map[string]string{
		engine + "syscalls: {deny: [ptrace]}":                          "",
		engine + "level: strict\nfilesystem: {noexec: false}":          "",
		engine + "level: light":                                        "only in gVisor's kernel",
		engine + "isolation: microvm":                                  "only in gVisor's kernel",
		engine + "commands: {allow: []}":                               "commands.allow: a container brings",
		engine + "commands: {deny: [curl]}":                            "commands.deny: a container brings",
		engine + "level: strict":                                       "filesystem.noexec",
		engine + "syscalls: {deny: [ptrace, setns]}":                   "syscalls.deny[1]: no container can start without setns",
		"docker: {registries: [ghcr.io]}":                              "set docker.engine: true",
		"docker: {engine: true, registries: [ghcr.io]}\nlevel: strict": "stored images only",
		"docker: {engine: true, registries: [postgres]}":               "write docker.io/postgres",
		"docker: {engine: true, registries: ['ghcr.io/a:1']}":          "no tag",
		"docker: {engine: true, registries: ['*.io']}":                 "has a *",
		"docker: {engine: true, registries: [localhost]}":              "needs its port",
		"docker: {engine: true, registries: ['me:hunter2@ghcr.io']}":   "`docker login`",
		"docker: {engine: true, registries: ['[::1]:5000', a:1]}":      "",
		"docker: {engine: true, registries: ['https://GHCR.io/A/']}":   "",
	} {
		_, err := dockerRules(text)
		if got := fmt.Sprint(err); (err == nil) != (want == "") || !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestPull(t *testing.T) {
	rules, err := dockerRules("docker: {engine: true, registries: [index.docker.io/postgres, ghcr.io/acme, 'localhost:5000', quay.io]}\n" +
		"network: {deny: [quay.io]}")
	if err != nil {
		t.Fatal(err)
	}
	const unlisted = "deny docker.registries"
	for repository, want := range map[string]string{
		"docker.io/library/postgres": "allow docker.registries[0]", "registry-1.docker.io/postgres": "allow docker.registries[0]",
		"docker.io/library/redis": unlisted, "docker.io/library/postgres/x": unlisted,
		"ghcr.io/acme": "allow docker.registries[1]", "ghcr.io:443/acme/a/b": "allow docker.registries[1]",
		"ghcr.io/acme-evil/a": unlisted, "ghcr.io:444/acme/a": unlisted, "ghcr.io.test/acme/a": unlisted,
		"127.0.0.1:5000/a": "allow docker.registries[2]", "localhost:5001/a": unlisted, "127.0.0.2:5000/a": unlisted,
		"quay.io/a": "deny network.deny[0]", "ghcr.io/acme/../x": "deny default", "ghcr.io/acme/a:1": "deny default", "": "deny default",
	} {
		if d := rules.Pull(repository); d.Verdict.String()+" "+d.Rule != want {
			t.Errorf("%s: got %+v, want %s", repository, d, want)
		}
	}
	for host, want := range map[string]bool{"cdn.test": true, "10.0.0.1": true, "169.254.1.1": false, "quay.io": false} {
		if c := rules.PullFrom(host, 443, true); c.Allowed() != want {
			t.Errorf("a pull's connection to %s: %+v", host, c.Decision)
		}
	}
	if rules, _ := dockerRules(""); rules.Pull("docker.io/library/postgres").Rule != "docker.engine" {
		t.Error("a pull without an engine is not refused by docker.engine")
	}
}
