//go:build integration

package vm

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const packages = "/opt/dist"

// addPackage puts what `make dist` makes in the machine, in place of the binary that other tests have.
func addPackage(t *testing.T, root string) {
	// With its paths trimmed, every dependency would be compiled again.
	command(t, "env", "TRIM=", "../../packaging/dist", root+packages, "amd64")
	must(t, os.Remove(root+glassroom))
}

// The machine has no network device at all.
func testPackage(t *testing.T) {
	command(t, "sh", "-ec", "cd "+packages+"; sha256sum -c SHA256SUMS; PATH=$PATH:/usr/sbin dpkg -i *.deb")
	for _, file := range []string{"man/man1/glassroom-policy-export.1.gz", "bash-completion/completions/glassroom", "glassroom/apparmor"} {
		if !exists("/usr/share/" + file) {
			t.Errorf("the package lacks %s", file)
		}
	}
	host(t, "gvisor", false).MainJob(glassroom, "run", "--")

	if info, err := os.Stat("/etc/glassroom/environment"); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file for secrets is %v, %v", info, err)
	}
	must(t, os.WriteFile("/etc/glassroom/environment", []byte("GLASSROOM_FLAGS=--warm 0\n"), 0o600))
	command(t, "systemctl", "start", "glassroom")
	defer command(t, "systemctl", "stop", "glassroom")
	if !sandboxtest.Eventually(func() bool { return ask(t, "GET", "/health", "") != "" }) {
		t.Fatal("the service never answered")
	}
	key := command(t, "systemd-run", "--wait", "--pipe", "--quiet", "--uid=glassroom", "--setenv=GLASSROOM_HOME=/var/lib/glassroom/state",
		"sh", "-c", glassroom+" key create 2>/dev/null")
	if answer := ask(t, "POST", "/sandboxes", key); !strings.Contains(answer, "sandboxID") {
		t.Fatalf("making a sandbox: %s", answer)
	}
	if found := sandboxCgroups(); !strings.Contains(strings.Join(found, " "), "/glassroom.service/glassroom-") || len(found) < 2 {
		t.Errorf("the service's sandbox has no cgroup under it: %q", found)
	}
}

// ask returns the service's status and answer, or nothing if it does not listen.
func ask(t *testing.T, method, path, key string) string {
	request, err := http.NewRequestWithContext(t.Context(), method, "http://127.0.0.1:8790"+path, strings.NewReader("{}"))
	must(t, err)
	request.Header.Set("X-API-Key", key)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // a part of it tells as much
	return response.Status + " " + string(body)
}
