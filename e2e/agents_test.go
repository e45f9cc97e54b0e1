//go:build integration

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// codingAgent is a real agent, and the scripted model that drives it.
type codingAgent struct {
	name          string
	first, second []string // commands: a task, and a question about it in the same conversation
	model         func(h *sandboxtest.Host, body []byte) []string
	// socket says that the agent prefers a WebSocket, and noSockets that the server has none.
	socket, noSockets bool
	// connect points the caller at a model server, with a key or else with a login.
	connect func(h *sandboxtest.Host, url, key, login string) (loginFile string)
}

var codingAgents = []codingAgent{
	{
		name:   "claude",
		first:  []string{"claude", "--dangerously-skip-permissions", "-p", agentTask},
		second: []string{"claude", "--continue", "-p", agentQuestion},
		model:  scriptedAnthropic,
		connect: func(h *sandboxtest.Host, url, key, login string) string {
			h.Env = append(h.Env, "ANTHROPIC_BASE_URL="+url, "ANTHROPIC_API_KEY="+key)
			return h.Write(h.Home+"/.claude/.credentials.json",
				fmt.Sprintf(`{"claudeAiOauth":{"accessToken":%q,"refreshToken":"real-refresh-1","expiresAt":1000}}`, login))
		},
	},
	{
		name:   "codex",
		first:  []string{"codex", "exec", "--skip-git-repo-check", agentTask},
		second: []string{"codex", "exec", "--skip-git-repo-check", "resume", "--last", agentQuestion},
		model:  scriptedOpenAI,
		socket: true,
		connect: func(h *sandboxtest.Host, url, key, login string) string {
			if key != "" {
				h.Env = append(h.Env, "OPENAI_BASE_URL="+url+"/v1", "OPENAI_API_KEY="+key)
				return ""
			}
			h.Write(h.Home+"/.codex/config.toml", fmt.Sprintf("chatgpt_base_url = '%s/backend-api/'\nopenai_base_url = '%[1]s/backend-api/codex'", url))
			id := agentJWT(`{"email":"a@example.com","https://api.openai.com/auth":{"chatgpt_plan_type":"plus","chatgpt_account_id":"account"}}`)
			return h.Write(h.Home+"/.codex/auth.json",
				fmt.Sprintf(`{"tokens":{"id_token":%q,"access_token":%q,"refresh_token":"real-refresh-1","account_id":"account"}}`, id, login))
		},
	},
}

func agentJWT(claims string) string {
	return "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".real-signature"
}

// agentHost is an ordinary user's, if such a user can reach the agent.
func agentHost(t *testing.T, kind, program string) *sandboxtest.Host {
	path, err := exec.LookPath(program)
	if err != nil {
		t.Fatal(err)
	}
	h := sandboxtest.New(t, kind, false)
	if os.Geteuid() == 0 && !strings.Contains(strings.Join(h.Env, "\n"), filepath.Dir(path)) {
		return sandboxtest.New(t, kind, true)
	}
	return h
}

func TestCodingAgents(t *testing.T) {
	for _, agent := range codingAgents {
		for _, kind := range sandboxtest.Kinds {
			t.Run(agent.name+"/"+kind+"/key", func(t *testing.T) { agent.work(agentHost(t, kind, agent.name), "sk-real-api-key-0123456789") })
			t.Run(agent.name+"/"+kind+"/login", func(t *testing.T) { agent.work(agentHost(t, kind, agent.name), "") })
		}
		if agent.noSockets = true; agent.socket {
			t.Run(agent.name+"/http/login", func(t *testing.T) { agent.work(agentHost(t, "container", agent.name), "") })
		}
	}
}

// onlyReaches ends the test if a policy would let a real agent, which has plans
// of its own, go anywhere but to the test's ports on loopback.
func onlyReaches(h *sandboxtest.Host, ports []int, flags ...string) {
	var shown struct {
		Network struct {
			Unlisted string
			Allow    []struct {
				Host string
				Port int
			}
		}
	}
	h.Must(json.Unmarshal([]byte(h.Glassroom(append([]string{"policy", "show", "--json"}, flags...)...).OK().Stdout), &shown))
	if shown.Network.Unlisted != "block" || len(shown.Network.Allow) == 0 {
		h.T.Fatalf("the network rules are %+v", shown.Network)
	}
	for _, rule := range shown.Network.Allow {
		if rule.Host != "model.test" && rule.Host != "host.glassroom.internal" || !slices.Contains(ports, rule.Port) {
			h.T.Fatalf("the policy allows %s:%d, which is not the test's", rule.Host, rule.Port)
		}
	}
}

