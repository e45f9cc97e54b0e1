//go:build integration

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// day is Claude Code in one terminal, the user's shell in another, and a model that does what the test tells it.
type day struct {
	*sandboxtest.Host
	agent, shell *sandboxtest.Terminal

	mu    sync.Mutex
	calls [][2]string
	// heard is the conversation, when the model has last had the results of all calls.
	heard string
}

func (d *day) model(w http.ResponseWriter, r *http.Request) {
	body := agentRequestBody(d.Host, r)
	d.mu.Lock()
	defer d.mu.Unlock()
	calls := d.calls
	if !bytes.Contains(body, []byte(`"name":"Bash"`)) {
		calls = nil
	} else if bytes.Count(body, []byte(`"type":"tool_result"`)) == len(calls) {
		d.heard = string(body)
	}
	sendEvents(w, r, anthropicEvents(body, calls))
}

// ask types a prompt, to which the model calls a tool, and requires some texts in what it hears from then on.
func (d *day) ask(prompt, tool, input string, hears ...string) {
	d.T.Helper()
	d.mu.Lock()
	d.calls, d.heard = append(d.calls, [2]string{tool, input}), ""
	d.mu.Unlock()
	d.agent.Text(prompt).Await(prompt).Press("Enter").AwaitMatch(`(?s)` + prompt + `.*task-finished`)
	d.mu.Lock()
	defer d.mu.Unlock()
	_, heard, _ := strings.Cut(d.heard, prompt)
	for _, text := range hears {
		if !strings.Contains(heard, text) {
			d.T.Fatalf("after %q the model did not hear %q, but %.3000s", prompt, text, heard)
		}
	}
}

func (d *day) askToRun(prompt, command string, hears ...string) {
	d.T.Helper()
	d.ask(prompt, "Bash", fmt.Sprintf(`{"command":%q}`, command), hears...)
}

// do types a line that must succeed in the user's shell.
func (d *day) do(line string) {
	d.T.Helper()
	if screen := d.shell.Type("clear; " + line + "; echo status-$?").AwaitMatch(`status-\d`).Screen(); !strings.Contains(screen, "status-0") {
		d.T.Fatalf("%s failed:\n%s", line, screen)
	}
	d.shell.Type("clear").AwaitMatch(`^host\$ \s*$`)
}

func (d *day) expectFile(name, want string) {
	if d.T.Helper(); d.Read(name) != want {
		d.T.Fatalf("%s has %q, want %q", name, d.Read(name), want)
	}
}

// awaitCheckpoint waits for one that is taken unasked and has a file, and returns its number.
func (d *day) awaitCheckpoint(file string) (number int) {
	d.T.Helper()
	if !sandboxtest.Eventually(func() bool {
		var list []glassroom.Checkpoint
		d.Must(json.Unmarshal([]byte(d.Glassroom("checkpoints", "--json").OK().Stdout), &list))
		number = list[len(list)-1].Number
		return number > 0 && strings.Contains(d.Glassroom("diff", "--from", "0", "--to", fmt.Sprint(number)).OK().Stdout, file)
	}) {
		d.T.Fatalf("no checkpoint has %s", file)
	}
	return number
}

