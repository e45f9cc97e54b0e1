package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// steerings lists what the record has of the user's changes to a run.
func steerings(h *sandboxtest.Host, run string) (changes []string) {
	for _, e := range h.Events(run) {
		if e.Verdict == audit.Breach {
			h.T.Errorf("the monitor saw a breach: %+v", e)
		}
		if e.Kind == audit.Steer {
			changes = append(changes, e.Op+" "+e.Target)
		}
	}
	return changes
}

// awaitWhy waits for a text about the run named day, whose record is written in batches.
func awaitWhy(h *sandboxtest.Host, text string) {
	h.T.Helper()
	sandboxtest.Eventually(func() bool { return strings.Contains(h.Glassroom("why", "day").Stdout, text) })
	h.Glassroom("why", "day").OK().Says(text)
}

func TestAllowAndDenyInARunWithNoNetwork(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		origin := gatewaytest.NewOrigin(h.T, nil)
		// It answers once, and then keeps the connection open.
		stream := gatewaytest.ServeTCP(h.T, func(conn *net.TCPConn) {
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nopen\n")
			_, _ = io.Copy(io.Discard, conn)
		})
		web, streaming := fmt.Sprintf("a.test:%d", origin.Plain), fmt.Sprintf("b.test:%d", stream)
		run := h.StartLive("day", h.Policy("network: {deny: no.test, hosts: {a.test: 127.0.0.1, b.test: 127.0.0.1}}"))
		h.Sh("true").OK() // a newer run that has ended is not the one meant

		run.Sh("curl -sS http://" + web).Exits(6)
		awaitWhy(h, "To allow it now: glassroom allow ")
		h.Glassroom("allow", web, streaming).OK().Says("can now reach " + web)
		run.Sh("curl -sS http://" + web).OK().Prints("hello")
		run.Sh(fmt.Sprintf("curl -sS http://a.test:%d", origin.TLS)).Exits(7)
		awaitWhy(h, "You have allowed it since")

		open := run.StartSh("curl -sSN http://" + streaming).Await("open")
		h.Glassroom("deny", "day", web).OK()
		run.Sh("curl -sS http://" + web).Exits(6)
		if open.Stderr.String() != "" {
			h.T.Fatalf("a connection to another host was cut: %s", open.Stderr)
		}
		h.Glassroom("deny", "b.test").OK()
		open.Wait().Exits(56)

		h.Glassroom("allow", "no.test").Exits(1).Says("stays blocked: in network.deny")
		h.Glassroom("allow", "localhost:80").Exits(1).Says("is the sandbox itself")
		run.End().OK()
		h.Glassroom("allow", "day", web).Exits(1).Says("has ended")
		want := []string{"allow " + web, "allow " + streaming, "deny " + web, "deny b.test"}
		if got := steerings(h, "day"); !slices.Equal(got, want) || len(origin.Seen()) != 1 {
			h.T.Errorf("the record has %q, and the origin saw %q", got, origin.Targets())
		}
		h.Glassroom("log", "day", "--verify").OK()
	})
}

func TestDenyBeatsThePolicyAndAllowLiftsNoRestriction(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	origin := gatewaytest.NewOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "begun\n")
		if r.URL.Path == "/slow" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	})
	host := fmt.Sprintf("api.test:%d", origin.TLS)
	run := h.StartLive("day", brokerPolicy(h, origin, "requests: [{method: GET}]", ""))
	run.Sh("curl -s -d x $API/").OK().Says("The user can run `glassroom why`")
	h.Glassroom("allow", host).Exits(1).Says("lets only some requests through")

	slow := run.StartSh("curl -sSN $API/slow").Await("begun")
	h.Glassroom("deny", host).OK()
	if slow.Wait().Status == 0 {
		t.Error("the open request was not cut")
	}
	run.Sh("curl -sS $API/").Exits(7)
	awaitWhy(h, "You denied it while the run lasted")
	h.Glassroom("allow", host).OK()
	run.Sh("curl -sS $API/").OK().Prints("begun")
	run.Sh("curl -s -d x $API/").OK().Says("Glassroom refused POST")
	run.End().OK()
	if got := steerings(h, "day"); len(got) != 2 {
		t.Errorf("the record has %q", got)
	}
}