// work has the agent do a task and recall it in a later run. Without a key it
// uses a login that has expired.
func (a codingAgent) work(h *sandboxtest.Host, key string) {
	valid := key
	if key == "" {
		valid = agentJWT(fmt.Sprintf(`{"exp":%d}`, time.Now().Add(time.Hour).Unix()))
	}
	var refreshes, answers atomic.Int32
	var told sandboxtest.Output
	answer := func(conversation []byte) []string {
		answers.Add(1)
		_, _ = told.Write(conversation)
		return a.model(h, conversation)
	}
	origin := gatewaytest.NewOrigin(h.T, func(w http.ResponseWriter, r *http.Request) {
		body, upgrade := agentRequestBody(h, r), r.Header.Get("Upgrade") != ""
		switch {
		case r.URL.Path == "/token" && strings.Contains(string(body), "real-refresh-1") && refreshes.Add(1) == 1:
			fmt.Fprintf(w, `{"access_token":%q,"refresh_token":"real-refresh-2","expires_in":3600}`, valid)
		case r.URL.Path == "/backend-api/wham/accounts/check":
			fmt.Fprintf(w, `{"accounts":[{"id":"account","workspace_backend_origin":"https://%s","account_routing_override":"NO_CONSTRAINT"}]}`, r.Host)
		case upgrade && a.noSockets:
			w.WriteHeader(http.StatusUpgradeRequired)
		case r.Method != http.MethodPost && !upgrade:
			w.WriteHeader(http.StatusNotFound)
		case r.Header.Get("X-Api-Key") != valid && r.Header.Get("Authorization") != "Bearer "+valid:
			h.T.Errorf("%s came with %v", r.URL, r.Header)
			w.WriteHeader(http.StatusBadRequest)
		case upgrade:
			serveSocket(w, r, answer)
		case a.socket && !a.noSockets:
			h.T.Errorf("the agent gave up its WebSocket for %s", r.URL)
			w.WriteHeader(http.StatusBadRequest)
		default:
			sendEvents(w, r, answer(body))
		}
	})
	loopback := fmt.Sprint("http://127.0.0.1:", origin.Plain)
	h.Env = append(h.Env, "GLASSROOM_CLAUDE_TOKEN_URL="+loopback+"/token", "CODEX_REFRESH_TOKEN_URL_OVERRIDE="+loopback+"/token")
	address := loopback
	if key == "" { // so that the agents' trust in the run's CA is tried too
		address = fmt.Sprint("https://model.test:", origin.TLS)
	}
	loginFile := a.connect(h, address, key, agentJWT(`{"exp":1000}`))
	policy := h.Policy("budget: {usd: 50}\nnetwork: {hosts: {model.test: 127.0.0.1}, ca: " + h.Write(h.Dir+"/origin.pem", h.Read(origin.RootFile)) + "}")
	onlyReaches(h, []int{origin.Plain, origin.TLS}, policy, "--use", a.name)
	h.Write("greeting.txt", "hello\n")
	run := func(command []string) sandboxtest.Result {
		return h.Glassroom(append([]string{"run", policy, "--use", a.name, "--apply", "--"}, command...)...).OK()
	}

	run(a.first).Says("task-finished")
	for _, e := range h.Events() {
		if e.Verdict == audit.Blocked {
			h.T.Errorf("the preset does not allow %s %s", e.Kind, e.Target)
		}
	}
	if h.Read("greeting.txt") != "goodbye\n" || h.Read("made.txt") != "by the shell\n" {
		h.T.Errorf("the agent left %q and %q", h.Read("greeting.txt"), h.Read("made.txt"))
	}
	if text := told.String(); !strings.Contains(text, "searched-42") || strings.Contains(text, "real-") {
		h.T.Errorf("the agent's search for credentials did not run, or found a real one")
	}
	if calls := pricedCalls(h); len(calls) != int(answers.Load()) {
		h.T.Errorf("%d answers were charged as %d calls", answers.Load(), len(calls))
	}
	run(a.second).Says("task-recalled")

	if key == "" && (refreshes.Load() != 1 || !strings.Contains(h.Read(loginFile), "real-refresh-2")) {
		h.T.Errorf("after %d refreshes the host's login is %s", refreshes.Load(), h.Read(loginFile))
	}
	if found := h.HostSh(`grep -rlE 'real-(api|refresh|signature)' "$GLASSROOM_HOME" || true`); found != "" {
		h.T.Errorf("a real credential is in %s", found)
	}
}

// pricedCalls returns the last run's calls to a scripted model. It fails the
// test for one that was estimated, or whose model has no price.
func pricedCalls(h *sandboxtest.Host) (calls []audit.Event) {
	h.T.Helper()
	for _, e := range h.Events() {
		if e.Kind != audit.Usage || e.Target == "resources" {
			continue
		}
		if calls = append(calls, e); e.Reason != "" || e.Model == "" || e.Tokens != agentTokens || e.USD == 0 {
			h.T.Errorf("model %q was charged $%v for %+v: %s", e.Model, e.USD, e.Tokens, e.Reason)
		}
	}
	return calls
}
