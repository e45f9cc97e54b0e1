//go:build integration

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// dashboardSteps is what a script can have the test do meanwhile, by name. Each takes a text and gives one back.
type dashboardSteps map[string]func(string) string

// npmPackage returns the folder of a package that .ci/needs/web.txt lists.
func npmPackage(h *sandboxtest.Host, name string) string {
	h.T.Helper()
	playwright, err := exec.LookPath("playwright-core")
	h.Must(err)
	playwright, err = filepath.EvalSymlinks(playwright)
	h.Must(err)
	return filepath.Join(playwright, "../..", name)
}

// dashboardBrowse runs a script of testdata/dashboard in Chromium. With
// $SCREENSHOTS set to a folder, it leaves pictures there.
func dashboardBrowse(h *sandboxtest.Host, script string, steps dashboardSteps, env ...string) {
	h.T.Helper()
	chromium, err := exec.LookPath("chromium")
	h.Must(err)
	cmd := exec.CommandContext(h.T.Context(), "node", "testdata/dashboard/"+script)
	cmd.Env = slices.Concat(os.Environ(), env, []string{"CHROMIUM=" + chromium, "PLAYWRIGHT=" + npmPackage(h, "playwright-core")})
	var problems bytes.Buffer
	cmd.Stderr = &problems
	requests, err := cmd.StdoutPipe()
	h.Must(err)
	replies, err := cmd.StdinPipe()
	h.Must(err)
	h.Must(cmd.Start())
	for in := json.NewDecoder(requests); ; {
		var request struct{ Step, Text string }
		if in.Decode(&request) != nil {
			break
		}
		do := steps[request.Step]
		if request.Step == "host" {
			do = func(script string) string {
				return h.HostSh("glassroom() { " + sandboxtest.Binary(h.T) + ` "$@"; }; ` + script)
			}
		}
		h.Must(json.NewEncoder(replies).Encode(do(request.Text)))
	}
	if err := cmd.Wait(); err != nil {
		h.T.Fatalf("%s: %v\n%s", script, err, &problems)
	}
}

func startDashboard(h *sandboxtest.Host) (ui *sandboxtest.Job, link string) {
	ui = h.Start(h.CLI("ui")).Await("#token=")
	return ui, "LINK=" + strings.TrimSpace(ui.Stdout.String())
}

// dashboardShell starts a run of a shell. inside has it run a script to its end, and returns what that printed.
func dashboardShell(h *sandboxtest.Host, flags ...string) (job *sandboxtest.Job, inside func(string) string) {
	cmd := h.CLI(slices.Concat([]string{"run"}, flags, []string{"--", "sh"})...)
	input, err := cmd.StdinPipe()
	h.Must(err)
	job = h.Start(cmd)
	scripts := 0
	return job, func(script string) string {
		scripts++
		before, end := len(job.Stdout.String()), fmt.Sprintf("<end of %d>", scripts)
		_, err := fmt.Fprintf(input, "%s\necho '%s'\n", script, end)
		h.Must(err)
		printed, _, _ := strings.Cut(job.Await(end).Stdout.String()[before:], end)
		return strings.TrimSpace(printed)
	}
}

func TestPrismIsAsPublished(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	published, err := exec.Command("../internal/front/web/update-prism", npmPackage(h, "prismjs")).Output()
	h.Must(err)
	committed, err := os.ReadFile("../internal/front/web/assets/prism.js")
	h.Must(err)
	if !bytes.Equal(committed, published) {
		t.Error("assets/prism.js is not what internal/front/web/update-prism prints")
	}
}

func TestDashboardReview(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	h.Write("cart.py", "def total(items):\n    return len(items)\n")
	h.Write(".env", "TOKEN=made-up\n")
	ui, link := startDashboard(h)
	dashboardBrowse(h, "review.mjs", dashboardSteps{
		"run": func(script string) string { return h.Sh(script, "--name=tidy").OK().Stdout },
		"stop": func(string) string {
			h.Must(ui.Cmd.Process.Signal(syscall.SIGINT))
			return ui.Wait().OK().Stdout
		},
	}, link)
}

func TestDashboardWatchesABusyDay(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	h.Must(os.Chown(h.State, os.Geteuid(), os.Getegid()))
	st, err := store.Open(h.State)
	h.Must(err)
	for i := range 105 {
		project := h.Mkdir(filepath.Join(h.Home, []string{"shop", "blog", "infra"}[i%3]))
		info := store.Info{Command: []string{"make", fmt.Sprintf("job%03d", i)}, Folder: project, Project: project}
		run, err := st.Create(info, []byte("{}"))
		h.Must(err)
		h.Must(run.Finish(func(info *store.Info) { info.Exit, info.Changes.State = new(0), store.NoChanges }))
	}
	h.Own(h.State)
	origin, policy := approvalMail(h, "")
	_, inside := dashboardShell(h, policy, "--name=mailer")
	inside("true")
	_, link := startDashboard(h)
	dashboardBrowse(h, "watch.mjs", dashboardSteps{"inside": inside}, link)
	if len(origin.Seen()) != 2 {
		t.Errorf("the origin saw %q", origin.Targets())
	}
}

func TestDashboardSteersALiveRun(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	h.Write("cart.py", "def total(items):\n    return len(items)\n")
	origin, policy := budgetModel(h, "usd: 1")
	file := strings.TrimPrefix(policy, "--policy=")
	h.Write(file, strings.Replace(h.Read(file), "hosts: {", "hosts: {docs.test: 127.0.0.1, ", 1))
	agent, inside := dashboardShell(h, policy, "--name=agent")
	inside("true")
	_, link := startDashboard(h)
	dashboardBrowse(h, "steer.mjs", dashboardSteps{"inside": inside}, link, fmt.Sprint("PORT=", origin.Plain))
	agent.Wait().Exits(137)
	h.Glassroom("log", "--verify", "agent").OK()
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
	_, link := startDashboard(h)

	dashboardBrowse(h, "ui.mjs", nil, link, "PROJECT="+h.Project)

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
	dashboardBrowse(s.Host, "serve.mjs", nil, "LINK="+link, "KEY="+s.Key, "SANDBOX="+sandbox.ID, "ACCESS="+sandbox.Access)
}
