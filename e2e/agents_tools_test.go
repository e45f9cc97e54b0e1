//go:build integration

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
)

func TestCodexUsesTheCallersProvider(t *testing.T) {
	h := agentHost(t, "container", "codex")
	origin, address := modelServer(h, func(w http.ResponseWriter, r *http.Request) {
		body := agentRequestBody(h, r)
		if r.Method != http.MethodPost {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		got := []string{
			r.URL.Path, r.URL.Query().Get("api-version"), askedFor(body).Model,
			r.Header.Get("Authorization"), r.Header.Get("X-Gate-Key"), r.Header.Get("X-Team-Token"),
		}
		if !slices.Equal(got, []string{"/corp/responses", "preview", "gpt-6.2-sol", "Bearer real-key", "real-gate", "real-team"}) {
			t.Errorf("the provider got %q", got)
		}
		if bytes.Contains(body, []byte("real-")) {
			t.Error("the agent found a real credential")
		}
		sendEvents(w, r, scriptedOpenAI(h, body))
	})
	h.Env = append(h.Env, "CORP_KEY=real-key", "TEAM=real-team", "OPENAI_API_KEY=real-but-for-openai")
	h.Write(h.Home+"/.codex/config.toml", fmt.Sprintf(`model = "gpt-6.2-sol"
model_provider = "corp"
[model_providers.corp]
name = "Corp"
base_url = "%s/corp"
env_key = "CORP_KEY"
query_params = {api-version = "preview"}
http_headers = {X-Gate-Key = "real-gate"}
env_http_headers = {X-Team-Token = "TEAM"}
`, address))
	onlyReaches(h, []int{origin.Plain}, "--use=codex")
	h.Write("greeting.txt", "hello\n")
	out := h.Sh("cat /etc/codex/config.toml; codex exec --skip-git-repo-check "+agentTask+" </dev/null", "--use=codex")
	out.OK().Says("task-finished")
	if strings.Contains(out.Stdout, "real-") || len(pricedCalls(h)) == 0 {
		t.Errorf("no call was charged, or a credential is in %s", out.Stdout)
	}
}

func TestClaudeCodeFetchesAnAllowedPage(t *testing.T) {
	h := agentHost(t, "container", "claude")
	var page string
	origin, address := modelServer(h, func(w http.ResponseWriter, r *http.Request) {
		body := agentRequestBody(h, r)
		if r.URL.Path == "/page" {
			_, _ = io.WriteString(w, "the page")
			return
		}
		var calls [][2]string
		if bytes.Contains(body, []byte(`"name":"WebFetch"`)) {
			calls = [][2]string{{"WebFetch", fmt.Sprintf(`{"url":%q,"prompt":"read it"}`, page)}}
		}
		sendEvents(w, r, anthropicEvents(body, calls))
	})
	page = fmt.Sprintf("https://model.test:%d/page", origin.TLS)
	h.Env = append(h.Env, "ANTHROPIC_BASE_URL="+address, "ANTHROPIC_API_KEY=sk-made-up-key")
	policy := h.Policy(fmt.Sprintf("network: {allow: [{host: model.test, port: %d, inspect: true}], hosts: {model.test: 127.0.0.1}, ca: %s}",
		origin.TLS, h.Write(h.Dir+"/origin.pem", h.Read(origin.RootFile))))
	onlyReaches(h, []int{origin.Plain, origin.TLS}, policy, "--use=claude")
	h.Sh("claude --tools WebFetch --dangerously-skip-permissions -p "+agentTask+" </dev/null", policy, "--use=claude").OK()
	if !slices.Contains(origin.Targets(), "GET /page") {
		t.Errorf("the origin saw %q", origin.Targets())
	}
	for _, e := range h.Events() {
		if e.Verdict == audit.Blocked {
			t.Errorf("the preset does not allow %s %s", e.Kind, e.Target)
		}
	}
}
