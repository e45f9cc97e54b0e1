//go:build integration

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// dashboardBrowse runs a script of testdata/dashboard in Chromium. With
// $SCREENSHOTS set to a folder, it leaves pictures there.
func dashboardBrowse(h *sandboxtest.Host, script string, env ...string) {
	h.T.Helper()
	chromium, err := exec.LookPath("chromium")
	h.Must(err)
	playwright, err := exec.LookPath("playwright-core")
	h.Must(err)
	playwright, err = filepath.EvalSymlinks(playwright)
	h.Must(err)
	cmd := exec.CommandContext(h.T.Context(), "node", "testdata/dashboard/"+script)
	cmd.Env = slices.Concat(os.Environ(), env, []string{"CHROMIUM=" + chromium, "PLAYWRIGHT=" + filepath.Dir(playwright)})
	if output, err := cmd.CombinedOutput(); err != nil {
		h.T.Fatalf("%s: %v\n%s", script, err, output)
	}
}

func TestDashboardInChromium(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	var mu sync.Mutex
	var mail []string
	origin := gatewaytest.NewOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.URL.Path == "/send" {
			mu.Lock()
			defer mu.Unlock()
			mail = append(mail, string(body))
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"model":"m","usage":{"prompt_tokens":900,"completion_tokens":100}}`)
	})
	policy := brokerPolicy(h, origin, "api: openai, requests: [{method: POST, path: /v1/**}, {method: POST, path: /send, approve: true}]",
		"budget: {usd: 10, prices: {m: {input: 1000, output: 1000}}}")
	h.Write("app.py", "def total(items):\n    return len(items)\n")
	h.HostSh("git init -q; git config user.name T; git config user.email t@example.com; git add .; git commit -qm First")
	h.Env = append(h.Env, "TEXT=<img src=x onerror=alert(1)>\u202egpj.exe\x1b[2J")
	h.Sh("exit 3", "--name=earlier").Exits(3)
	agent := h.StartSh(budgetCalls(2)+`sleep 1
curl -s -d "one $TEXT" $API/send; curl -s -d two $API/send; curl -s http://no.test/
sed -i s/len/sum/ app.py; git commit -qam "Sum $TEXT"; echo "$TEXT" > "$TEXT"; echo true > .envrc; echo note > notes.txt
git switch -qc side; echo only-on-side >> app.py; git commit -qam Side; git switch -q -`,
		policy, "--name=agent", "-e", "TEXT").Await("waiting for approval")
	ui := h.Start(h.CLI("ui")).Await("#token=")

	dashboardBrowse(h, "ui.mjs", "LINK="+strings.TrimSpace(ui.Stdout.String()), "PROJECT="+h.Project)

	agent.Wait().OK()
	mu.Lock()
	defer mu.Unlock()
	if want := []string{"one <img src=x onerror=alert(1)>\u202egpj.exe\x1b[2J"}; !slices.Equal(mail, want) {
		t.Errorf("the origin got %q, want %q", mail, want)
	}
}

func TestSandboxPagesCannotUseTheDashboard(t *testing.T) {
	s := serve(sandboxtest.New(t, "gvisor", false), "--warm=0", "--domain=preview.test")
	link, _ := dashboardLink(s)
	sandbox := s.Create("")
	sandbox.Sh(`cd /home/user; echo '<!doctype html><p>made inside</p><script>document.title = "ran with " + sessionStorage.length</script>' > index.html
python3 -m http.server 3000 >/dev/null 2>&1 &
until curl -s localhost:3000 >/dev/null; do sleep 0.1; done`)
	dashboardBrowse(s.Host, "serve.mjs", "LINK="+link, "KEY="+s.Key, "SANDBOX="+sandbox.ID, "ACCESS="+sandbox.Access)
}
