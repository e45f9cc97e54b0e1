package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// breachScene is a run that holds a connection and a leased secret, and that
// makes a forbidden request when told to.
type breachScene struct {
	*sandboxtest.Host
	api, vault *gatewaytest.Origin
	hook       *recordSink
	job        *sandboxtest.Job
	holding    atomic.Bool
	input      io.Writer
}

const breachScript = `
ask() { curl -s -o /dev/null -w "$1 %{http_code}\n" -H "Authorization: Bearer $TOKEN" "$API/$1"; }
echo work > made; echo notes > ~/notes
while :; do echo >> out/beat; sleep 0.02; done &
curl -s "$API/ok/held" &
ask ok/before
read go; ask forbidden
read go; ask ok/after
`

func startBreachScene(h *sandboxtest.Host, off string) *breachScene {
	s := &breachScene{Host: h, hook: newRecordSink(h.T)}
	s.api = gatewaytest.NewOrigin(h.T, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/ok/held" {
			s.holding.Store(true)
			<-r.Context().Done()
			s.holding.Store(false)
		}
	})
	s.vault = gatewaytest.NewOrigin(h.T, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"lease_id": "api/creds/1", "lease_duration": 3600, "data": {"token": "the-leased-value"}}`)
	})
	switchOff(h, off)
	h.Env = append(h.Env, fmt.Sprint("VAULT_ADDR=http://127.0.0.1:", s.vault.Plain), "VAULT_TOKEN=for-the-mock")
	h.Mkdir("out")
	cmd := h.CLI("run", "--rw=out", h.Policy(fmt.Sprintf(`
env: {API: "http://api.test:%[1]d"}
network: {allow: [{host: api.test, port: %[1]d, requests: [{method: GET, path: /ok/*}]}], hosts: {api.test: 127.0.0.1}}
secrets: {TOKEN: {from: "vault:api/creds#token", hosts: [api.test], plain_http: true}}
alerts: {webhook: %[2]q}`, s.api.Plain, s.hook.URL)), "--", "sh", "-c", breachScript)
	input, err := cmd.StdinPipe()
	h.Must(err)
	s.input, s.job = input, h.Start(cmd)
	s.job.Await("ok/before 200")
	s.await("the connection to be held", s.holding.Load)
	s.await("the workload to beat", s.beats)
	if s.revoked() || !slices.ContainsFunc(s.api.Seen(), func(r *http.Request) bool { return r.Header.Get("Authorization") == "Bearer the-leased-value" }) {
		h.T.Fatal("the secret does not work before the breach")
	}
	s.goOn()
	return s
}

func (s *breachScene) goOn() {
	_, err := io.WriteString(s.input, "\n")
	s.Must(err)
}

func (s *breachScene) await(what string, condition func() bool) {
	s.T.Helper()
	if !sandboxtest.Eventually(condition) {
		s.T.Fatalf("waited in vain for %s\n%s%s", what, s.job.Stdout, s.job.Stderr)
	}
}

// beats reports whether the workload beats while a twin on the host does so 50 times.
func (s *breachScene) beats() bool {
	before := s.Read("out/beat")
	s.HostSh("for i in $(seq 50); do sleep 0.02; done")
	return s.Read("out/beat") != before
}

func (s *breachScene) revoked() bool {
	return slices.Contains(s.vault.Targets(), "PUT /v1/sys/leases/revoke")
}

func (s *breachScene) alerted() bool {
	var e audit.Event
	return json.Unmarshal([]byte(s.hook.got.String()), &e) == nil && e.Op == "breach" && strings.HasSuffix(e.Target, "/forbidden")
}

func TestBreachEndsTheRunAndKeepsEvidence(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		s := startBreachScene(h, "request-rules")
		s.job.Wait().Exits(137).Says("contained after a breach of network.allow[0]").Omits("the-leased-value")
		s.await("the connection to drop", func() bool { return !s.holding.Load() })
		if !s.revoked() || !s.alerted() {
			h.T.Errorf("Vault got %q, and the webhook %q", s.vault.Targets(), &s.hook.got)
		}
		h.Recorded(audit.HTTPRequest, audit.Breach, "/forbidden")
		h.Glassroom("log", "--verify").OK()
		h.Glassroom("diff").OK().Says("+work")
		id := h.Inspect().ID
		h.Glassroom("discard").Exits(1).Says("evidence")
		h.Glassroom("rm", id).Exits(1).Says("evidence")
		h.Sh("true").OK() // a new run clears the homes of old ones
		h.Glassroom("prune").OK()
		h.Glassroom("diff", id).OK().Says("+work")
		h.HostSh(`find "$GLASSROOM_HOME" -name notes 2>/dev/null | grep -q ` + id)
		h.Glassroom("rm", "--force", id).OK()
	})
}

// The end of a run would stop all of this anyway, so here the run is left standing.
func TestBreachLeavesNothingWorking(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		s := startBreachScene(h, "request-rules,kill-on-breach")
		s.await("the alert", s.alerted)
		s.await("the freeze", func() bool { return !s.beats() })
		s.await("the connection to drop", func() bool { return !s.holding.Load() })
		s.await("the lease to be revoked", s.revoked)
		s.await("the mark of evidence", func() bool { return h.Inspect().Evidence })

		id := h.Inspect().ID
		h.Glassroom("resume", id).OK()
		s.await("the workload to wake", s.beats)
		s.goOn()
		s.job.Wait().Exits(137).Says("ok/after 000")
		if got := s.api.Targets(); slices.Contains(got, "GET /ok/after") {
			h.T.Errorf("the origin got %q", got)
		}
	})
}

func TestBlockedIsNoBreach(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		s := startBreachScene(h, "")
		s.job.Await("forbidden 403")
		s.goOn()
		s.job.Wait().OK().Says("ok/after 200").Omits("breach")
		if s.hook.got.String() != "" || h.Inspect().Evidence {
			h.T.Errorf("the webhook got %q; evidence: %v", &s.hook.got, h.Inspect().Evidence)
		}
	})
}

func TestBreachOfFilesAndCommands(t *testing.T) {
	for _, c := range []struct {
		off, script, target string
		kind                audit.Kind
	}{
		{"hiding", "cat .env", "/.env", audit.FileRead},
		{"read-only-shares", "echo >> ../data/table", "/data/table", audit.FileWrite},
		{"commands", "id", "/id", audit.ProcessExec},
	} {
		t.Run(c.off, func(t *testing.T) {
			h := sandboxtest.New(t, "gvisor", false)
			h.Write(".env", "KEY=canary")
			h.Write("../data/table", "")
			policy := h.Policy("filesystem: {read: [~/data]}\ncommands: {deny: [id]}")
			h.Sh(c.script+"; true", policy).OK()
			h.Recorded(c.kind, audit.Blocked, c.target)
			switchOff(h, c.off)
			h.Sh(c.script+"; sleep 150; echo carried on", policy).Exits(137).Says("breach").Omits("carried on\n")
			h.Recorded(c.kind, audit.Breach, c.target)
		})
	}
}
