package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// brokerPolicy allows api.test, which is origin, and gives its address as $API.
// rule adds keys to its allow rule, and rest adds to the policy.
func brokerPolicy(h *sandboxtest.Host, origin *gatewaytest.Origin, rule, rest string) string {
	root := h.Write(h.Dir+"/origin.pem", h.Read(origin.RootFile))
	return h.Policy(fmt.Sprintf(`env: {API: "https://api.test:%d"}
network:
  allow: [{host: api.test, port: %[1]d, inspect: true, %s}]
  hosts: {api.test: 127.0.0.1}
  ca: %s
%s`, origin.TLS, rule, root, rest))
}

// budgetModel charges 1,000 tokens a call, which at its price is one dollar.
func budgetModel(h *sandboxtest.Host, limit string) (*gatewaytest.Origin, string) {
	origin := gatewaytest.NewOrigin(h.T, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, `data: {"model":"m","usage":{"prompt_tokens":900,"completion_tokens":100}}`+"\n\ndata: [DONE]\n\n")
	})
	return origin, brokerPolicy(h, origin, "api: openai", "budget: {prices: {m: {input: 1000, output: 1000}}, "+limit+"}")
}

func budgetCalls(n int) string {
	return strings.Repeat(`curl -s -o /dev/null -w '%{http_code} ' -d '{"model":"m"}' $API/v1/chat/completions; `, n)
}

func TestBudgetSuspendsAndResumes(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		origin, policy := budgetModel(h, "usd: 2")
		job := h.StartSh(budgetCalls(4), policy, "--name=spender").Await("is suspended: the budget of $2.00 a run is used up")
		h.Glassroom("ls").OK().Says("suspended")
		h.Glassroom("resume", "spender", "--usd=1.5").Exits(1).Says("give a higher limit")
		if got := job.Stdout.String(); got != "200 200 " || len(origin.Seen()) != 2 {
			h.T.Fatalf("while suspended it has printed %q, and the origin has seen %q", got, origin.Targets())
		}
		h.Glassroom("resume", "spender", "--usd=10").OK()
		job.Wait().OK().Prints("200 200 429 200")
		h.Recorded(audit.Alert, "", "budget")
		if used := h.Recorded(audit.Usage, "", "api.test"); used.USD != 1 || used.Tokens != (audit.Tokens{Input: 900, Output: 100}) {
			h.T.Errorf("recorded %+v", used)
		}
	})
}

func TestDayBudgetOutlivesAKilledRun(t *testing.T) {
	h := sandboxtest.New(t, "container", false)
	origin, policy := budgetModel(h, "tokens: 3000, per: day")
	first := h.StartSh(budgetCalls(2)+"echo spent; sleep 60", policy).Await("spent")
	h.Must(first.Cmd.Process.Kill())
	first.Wait()
	second := h.StartSh(budgetCalls(3), policy, "--name=second").Await("3000 tokens a day is used up")
	// Woken without more money, it finishes with paid calls refused.
	h.Glassroom("resume", "second").OK()
	if second.Wait().OK().Prints("200 429 429"); len(origin.Seen()) != 3 {
		t.Errorf("the origin saw %q", origin.Targets())
	}
}
