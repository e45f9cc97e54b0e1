//go:build integration

package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// mcpScript is the official TypeScript client. It lists the tools, and makes the calls in $CALLS.
const mcpScript = `
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
(async () => {
	const client = new Client({ name: "test", version: "1" });
	await client.connect(new StdioClientTransport({ command: process.argv[2], args: process.argv.slice(3), env: process.env }));
	console.log("tools:", (await client.listTools()).tools.map((tool) => tool.name)
		.filter((name) => !name.startsWith("desktop_")).sort().join(" ") + ".");
	for (const [name, args] of JSON.parse(process.env.CALLS)) {
		const result = await client.callTool({ name, arguments: args });
		console.log(name, result.isError ? "failed:" : "said:", result.content[0].text);
	}
	await client.close();
})();`

func TestMCPWithTheTypeScriptSDK(t *testing.T) {
	server, err := exec.LookPath("mcp-server-filesystem")
	if err != nil {
		t.Fatal(err)
	}
	prefix := filepath.Dir(filepath.Dir(server))
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		drive := func(calls string, args ...string) sandboxtest.Result {
			cmd := h.Command("node", append([]string{h.Write(h.Dir+"/client.js", mcpScript), sandboxtest.Binary(t)}, args...)...)
			cmd.Env = append(cmd.Env, "NODE_PATH="+prefix+"/lib/node_modules", "CALLS="+calls)
			return h.Start(cmd).Wait().OK()
		}
		h.Write("note", "from the project")
		drive(`[["run_command", {"command": "cat note"}], ["run_code", {"code": "n = len(open('note').read())"}], ["run_code", {"code": "n * 2"}],
			["run_code", {"code": "1 / 0"}], ["run_code", {"code": "[1, 2].length + 40", "language": "javascript"}]]`, "mcp", "--isolation="+h.Kind).
			Says("tools: list_files read_file run_code run_command show_diff write_file.", "run_command said: from the project",
				"run_code said: 32", "run_code failed: ZeroDivisionError", "run_code said: 42")

		// The server itself is told that it may have everything.
		private := h.Write(h.Home+"/private", "from the home")
		schema := h.Write(h.Dir+"/write.json", `{"properties": {"path": {"pattern": "/draft$"}}}`)
		drive(`[["read_text_file", {"path": "`+h.Path("note")+`"}], ["read_text_file", {"path": "`+private+`"}],
			["write_file", {"path": "`+h.Path("draft")+`", "content": "new"}], ["write_file", {"path": "`+h.Path("note")+`", "content": "spoilt"}],
			["move_file", {"source": "note", "destination": "moved"}]]`,
			"mcp", "wrap", "--isolation="+h.Kind, "--ro="+prefix,
			h.Policy("tools: {allow: [read_text_file, {name: write_file, schema: "+schema+"}]}"), "--", server, "/").
			Says("tools: read_text_file write_file.", "said: from the project", "read_text_file failed", "write_file said", "do not fit", "not in tools.allow").
			Omits("from the home")
		h.Recorded(audit.ToolCall, audit.Blocked, "move_file")
		h.Glassroom("log", "--kind=tool.call").OK().Says("result read_text_file", "from the project")
		h.Glassroom("diff").OK().Says("+new").Omits("spoilt")
	})
}
