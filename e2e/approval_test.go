package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// approvalMail is a server that repeats what it is sent, behind a rule that asks.
func approvalMail(h *sandboxtest.Host, rest string) (*gatewaytest.Origin, string) {
	origin := gatewaytest.NewOrigin(h.T, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "sent:%s\n", body)
	})
	return origin, brokerPolicy(h, origin, "requests: [{method: POST, path: /send, approve: true}]", rest)
}

// pendingApproval waits for one pending request, and returns its id and body.
func pendingApproval(h *sandboxtest.Host) (id, body string) {
	var held []struct{ ID, Body string }
	if !sandboxtest.Eventually(func() bool {
		h.Must(json.Unmarshal([]byte(h.Glassroom("approvals", "--json").OK().Stdout), &held))
		return len(held) == 1
	}) {
		h.T.Fatalf("held: %+v", held)
	}
	return held[0].ID, held[0].Body
}

func TestApprovalsByCommand(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Env = append(h.Env, "TOKEN=real-mail-token", "GLASSROOM_HOME="+h.State+"/"+strings.Repeat("long", 30))
		origin, policy := approvalMail(h, "secrets: {TOKEN: {from: env:TOKEN, hosts: [api.test]}}")
		job := h.StartSh(`for n in one two three four; do curl -s -H "X-Key: $TOKEN" -d $n $API/send; done`, policy).Await("waiting for approval: POST")
		h.Glassroom("approvals").OK().Says("/send\n", "X-Key: ", "| one\n").Omits("real-mail-token")
		for i, step := range [][]string{{"one", "approve"}, {"two", "reject"}, {"three", "approve", "--run"}} {
			id, body := pendingApproval(h)
			if body != step[0] || len(origin.Seen()) != min(i, 1) {
				h.T.Fatalf("%q is held, and the origin has seen %q", body, origin.Targets())
			}
			h.Glassroom(append(step[1:], id)...).OK()
			h.Glassroom("approve", id).Exits(1).Says("no such request is waiting")
		}
		job.Wait().OK().Says("sent:one", "it was rejected", "sent:three\nsent:four").Omits("sent:two")
		if key := origin.Seen()[0].Header.Get("X-Key"); key != "real-mail-token" {
			h.T.Errorf("the origin got the key %q", key)
		}
		h.Recorded(audit.Approval, audit.Blocked, "/send")
	})
}

func TestNoApprovalMeansNo(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	origin, policy := approvalMail(h, "approvals: {timeout: 1s}")
	// Even with the folder around the state folder shared, the socket is out of reach.
	h.Sh(`curl -s -d mail $API/send; ls `+h.Dir+` `+h.State+`/runs/*/; true`, policy, "--ro", h.Dir).
		OK().Says("nobody answered within 1s", "origin.pem").Omits("approvals.sock")
	if len(origin.Seen()) != 0 {
		t.Errorf("the origin saw %q", origin.Targets())
	}
}

func TestUnlistedHostIsAskedAbout(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		origin := gatewaytest.NewOrigin(h.T, nil)
		job := h.StartSh(fmt.Sprintf(`for n in 1 2; do curl -s http://new.test:%d/$n; done`, origin.Plain),
			h.Policy("network: {unlisted: ask, hosts: {new.test: 127.0.0.1}}"))
		id, _ := pendingApproval(h)
		if h.Glassroom("approvals").Says("new.test"); len(origin.Seen()) != 0 {
			h.T.Fatalf("before an answer the origin saw %q", origin.Targets())
		}
		h.Glassroom("approve", "--run", id).OK()
		job.Wait().OK().Prints("hellohello")
	})
}

func TestApprovalUnderAFullScreenProgram(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		origin, policy := approvalMail(h, "")
		user, tty, err := pty.Open()
		h.Must(err)
		defer user.Close()
		h.Must(pty.Setsize(user, &pty.Winsize{Rows: 30, Cols: 100}))
		cmd := h.CLI("run", policy, "--", "bash", "-c", `
			stty raw -echo; printf '\033[?1049h'
			(trap 'echo repainted' WINCH; while :; do echo tick; sleep 0.05; done) &
			curl -s -d "$(printf 'dear all\033[2J')" $API/send | cut -c1-13
			read -rn5 typed; echo "typed:$typed"; kill $!`)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
		cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
		job := h.Start(cmd)
		tty.Close()
		go io.Copy(job.Stdout, user) //nolint:errcheck // it ends with the terminal

		job.Await(`| dear all\x1b[2J`).Await("press Enter: ")
		code := regexp.MustCompile(`(\d{4}) +allow once`).FindStringSubmatch(job.Stdout.String())[1]
		_, _ = user.WriteString("y\ryes\r\x1b[0n\r0\r")
		if job.Await("That is not the code"); len(origin.Seen()) != 0 {
			h.T.Fatalf("without the code the origin saw %q", origin.Targets())
		}
		_, since, _ := strings.Cut(job.Stdout.String(), "glassroom: allow this?")
		if strings.Contains(since, "tick") {
			h.T.Errorf("the workload drew on the prompt: %q", since)
		}
		_, _ = user.WriteString(code + "\r")
		job.Await("sent:dear all").Await("repainted")
		_, _ = user.WriteString("x")
		job.Await("typed:\x1b[0nx").Wait().OK() // the terminal's reply, and none of the prompt's keys
		if !slices.Equal(origin.Targets(), []string{"POST /send"}) {
			h.T.Errorf("the origin saw %q", origin.Targets())
		}
	})
}
