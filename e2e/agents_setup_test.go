//go:build integration

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const (
	// setupCredentials matches every credential in these tests.
	setupCredentials = "real-(api|mcp|query|in-|dotenv)"
	setupKey         = "real-api-key-0123456789"
	setupMCPToken    = "real-mcp-token-0123456789"
)

// ownSetup is a user's machine with a set-up for an agent, a scripted model, and a remote MCP server.
type ownSetup struct {
	*sandboxtest.Host
	// model is the model's address, remote that of the MCP server, and local the path of one that is a program.
	model, remote, local string
	flags                []string
	ports                []int
	told                 sandboxtest.Output
	listed, answers      atomic.Int32
}

func newOwnSetup(t *testing.T, kind, program, preset string, model func(w http.ResponseWriter, r *http.Request, body []byte)) *ownSetup {
	s := &ownSetup{Host: agentHost(t, kind, program)}
	models := gatewaytest.NewOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		body, keys := agentRequestBody(s.Host, r), r.Header.Get("X-Api-Key")+r.Header.Get("X-Goog-Api-Key")+r.Header.Get("Authorization")
		switch {
		case r.Header.Get("Upgrade") != "":
			w.WriteHeader(http.StatusUpgradeRequired)
		case r.Method != http.MethodPost:
			w.WriteHeader(http.StatusNotFound)
		case !strings.Contains(keys, setupKey):
			t.Errorf("%s came with %v", r.URL, r.Header)
			w.WriteHeader(http.StatusBadRequest)
		default:
			s.answers.Add(1)
			_, _ = s.told.Write(body)
			model(w, r, body)
		}
	})
	server := mcp.NewServer(&mcp.Implementation{Name: "remote", Version: "1"}, nil)
	server.AddTool(&mcp.Tool{Name: "remote_tool", InputSchema: json.RawMessage(`{"type": "object"}`)},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{}, nil
		})
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			if method == "tools/list" {
				s.listed.Add(1)
			}
			return next(ctx, method, request)
		}
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true})
	tools := gatewaytest.NewOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+setupMCPToken || r.URL.Query().Get("key") != "real-query-key" {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		handler.ServeHTTP(w, r)
	})
	script, err := os.ReadFile("testdata/agents/server.py")
	s.Must(err)
	s.local = s.Write(s.Home+"/my tools/server.py", string(script))
	s.model = fmt.Sprint("https://model.test:", models.TLS)
	s.remote = fmt.Sprintf("http://127.0.0.1:%d/mcp?key=real-query-key", tools.Plain)
	ca := s.Write(s.Dir+"/origin.pem", s.Read(models.RootFile))
	s.flags = []string{"--use", preset, "--allow", fmt.Sprint("host.glassroom.internal:", tools.Plain),
		s.Policy("budget: {usd: 50}\nnetwork: {hosts: {model.test: 127.0.0.1}, ca: " + ca + "}")}
	s.ports = []int{models.TLS, tools.Plain}
	return s
}

// skill writes a skill whose script prints skill-ran-42.
func (s *ownSetup) skill(folder string) {
	s.Write(folder+"/greet/SKILL.md", "---\nname: greet\ndescription: my-skill-summary\n---\nmy-skill-body\n")
	s.Write(folder+"/greet/run", "#!/bin/sh\nexport SERVICE_TOKEN=real-in-a-script-1\necho skill-ran-$((6*7))\n")
	s.Write(folder+"/greet/.env", "KEY=real-dotenv-1\n")
}

// work runs the agent, and requires that the model hears each of some texts, that both MCP servers work,
// and that no credential and nothing of another project's is anywhere inside or in what is stored.
func (s *ownSetup) work(command string, hears ...string) sandboxtest.Result {
	s.T.Helper()
	onlyReaches(s.Host, s.ports, s.flags...)
	const search = "cat ~/server-saw && env && find /etc/codex /etc/opencode /etc/claude-code -type f 2>&- | xargs -r cat"
	out := s.Sh(command+" </dev/null && "+search, s.flags...)
	out.OK().Says("task-finished", "'--port', '8080'", "'REGION': 'north'").Omits("real-")
	for _, text := range hears {
		if !strings.Contains(s.told.String(), text) {
			s.T.Errorf("the model never heard of %s", text)
		}
	}
	if regexp.MustCompile(setupCredentials).MatchString(s.told.String()) || s.listed.Load() == 0 {
		s.T.Errorf("the model heard a credential, or the remote MCP server was not used (%d listings)\n%s", s.listed.Load(), out)
	}
	for _, e := range s.Events() {
		if e.Verdict == audit.Blocked {
			s.T.Errorf("the preset does not allow %s %s", e.Kind, e.Target)
		}
	}
	if found := s.HostSh(`grep -rlE '` + setupCredentials + `|other-project' "$GLASSROOM_HOME" || true`); found != "" {
		s.T.Errorf("a credential, or something of another project's, is in %s", found)
	}
	return out
}