func TestAllowAnswersARequestThatWaits(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	origin := gatewaytest.NewOrigin(t, nil)
	host := fmt.Sprintf("new.test:%d", origin.Plain)
	job := h.StartSh("curl -sS http://"+host, "--ask", h.Policy("network: {hosts: {new.test: 127.0.0.1}}"))
	pendingApproval(h)
	h.Glassroom("allow", host).OK()
	job.Wait().OK().Prints("hello")
}

func TestStrictRunsAndWorkloadsCannotAllow(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	strict := h.StartLive("strict", "--level=strict")
	h.Glassroom("allow", "a.test").Exits(1).Says("level strict has no network")

	binary := sandboxtest.Binary(t)
	run := h.StartLive("open", "--ro", binary, "--ro", h.Dir)
	h.Glassroom("allow", "a.test").Exits(1).Says("several runs are running")
	if inside := run.Sh("GLASSROOM_HOME=" + h.State + " " + binary + " allow open a.test"); inside.Says("glassroom: ").Status == 0 {
		t.Errorf("the workload allowed a host: %s", inside)
	}
	h.Glassroom("allow", "open", "b.test").OK()
	strict.End().OK()
	run.End().OK()
	if got := steerings(h, "open"); !slices.Equal(got, []string{"allow b.test"}) {
		t.Errorf("the record has %q", got)
	}
}

func TestSaveEditsThePolicyAsItIsWritten(t *testing.T) {
	h := sandboxtest.New(t, "container", false)
	h.Glassroom("allow", "--save", "first.test").OK().Says("saved to")
	h.Glassroom("policy", "show").OK().Says("first.test")

	const before = "\ufeffversion: 1\r\nnetwork:\r\n  allow:\r\n    - old.test  # for the docs\r\n\r\n# More to come.\r\n"
	h.Write("glassroom.yaml", before)
	h.Glassroom("trust").OK()
	run := h.StartLive("day")
	h.Glassroom("allow", "https://new.test/", "--save").OK().Says("can now reach new.test", "saved to")
	if got := h.Read("glassroom.yaml"); got != strings.Replace(before, "docs\r\n", "docs\r\n    - new.test\r\n", 1) {
		t.Errorf("the policy is now %q", got)
	}
	h.Sh("true").OK()
	h.Glassroom("deny", "new.test", "--save").OK()
	if got := h.Read("glassroom.yaml"); got != before {
		t.Errorf("the policy is now %q", got)
	}

	// Saving must not accept what someone else has written meanwhile.
	h.Write("glassroom.yaml", before+"filesystem: {read: [/srv]}\r\n")
	h.Glassroom("allow", "new.test", "--save").OK().Says("run `glassroom trust`")
	h.Sh("true").Exits(125).Says("has changed since you accepted it")
	run.End().OK()
}

func TestRaiseMemory(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		// It keeps the memory for long enough that a watchdog sees it.
		const take = `exec python3 -c 'import time; a = b"x" * (%d << 20); time.sleep(%d); print("held")'`
		run := h.StartLive("day", "--memory=200MiB")
		run.Sh(fmt.Sprintf(take, 300, 30)).Exits(137).Says("glassroom raise")
		h.Glassroom("raise", "--memory=100MiB").Exits(1).Says("can only be raised")
		h.Glassroom("raise", "--memory=500MiB").OK()
		run.Sh(fmt.Sprintf(take, 300, 1)).OK().Prints("held")
		run.Sh(fmt.Sprintf(take, 600, 30)).Exits(137).Says("limits.memory is 500MiB")
		h.Glassroom("inspect").OK().Says("500MiB")
		run.End().OK()
		if got := steerings(h, "day"); !slices.Equal(got, []string{"limit memory 500MiB"}) {
			h.T.Errorf("the record has %q", got)
		}
	})
}

func TestRaiseTime(t *testing.T) {
	h := sandboxtest.New(t, "container", false)
	h.RetryWithMoreTime(2*time.Second, func(span time.Duration) bool {
		began := time.Now()
		job := h.StartSh("echo up; sleep 600", "--timeout="+span.String()).Await("up")
		raised := h.Glassroom("raise", "--timeout="+(2*span).String())
		result := job.Wait().Exits(124)
		if raised.Status == 0 && time.Since(began) < 2*span {
			t.Errorf("it ended early: %s", result)
		}
		return raised.Status == 0 && strings.Contains(result.Stderr, "time limit of "+(2*span).String())
	})
}