func TestADayWithClaudeCode(t *testing.T) {
	t.Parallel()
	d := &day{Host: agentHost(t, "gvisor", "claude")}
	models := gatewaytest.NewOrigin(t, d.model)
	site := gatewaytest.NewOrigin(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "the-manual") })
	d.Env = append(d.Env, fmt.Sprint("ANTHROPIC_BASE_URL=http://127.0.0.1:", models.Plain), "ANTHROPIC_API_KEY=sk-made-up-key-0123456789")
	d.Write(d.Home+"/.claude/skills/greet/SKILL.md", "---\nname: greet\ndescription: Greets.\n---\nmy-skill-body\n")
	d.Write(d.Home+"/.claude/settings.json", `{"skipDangerousModePermissionPrompt": true}`)
	d.Write(d.Home+"/.claude.json", fmt.Sprintf(`{"projects": {%q: {"hasTrustDialogAccepted": true}}}`, d.Project))
	d.Write(d.Home+"/.gitconfig", gitSettingsUser)
	d.Write("glassroom.yaml", "version: 1\nuse: [claude]\nnetwork:\n  hosts: {docs.test: 127.0.0.1}\n")
	d.HostSh("git init -qb main; seq 9 > list; echo kept > precious; git add -A; git commit -qm start")
	d.Glassroom("trust").OK()
	onlyReaches(d.Host, []int{models.Plain})
	d.shell, d.agent = d.NewTerminal(), d.NewTerminal().Type("run -- claude --dangerously-skip-permissions").Await("bypass permissions on")

	d.ask("use my skill", "Skill", `{"skill":"greet"}`, "my-skill-body")

	host := fmt.Sprint("docs.test:", site.Plain)
	d.askToRun("read the manual", "curl -sS http://"+host, "Could not resolve")
	if len(site.Targets()) > 0 {
		t.Fatal("the host was reached before it was allowed")
	}
	d.do("glassroom why | grep 'glassroom allow.*docs.test' && glassroom allow --save " + host + " && grep " + host + " glassroom.yaml")
	d.askToRun("read it again", "curl -sS http://"+host, "the-manual")

	d.askToRun("change the top", "sed -i 's/^1$/one/' list")
	d.do("sed -i 's/^9$/nine/' list && glassroom apply && git commit -qam both")
	d.expectFile("list", "one\n2\n3\n4\n5\n6\n7\n8\nnine\n")

	d.agent.Press("C-z").Await("Stopped").AwaitPrompt().Type("clear; fg").Await("bypass permissions on")
	d.agent.Close()
	d.agent = d.NewTerminal().Type("glassroom attach; echo status-$?").AwaitMatch(`(?s)change the top.*bypass permissions on`)

	d.askToRun("change the middle", "grep nine list && sed -i 's/^5$/five/' list && echo new > added && git add . && git commit -qm middle")
	good := d.awaitCheckpoint("added")
	d.askToRun("tidy up", "rm precious added; echo ruined > list; git commit -qam tidy; git log --format=is-%s", "is-tidy")
	d.do(fmt.Sprint("glassroom rewind ", good))
	d.askToRun("look around", "sed s/^/has-/ precious added; git log -1 --format=at-%s", "has-kept", "has-new", "at-middle")

	d.do("sed -i 's/^7$/seven/' list && glassroom apply")
	d.expectFile("list", "one\n2\n3\n4\nfive\n6\nseven\n8\nnine\n")
	d.expectFile("precious", "kept\n")
	if got := d.HostSh("git fsck --strict --no-dangling; git log --format=%s; git status --short"); got != "middle\nboth\nstart\n M list\n" {
		t.Errorf("git says\n%s", got)
	}

	d.agent.Text("/exit").Await("/exit").Press("Enter").Await("status-0")
	d.Glassroom("diff").OK().Prints("")
	d.Glassroom("log", "--verify").OK()
	d.Recorded(audit.NetConnect, audit.Allowed, host)
	var steps []string
	for _, e := range d.Events() {
		if e.Kind == audit.Steer {
			steps = append(steps, e.Op)
		}
	}
	if !slices.Equal(steps, []string{"allow", "apply", "rewind", "apply"}) {
		t.Errorf("the record has the user's steps as %q", steps)
	}
}

func TestCodexIsStoppedAndAttached(t *testing.T) {
	t.Parallel()
	h := agentHost(t, "gvisor", "codex")
	origin, address := modelServer(h, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			w.WriteHeader(http.StatusUpgradeRequired)
			return
		}
		sendEvents(w, r, scriptedOpenAI(h, agentRequestBody(h, r)))
	})
	h.Env = append(h.Env, "OPENAI_BASE_URL="+address+"/v1", "OPENAI_API_KEY=sk-made-up-key-0123456789")
	h.Write(h.Home+"/.codex/config.toml", fmt.Sprintf("[projects.%q]\ntrust_level = 'trusted'\n", h.Project))
	h.Write("greeting.txt", "hello\n")
	onlyReaches(h, []int{origin.Plain}, "--use=codex")
	term := h.NewTerminal().Type("run --use codex -- codex").AwaitMatch(`(?s)OpenAI Codex.*›`)
	term.Text("my-task").Await("my-task").Press("C-z").Await("Stopped").AwaitPrompt()
	term.Type("clear; fg").Await("my-task").Close()
	// Codex takes an Enter that closely follows other keys for part of a paste.
	term = h.NewTerminal().Type("glassroom attach").Await("my-task").Press("End", "Enter").Await("task-finished")
	term.Press(`C-\`, "d").Await("detached from run").AwaitPrompt()
	h.Glassroom("diff").OK().Says("+goodbye")
}