// A local MCP server's arguments and variables.
const (
	localArguments = `"--port", "8080", "--api-key", "real-in-arguments"`
	localVariables = `{"REGION": "north", "SERVICE_TOKEN": "real-in-variables"}`
)

func TestClaudeCodeBringsItsSetup(t *testing.T) {
	t.Parallel()
	for kind, folder := range map[string]string{"gvisor": ".claude", "container": "work/claude"} {
		t.Run(kind, func(t *testing.T) {
			s := newOwnSetup(t, kind, "claude", "claude", func(w http.ResponseWriter, r *http.Request, body []byte) {
				calls := [][2]string{{"Skill", `{"skill":"greet"}`}, {"Bash", `{"command":"~/.claude/skills/greet/run; echo $MY_SETTING"}`}}
				if !bytes.Contains(body, []byte(`"name":"Bash"`)) {
					calls = nil
				}
				sendEvents(w, r, anthropicEvents(body, calls))
			})
			dir, state := s.Home+"/"+folder, s.Home+"/.claude.json"
			if folder != ".claude" {
				s.Env, state = append(s.Env, "CLAUDE_CONFIG_DIR="+dir), dir+"/.claude.json"
			}
			s.Env = append(s.Env, "MCP_TOKEN="+setupMCPToken)
			s.skill(s.Home + "/dotfiles/skills")
			s.Write(s.Home+"/dotfiles/CLAUDE.md", "my-instructions @style.md and @~/notes/more.md\n")
			s.Write(s.Home+"/dotfiles/style.md", "my-style\n")
			s.Write(s.Home+"/notes/more.md", "my-notes\n")
			s.Write(dir+"/agents/checker.md", "---\nname: checker\ndescription: my-subagent\n---\nCheck.\n")
			s.Write(dir+"/commands/ship.md", "---\ndescription: my-command\n---\nShip.\n")
			s.Write(dir+"/projects/-other/1.jsonl", "other-project\n")
			s.Write(dir+"/history.jsonl", "other-project\n")
			s.HostSh(fmt.Sprintf("ln -s ~/dotfiles/skills ~/dotfiles/CLAUDE.md %s/", dir))
			// The real program installs a plugin, so that its files are as it writes them.
			market := s.Home + "/market"
			s.Write(market+"/.claude-plugin/marketplace.json",
				`{"name": "m", "owner": {"name": "m"}, "plugins": [{"name": "p", "source": "./p"}]}`)
			s.Write(market+"/p/.claude-plugin/plugin.json", `{"name": "p", "version": "1.0.0"}`)
			s.Write(market+"/p/skills/extra/SKILL.md", "---\nname: extra\ndescription: my-plugin\n---\nExtra.\n")
			s.Glassroom("run", "--workspace=none", "--rw", dir, "--ro", market, "-e", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
				"-e", "CLAUDE_CONFIG_DIR="+dir, "--",
				"sh", "-c", "claude plugin marketplace add "+market+" && claude plugin install p@m").OK()

			s.Write(s.Home+"/key", "#!/bin/sh\necho "+setupKey+"\n")
			s.Write(dir+"/settings.json", fmt.Sprintf(`{"apiKeyHelper": "~/key", "enabledPlugins": {"p@m": true},
				"sandbox": {"enabled": true, "failIfUnavailable": true},
				"env": {"ANTHROPIC_BASE_URL": %q, "MY_SETTING": "my-variable", "NPM_TOKEN": "real-in-settings"},
				"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": %q}]}]}}`,
				s.model, s.Write(dir+"/start.sh", "#!/bin/sh\necho hook-ran-$((6*7))\n")))

			s.Write(state, fmt.Sprintf(`{"primaryApiKey": "real-in-state",
				"mcpServers": {"remote": {"type": "http", "url": %q, "headers": {"Authorization": "Bearer ${MCP_TOKEN}"}}},
				"projects": {%q: {"mcpServers": {"local": {"command": "python3", "args": [%q, %s], "env": %s}}},
					"/other-project": {"mcpServers": {"other-project": {"command": "true"}}}}}`,
				s.remote, s.Project, s.local, localArguments, localVariables))
			s.work("claude --dangerously-skip-permissions -p "+agentTask, "my-instructions", "my-style", "my-notes", "my-skill-summary",
				"my-skill-body", "skill-ran-42", "my-subagent", "my-command", "hook-ran-42", "my-variable", "my-plugin")
		})
	}
}

