package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// mcpClient is the official Go client, talking to a glassroom command.
type mcpClient struct {
	*mcp.ClientSession
	h      *sandboxtest.Host
	stderr *sandboxtest.Output
}

func connectMCP(h *sandboxtest.Host, args ...string) mcpClient {
	cmd, stderr := h.CLI(args...), &sandboxtest.Output{}
	cmd.Stderr = stderr
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(h.T.Context(), &mcp.CommandTransport{Command: cmd}, nil)
	if err != nil {
		h.T.Fatalf("%v\n%s", err, stderr)
	}
	h.T.Cleanup(func() { session.Close() })
	return mcpClient{session, h, stderr}
}

// expect calls a tool, and requires a text in what it says.
func (c mcpClient) expect(tool, arguments string, failed bool, want string) {
	c.h.T.Helper()
	result, err := c.CallTool(c.h.T.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	if err != nil {
		c.h.T.Errorf("%s %s: %v\n%s", tool, arguments, err, c.stderr)
	} else if got := result.Content[0].(*mcp.TextContent).Text; result.IsError != failed || !strings.Contains(got, want) {
		c.h.T.Errorf("%s %s said %.500q, with failure %v; want %q", tool, arguments, got, result.IsError, want)
	}
}

func TestMCPTools(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write("old", "before\n")
		h.Write(".env", "KEY=hidden\n")
		outside := h.Write(h.Home+"/private", "private\n")
		c := connectMCP(h, "mcp", "--isolation="+h.Kind)
		c.expect("show_diff", `{}`, false, "nothing has changed")
		c.expect("read_file", `{"path": "old", "offset": 2}`, false, "fore\n")
		c.expect("read_file", `{"path": "`+outside+`"}`, true, "No such file")
		c.expect("read_file", `{"path": "/bin/sh"}`, true, "not UTF-8 text")
		c.expect("write_file", `{"path": "-a b/$new", "content": "héllo\n"}`, false, "wrote 7 bytes")
		c.expect("write_file", `{"path": "/usr/new", "content": ""}`, true, "cannot create")
		c.expect("list_files", `{}`, false, "-a b/\n")
		c.expect("run_command", `{"command": "cat - '$new'; exit 3", "folder": "-a b", "stdin": "in "}`, true, "in héllo\n[exit status 3]")
		c.expect("run_command", `{"command": "grep -c hidden .env 2>&1 | grep -vx 1"}`, false, "[exit status 0]")
		c.expect("run_command", `{"command": "yes | head -c 300K; echo after > old"}`, false, "45056 more bytes")
		c.expect("show_diff", `{}`, false, "-before\n+after")
		h.Must(c.Close())

		if h.Read("old") != "before\n" || !strings.Contains(c.stderr.String(), "not yet applied") {
			h.T.Fatalf("the project has %q, and the summary is %s", h.Read("old"), c.stderr)
		}
		h.Recorded(audit.ToolCall, audit.Allowed, "write_file")
		h.Glassroom("log", "--verify").OK()
		h.Glassroom("apply").OK()
		if h.Read("-a b/$new") != "héllo\n" {
			h.T.Error("the new file did not arrive")
		}
	})
}

func TestMCPRulesAndApprovals(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	rules := h.Policy("tools: {allow: [run_command, {name: write_file, approve: true}]}")
	h.Sh("true", rules).Exits(125).Says("glassroom mcp wrap")

	c := connectMCP(h, "mcp", rules)
	c.expect("read_file", `{"path": "a"}`, true, "not in tools.allow")
	for answer, says := range map[string]string{"approve": "wrote", "reject": "approval"} {
		called := make(chan struct{})
		go func() {
			defer close(called)
			c.expect("write_file", `{"path": "`+answer+`", "content": "x"}`, answer == "reject", says)
		}()
		var held []struct{ ID, Target string }
		sandboxtest.Eventually(func() bool {
			return json.Unmarshal([]byte(h.Glassroom("approvals", "--json").Stdout), &held) == nil && len(held) > 0
		})
		if len(held) != 1 || held[0].Target != "write_file" {
			t.Fatalf("held: %+v", held)
		}
		h.Glassroom(answer, held[0].ID).OK()
		<-called
	}
	h.Must(c.Close())
	h.Glassroom("diff", "--stat").OK().Says("approve").Omits("reject")
	h.Glassroom("why").OK().Says("read_file", "tools:")
	h.Glassroom("policy", "diff", strings.TrimPrefix(rules, "--policy="),
		strings.TrimPrefix(h.Policy("tools: {allow: [write_file]}"), "--policy=")).Exits(1).Says("more calls of write_file")
}

func TestMCPCommandTime(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	c := connectMCP(h, "mcp", h.Policy("limits: {command_time: 1s}"))
	for range 2 { // the server outlives the first
		c.expect("run_command", `{"command": "sleep 600"}`, true, "")
	}
	h.Must(c.Close())
	h.Recorded(audit.Limit, audit.Blocked, "command_time")
}

func TestMCPWrapPassesOnTheServersEnd(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Glassroom("mcp", "wrap", "--", "no-such-server").Exits(127).Says("no-such-server")
	h.Glassroom("mcp", "wrap", "--", "sh", "-c", "echo noise; echo broken >&2; exit 3").Exits(3).Says("broken").Prints("")
}
