package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// dashboardCall makes a request of a server that the test started.
func dashboardCall(h *sandboxtest.Host, method, url, token, sent string) (int, string) {
	h.T.Helper()
	request, err := http.NewRequestWithContext(h.T.Context(), method, url, strings.NewReader(sent))
	h.Must(err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	h.Must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	h.Must(err)
	return response.StatusCode, string(body)
}

func TestUICommand(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Sh("echo new > a.txt", "--name=writer").OK()
	job := h.Start(h.CLI("ui", "--json")).Await("}")
	var ui struct{ API, Token string }
	h.Must(json.Unmarshal([]byte(job.Stdout.String()), &ui))
	apply := ui.API + "/runs/" + strings.TrimSpace(h.Glassroom("ls", "-q").OK().Stdout) + "/apply"
	if status, body := dashboardCall(h, "POST", apply, "wrong", ""); status != 401 || h.Exists("a.txt") {
		t.Errorf("with a wrong token: %d %s", status, body)
	}
	if status, body := dashboardCall(h, "POST", apply, ui.Token, ""); status != 200 || h.Read("a.txt") != "new\n" {
		t.Errorf("with the token: %d %s", status, body)
	}
	h.Glassroom("undo", "writer").OK().Says("1 path restored")
	h.Must(job.Cmd.Process.Signal(syscall.SIGINT))
	job.Wait().OK()

	h.Glassroom("ui", "--listen=7070").Exits(1).Says("loopback address and a port")
	h.Env = append(h.Env, "GLASSROOM_UI_TOKEN=short")
	h.Glassroom("ui").Exits(1).Says("GLASSROOM_UI_TOKEN", "26 or more")
}

// The diff reads the live layer, and the apply a checkpoint of it. They must agree on every sort of change.
func TestDashboardAppliesWhatItShowedOfALiveRun(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.HostSh(`git init -q; git config user.name T; git config user.email t@example.com
seq 40 > merged; seq 100 130 > moved; echo a > gone; git add .; git commit -qm First`)
		live := h.StartLive("agent")
		live.Sh(`sed -i 2s/2/two/ merged; git mv moved here; git commit -qam Second
rm gone; echo true > .envrc; ln -s here link; mkdir -p empty node_modules/x; echo 1 > node_modules/x/index.js`).OK()
		h.HostSh("sed -i s/39/mine/ merged")
		var ui struct{ API, Token string }
		h.Must(json.Unmarshal([]byte(h.Start(h.CLI("ui", "--json")).Await("}").Stdout.String()), &ui))
		run := ui.API + "/runs/" + strings.TrimSpace(h.Glassroom("ls", "-q").OK().Stdout)
		_, body := dashboardCall(h, "GET", run+"/diff", ui.Token, "")
		var diff struct{ Digests json.RawMessage }
		h.Must(json.Unmarshal([]byte(body), &diff))
		status, body := dashboardCall(h, "POST", run+"/apply", ui.Token, `{"risky": true, "seen": `+string(diff.Digests)+`}`)
		if status != 200 || !h.Exists(".envrc") || !h.Exists("here") || !strings.Contains(h.HostSh("git log"), "Second") {
			h.T.Errorf("%d %s", status, body)
		}
		live.End().OK()
	})
}

// dashboardLink returns the link that a server printed, and the token in it.
func dashboardLink(s *server) (link, token string) {
	_, rest, _ := strings.Cut(s.Job.Await("#token=").Stderr.String(), "dashboard ")
	link, _, _ = strings.Cut(rest, "\n")
	_, token, _ = strings.Cut(link, "#token=")
	return link, token
}

func TestDashboardInServe(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Sh("true").OK()
	origin, policy := approvalMail(h, "")
	s := serve(h, policy, "--warm=1", "--ui-name=box.test")
	_, token := dashboardLink(s)
	operator, other := s.As(token), s.As(newKey(h))
	sandbox := s.Create("")
	sandbox.Sh(`curl -s -d mail $API/send >/dev/null 2>&1 &`)

	var list struct{ Approvals []struct{ ID, Run string } }
	if !sandboxtest.Eventually(func() bool {
		h.Must(json.Unmarshal([]byte(operator.Ask("GET", "/glassroom/v1/approvals", "").Is(200).Body), &list))
		return len(list.Approvals) == 1
	}) {
		t.Fatal("no request is held")
	}
	held, run := "/glassroom/v1/approvals/"+list.Approvals[0].ID, "/glassroom/v1/runs/"+list.Approvals[0].Run
	for _, sees := range []*server{s, operator} {
		sees.Ask("GET", "/glassroom/v1/runs", "").Is(200, sandbox.ID, `"total":1`)
		sees.Ask("GET", run+"/events?kind=process&search=curl", "").Is(200, "process.exec")
		sees.Ask("GET", held, "").Is(200, `"mail"`)
	}
	other.Ask("GET", "/glassroom/v1/runs", "").Is(200, `"total":0`)
	other.Ask("GET", run+"/events", "").Is(404)
	other.Ask("POST", held+"/reject", "").Is(404)
	s.As(sandbox.Access).Ask("GET", run, "").Is(401)
	operator.Ask("GET", run, "", "Host", "no.test").Is(421)
	operator.Ask("GET", run, "", "Host", "box.test").Is(200)
	operator.Ask("GET", "/sandboxes", "").Is(401)

	s.Ask("POST", held+"/approve", "").Is(403, "an API key cannot approve")
	for _, step := range []string{"kill", "resume", "allow", "deny", "apply", "undo", "discard", "rewind"} {
		s.Ask("POST", run+"/"+step, "").Is(403, "an API key cannot "+step)
		s.As(sandbox.Access).Ask("POST", run+"/"+step, "").Is(401)
	}
	if len(origin.Seen()) != 0 {
		t.Fatalf("the origin saw %q", origin.Targets())
	}
	operator.Ask("POST", held+"/approve", "").Is(204)
	if !sandboxtest.Eventually(func() bool { return len(origin.Seen()) == 1 }) {
		t.Error("the approved request was not sent")
	}
	slow := s.As(newKey(h, "--rate=1"))
	if !sandboxtest.Eventually(func() bool { return slow.Ask("GET", "/glassroom/v1/runs", "").Status == 429 }) {
		t.Error("a key's rate does not hold")
	}
	if strings.Contains(s.Job.Stdout.String(), token) {
		t.Error("the dashboard's token is among the variables for an agent")
	}
	operator.Ask("POST", run+"/kill", "").Is(204)
	if !sandboxtest.Eventually(func() bool { return s.Ask("GET", "/sandboxes/"+sandbox.ID, "").Status == 404 }) {
		t.Error("the server still has the sandbox that the dashboard stopped")
	}
}