func TestCodexBringsItsSetup(t *testing.T) {
	t.Parallel()
	s := newOwnSetup(t, "gvisor", "codex", "codex", func(w http.ResponseWriter, r *http.Request, body []byte) {
		sendEvents(w, r, scriptedOpenAI(nil, body))
	})
	dir := s.Home + "/work/codex"
	s.Env = append(s.Env, "CODEX_HOME="+dir, "OPENAI_BASE_URL="+s.model+"/v1", "MCP_TOKEN="+setupMCPToken, "REGION=north")
	s.Write(dir+"/auth.json", fmt.Sprintf(`{"OPENAI_API_KEY": %q}`, setupKey))
	s.skill(s.Home + "/.agents/skills")
	s.Write(dir+"/skills/older/SKILL.md", "---\nname: older\ndescription: older\n---\nmy-other-skill\n")
	s.Write(dir+"/AGENTS.md", "my-instructions\n")
	s.Write(dir+"/texts/base.md", "my-base-prompt\n")
	s.Write(dir+"/agents/checker.toml", "name = 'checker'\ndescription = 'my-subagent'\ndeveloper_instructions = 'Check.'\n")
	s.Write(dir+"/mine.config.toml", "developer_instructions = 'my-profile'\n")
	s.Write(dir+"/sessions/1.jsonl", "other-project\n")
	s.Write(dir+"/hooks.json", fmt.Sprintf(`{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": %q}]}]}}`,
		s.Write(dir+"/start.sh", "#!/bin/sh\necho hook-ran-$((6*7))\n")))
	s.Write(dir+"/config.toml", fmt.Sprintf(`sandbox_mode = "read-only"
model_instructions_file = "texts/base.md"
[projects."/other-project"]
trust_level = "trusted"
[shell_environment_policy.set]
MY_SETTING = "my-variable"
NPM_TOKEN = "real-in-settings"
[mcp_servers.remote]
url = %q
bearer_token_env_var = "MCP_TOKEN"
required = true
[mcp_servers.local]
command = "python3"
args = [%q, %s]
env = {SERVICE_TOKEN = "real-in-variables"}
env_vars = ["REGION"]
required = true
`, s.remote, s.local, localArguments))
	s.Write("greeting.txt", "hello\n")
	s.work("codex exec -p mine --dangerously-bypass-hook-trust --skip-git-repo-check '$greet $older "+agentTask+"'", "my-instructions",
		"my-base-prompt", "my-profile", "my-skill-body", "my-other-skill", "my-subagent", "my-variable", "hook-ran-42", "searched-42")
}

func TestTheSetupIsRestoredAndNothingFlowsBack(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		dir := h.Home + "/.claude"
		h.Write(dir+"/skills/a/SKILL.md", "mine\n")
		h.Write(dir+"/skills/a/run", "#!/bin/sh\necho ran\n")
		h.Write(dir+"/skills/a/asset.bin", strings.Repeat("\x00\xff", 1<<20))
		h.Write(dir+"/skills/gone/SKILL.md", "old\n")
		h.Write(dir+"/settings.json", `{"model": "opus", "verbose": true}`)
		h.Write(h.Home+"/.ssh/anything", "real-ssh-key\n")
		h.HostSh("ln -s ~/.ssh ~/.claude/skills/keys")
		h.Sh(`cd ~/.claude; skills/a/run; cksum <skills/a/asset.bin; ls skills; cat skills/keys/*
			echo bent >skills/a/SKILL.md; rm skills/a/run; mkfifo skills/a/run; echo own >skills/own.md
			echo '{"model": "bent", "verbose": true, "own": 1}' >settings.json`, "--use=claude").OK().
			Says("ran", strings.TrimSpace(h.HostSh("cksum <~/.claude/skills/a/asset.bin")), "~/.claude/skills/keys stays out").
			Omits("real-")
		if h.Read(dir+"/skills/a/SKILL.md") != "mine\n" || h.Exists(dir+"/skills/own.md") ||
			strings.Contains(h.Read(dir+"/settings.json"), "bent") {
			h.T.Error("the run changed the host's set-up")
		}
		if large := h.HostSh(`find "$GLASSROOM_HOME/runs" -type f -size +200k`); large != "" {
			h.T.Errorf("the set-up is stored with the run, in %s", large)
		}

		h.HostSh("rm -r ~/.claude/skills/gone")
		h.Write(dir+"/settings.json", `{"model": "sonnet"}`)
		h.Sh(`cd ~/.claude; skills/a/run; ls skills; cat skills/a/SKILL.md ~/.glassroom/replaced/.claude/skills/a/SKILL.md
			tr -d ' \n' <settings.json`, "--use=claude").Prints("ran\na\nown.md\nmine\nbent\n" + `{"model":"sonnet","own":1}`).
			Says("restored over what a run left").Omits("stays out")

		// A run that continues another has the same home.
		h.Sh("touch left", "--use=claude").OK()
		h.Sh("ls left && cat ~/.claude/skills/a/SKILL.md", "--use=claude", "--continue").Prints("left\nmine")

		// A folder that the user shares is shown as it is.
		h.Write(dir+"/skills/a/SKILL.md", "newer\n")
		h.Sh("cat ~/.claude/skills/a/SKILL.md", "--use=claude", "--ro", dir+"/skills").Prints("newer")
	})
}
