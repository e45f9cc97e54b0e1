//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// modelServer serves a test's model on loopback, and returns its address.
func modelServer(h *sandboxtest.Host, handler http.HandlerFunc) (origin *gatewaytest.Origin, address string) {
	origin = gatewaytest.NewOrigin(h.T, handler)
	return origin, fmt.Sprint("http://127.0.0.1:", origin.Plain)
}

// Claude Code carries a price list of its own, and says what a conversation cost.
func TestClaudeCodeAgreesOnPrices(t *testing.T) {
	h := agentHost(t, "container", "claude")
	origin, address := modelServer(h, func(w http.ResponseWriter, r *http.Request) {
		sendEvents(w, r, scriptedAnthropic(h, agentRequestBody(h, r)))
	})
	h.Env = append(h.Env, "ANTHROPIC_BASE_URL="+address, "ANTHROPIC_API_KEY=sk-made-up-key")
	onlyReaches(h, []int{origin.Plain}, "--use=claude")
	const script = `for m in fable opus sonnet haiku; do claude --tools '' --model $m --output-format json -p hello </dev/null; done`
	out := h.Sh(script, "--use=claude").OK()

	ours := map[string]float64{}
	for _, call := range pricedCalls(h) {
		ours[call.Model] += call.USD
	}
	theirs := map[string]float64{}
	for line := range strings.Lines(out.Stdout) {
		var result struct {
			ModelUsage map[string]struct{ CostUSD float64 }
		}
		h.Must(json.Unmarshal([]byte(line), &result))
		for model, used := range result.ModelUsage {
			theirs[strings.TrimSuffix(model, "[1m]")] += used.CostUSD
		}
	}
	if len(theirs) < 4 || len(ours) != len(theirs) {
		t.Errorf("Claude Code counts %v, and the budget %v", theirs, ours)
	}
	for model, usd := range theirs {
		if math.Abs(ours[model]-usd) > 1e-8 {
			t.Errorf("%s: Claude Code counts $%v, and the budget $%v", model, usd, ours[model])
		}
	}
}

func TestEveryModelThatCodexOffersHasAPrice(t *testing.T) {
	h := agentHost(t, "container", "codex")
	origin, address := modelServer(h, func(w http.ResponseWriter, r *http.Request) {
		sendEvents(w, r, scriptedOpenAI(h, agentRequestBody(h, r)))
	})
	h.Env = append(h.Env, "OPENAI_BASE_URL="+address+"/v1", "OPENAI_API_KEY=sk-made-up-key")
	onlyReaches(h, []int{origin.Plain}, "--use=codex")
	var catalog struct {
		Models []struct{ Slug, Visibility string }
	}
	h.Must(json.Unmarshal([]byte(h.Sh("codex debug models --bundled", "--use=codex").OK().Stdout), &catalog))
	var calls []string
	for _, model := range catalog.Models {
		if model.Visibility == "list" {
			calls = append(calls, fmt.Sprintf(`curl -sf -d '{"model":%q}' $OPENAI_BASE_URL/responses`, model.Slug))
		}
	}
	h.Sh(strings.Join(calls, " && "), "--use=codex").OK()
	if priced := pricedCalls(h); len(priced) != len(calls) || len(calls) == 0 {
		t.Errorf("of %d models, %d were charged", len(calls), len(priced))
	}
}
