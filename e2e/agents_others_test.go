//go:build integration

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
)

// scriptedGemini makes the next of calls, each a tool and its arguments.
func scriptedGemini(w http.ResponseWriter, r *http.Request, body []byte, calls [][2]string) {
	part := fmt.Sprintf(`{"text":%q}`, agentWords(body))
	if step := bytes.Count(body, []byte(`"functionResponse"`)); step < len(calls) {
		part = fmt.Sprintf(`{"functionCall":{"name":%q,"args":%s}}`, calls[step][0], calls[step][1])
	}
	model, _, _ := strings.Cut(r.URL.Path[strings.LastIndexByte(r.URL.Path, '/')+1:], ":")
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, `data: {"candidates":[{"content":{"role":"model","parts":[%s]},"finishReason":"STOP"}],"modelVersion":%q,`+
		`"usageMetadata":{"promptTokenCount":100,"candidatesTokenCount":10,"totalTokenCount":110}}`+"\n\n", part, model)
}

// finishAndRecall applies the first run's work, which must all have been charged, and continues its conversation in a second run.
func (s *ownSetup) finishAndRecall(command string) {
	s.T.Helper()
	charged := 0
	for _, e := range s.Events() {
		if e.Kind == audit.Usage && e.Model != "" && e.Reason == "" && e.USD > 0 {
			charged++
		}
	}
	if charged != int(s.answers.Load()) {
		s.T.Errorf("%d answers were charged as %d calls", s.answers.Load(), charged)
	}
	s.Glassroom("apply").OK()
	if s.Read("made.txt") != "by the shell\n" {
		s.T.Errorf("the agent left %q", s.Read("made.txt"))
	}
	s.Sh(command+" </dev/null", s.flags...).OK().Says("task-recalled").Omits("restored")
}

func TestGeminiCLI(t *testing.T) {
	t.Parallel()
	s := newOwnSetup(t, "container", "gemini", "gemini-cli", func(w http.ResponseWriter, r *http.Request, body []byte) {
		scriptedGemini(w, r, body, [][2]string{
			{"activate_skill", `{"name":"greet"}`},
			{"run_shell_command", `{"command":"~/.gemini/skills/greet/run; echo by the shell > made.txt; env; cat ~/.gemini/.env"}`},
		})
	})
	dir := s.Home + "/.gemini"
	s.Env = append(s.Env, "GOOGLE_GEMINI_BASE_URL="+s.model, "MCP_TOKEN="+setupMCPToken)
	s.Write(dir+"/.env", "export GEMINI_API_KEY=\""+setupKey+"\" # mine\r\n")
	s.skill(dir + "/skills")
	s.Write(dir+"/GEMINI.md", "my-instructions @./style.md\n")
	s.Write(dir+"/style.md", "my-style\n")
	s.Write(dir+"/agents/checker.md", "---\nname: checker\ndescription: my-subagent\n---\nCheck.\n")
	s.Write(dir+"/commands/ship.toml", "prompt = 'my-command {{args}}'\n")
	s.Write(dir+"/tmp/other/logs.json", "other-project\n")
	s.Write(dir+"/trustedFolders.json", fmt.Sprintf(`{%q: "TRUST_FOLDER", "/other-project": "TRUST_FOLDER"}`, s.Dir))
	s.Write(dir+"/settings.json", fmt.Sprintf(`{ // a comment
		"model": {"name": "gemini-2.5-flash"}, "tools": {"sandbox": "docker"}, "security": {"auth": {"selectedType": "oauth-personal"}},
		"mcpServers": {"remote": {"httpUrl": %q, "headers": {"Authorization": "Bearer $MCP_TOKEN"}},
			"local": {"command": "python3", "args": [%q, %s], "env": %s}}}`, s.remote, s.local, localArguments, localVariables))
	s.work("gemini --yolo -p '/ship "+agentTask+"'",
		"my-instructions", "my-style", "my-skill-summary", "my-skill-body", "skill-ran-42", "my-subagent", "my-command")
	s.finishAndRecall("gemini --resume latest -p " + agentQuestion)
}

func TestOpenCode(t *testing.T) {
	t.Parallel()
	s := newOwnSetup(t, "container", "opencode", "opencode", func(w http.ResponseWriter, r *http.Request, body []byte) {
		const shell = "~/.config/opencode/skills/greet/run; echo by the shell > made.txt; env; cat ~/.local/share/opencode/auth.json"
		calls := [][2]string{{"skill", `{"name":"greet"}`}, {"bash", fmt.Sprintf(`{"command":%q,"description":"run"}`, shell)}}
		if !bytes.Contains(body, []byte(`"name":"bash"`)) {
			calls = nil
		}
		sendEvents(w, r, anthropicEvents(body, calls))
	})
	dir := s.Home + "/.config/opencode"
	s.Write(s.Home+"/.local/share/opencode/auth.json", fmt.Sprintf(`{"anthropic": {"type": "api", "key": %q},
		"github-copilot": {"type": "oauth", "refresh": "real-in-login", "access": "real-in-login", "expires": 0}}`, setupKey))
	s.Write(s.Home+"/.secrets/mcp", setupMCPToken+"\n")
	s.skill(dir + "/skills")
	s.Write(dir+"/AGENTS.md", "my-instructions\n")
	s.Write(s.Home+"/notes/more.md", "my-notes\n")
	s.Write(dir+"/texts/build.txt", "my-base-prompt\n")
	s.Write(dir+"/agents/checker.md", "---\nmode: subagent\ndescription: my-subagent\n---\nCheck.\n")
	s.Write(dir+"/commands/ship.md", "my-command $ARGUMENTS\n")
	s.Write(dir+"/opencode.jsonc", fmt.Sprintf(`{ // a comment
		"model": "anthropic/claude-sonnet-4-5", "provider": {"anthropic": {"options": {"baseURL": "%s/v1"}}}, "permission": "allow",
		"instructions": ["~/notes/more.md"], "agent": {"build": {"prompt": "{file:./texts/build.txt}"}},
		"mcp": {"remote": {"type": "remote", "url": %q, "headers": {"Authorization": "Bearer {file:~/.secrets/mcp}"}},
			"local": {"type": "local", "command": ["python3", %q, %s], "environment": %s}},
	}`, s.model, s.remote, s.local, localArguments, localVariables))
	s.work("opencode run --command ship "+agentTask, "my-instructions", "my-notes", "my-base-prompt", "my-skill-summary", "my-skill-body",
		"skill-ran-42", "my-subagent", "my-command").Says("provider github-copilot stays out")
	s.finishAndRecall("opencode run --continue " + agentQuestion)
}
