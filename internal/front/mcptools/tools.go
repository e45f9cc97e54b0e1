// Package mcptools is the MCP server that lends a sandbox to a model. It runs on the
// host, and touches files only through commands in the sandbox. It has no tool
// that applies or approves.
package mcptools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/glassroom-sandbox/glassroom"
)

// maxOutput is the most text that a tool returns.
const maxOutput = 256 << 10

// Config is what the tools work on.
type Config struct {
	Sandbox *glassroom.Sandbox
	State   glassroom.State
	// Review says that the run keeps its changes for review.
	Review bool

	// env is added to the variables of commands.
	env []string
}

// Serve answers one client until in or ctx ends.
func Serve(ctx context.Context, c Config, in io.ReadCloser, out io.WriteCloser) error {
	server := mcp.NewServer(&mcp.Implementation{Name: "glassroom", Version: "1"}, &mcp.ServerOptions{
		Instructions: "These tools work in one sandbox, which lasts for this conversation. It has only the files and hosts that " +
			"the user's policy grants. Changes to the project wait until the user applies them with `glassroom apply`.",
	})
	if c.hasDesktop(ctx) {
		c.env = []string{"DISPLAY=" + display}
		(&desktop{Config: c}).addTools(server)
	}
	add(server, "run_command", "Run a shell command in the sandbox, and return its output and exit status.", false, c.runCommand)
	code := newCoder(c.Sandbox, c.env)
	defer code.Close()
	add(server, "run_code", "Run code in the sandbox, and return its output and last expression. Variables last between calls.", false,
		code.run)
	add(server, "read_file", "Read a text file of the sandbox.", true, c.readFile)
	add(server, "write_file", "Create or replace a text file of the sandbox, and the folders above it.", false, c.writeFile)
	add(server, "list_files", "List a folder of the sandbox. Names of folders end in a slash.", true, c.listFiles)
	if c.Review {
		add(server, "show_diff", "Show, as a patch, the changes to the project that wait for the user's review.", true, c.showDiff)
	}
	return server.Run(ctx, &mcp.IOTransport{Reader: in, Writer: out})
}

// add registers a tool. Its error is a result for the model, as is its text.
func add[In any](server *mcp.Server, name, description string, readOnly bool, do func(context.Context, In) (*mcp.CallToolResult, error)) {
	tool := &mcp.Tool{Name: name, Description: description, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: readOnly}}
	// The SDK takes an output type of any to mean that there is no structured output.
	mcp.AddTool(server, tool, func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		result, err := do(ctx, in)
		return result, nil, err
	})
}

func text(s string, failed bool) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: strings.ToValidUTF8(s, "\uFFFD")}}, IsError: failed}
}

// clipped keeps the start of what is written to it.
type clipped struct {
	mu      sync.Mutex
	kept    []byte
	dropped int
}

func (c *clipped) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := min(len(p), maxOutput-len(c.kept))
	c.kept, c.dropped = append(c.kept, p[:n]...), c.dropped+len(p)-n
	return len(p), nil
}

func (c *clipped) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dropped == 0 {
		return string(c.kept)
	}
	return fmt.Sprintf("%s\n[cut at %d KiB; %d more bytes are left out]", c.kept, maxOutput>>10, c.dropped)
}

// exec returns a command's output, with its errors in the order written.
func (c Config) exec(ctx context.Context, dir, input string, args ...string) (*clipped, int, error) {
	out := &clipped{}
	cmd := glassroom.Command{Args: args, Env: c.env, Dir: dir, Stdin: strings.NewReader(input), Stdout: out, MergeOutput: true}
	process, err := c.Sandbox.Exec(ctx, cmd)
	if err != nil {
		return nil, 0, err
	}
	status, err := process.Wait()
	return out, status, err
}

// succeed is exec for a command whose output, if it fails, says why.
func (c Config) succeed(ctx context.Context, input string, args ...string) (*clipped, error) {
	out, status, err := c.exec(ctx, "", input, args...)
	if err == nil && status != 0 {
		err = fmt.Errorf("%s (exit status %d)", strings.TrimSpace(strings.ToValidUTF8(out.String(), "\uFFFD")), status)
	}
	return out, err
}

type commandInput struct {
	Command string `json:"command" jsonschema:"a line or a script for sh"`
	Folder  string `json:"folder,omitempty" jsonschema:"where it starts; by default the project"`
	Stdin   string `json:"stdin,omitempty" jsonschema:"its input"`
}

func (c Config) runCommand(ctx context.Context, in commandInput) (*mcp.CallToolResult, error) {
	out, status, err := c.exec(ctx, in.Folder, in.Stdin, "sh", "-c", in.Command)
	if err != nil {
		return nil, err
	}
	said := fmt.Sprintf("%s\n[exit status %d]", strings.TrimSuffix(out.String(), "\n"), status)
	return text(strings.TrimPrefix(said, "\n"), status != 0), nil
}

type readInput struct {
	Path   string `json:"path" jsonschema:"absolute, or relative to the project"`
	Offset uint32 `json:"offset,omitempty" jsonschema:"bytes to skip, to read on in a file that was cut"`
}

func (c Config) readFile(ctx context.Context, in readInput) (*mcp.CallToolResult, error) {
	out, err := c.succeed(ctx, "", "tail", "-c", fmt.Sprintf("+%d", int64(in.Offset)+1), operand(in.Path))
	if err != nil {
		return nil, err
	}
	whole := in.Offset == 0 && out.dropped == 0
	if strings.ContainsRune(out.String(), 0) || whole && !utf8.Valid(out.kept) {
		return nil, errors.New("this is not UTF-8 text; look at it with run_command")
	}
	return text(out.String(), false), nil
}

type writeInput struct {
	Path    string `json:"path" jsonschema:"absolute, or relative to the project"`
	Content string `json:"content"`
}

func (c Config) writeFile(ctx context.Context, in writeInput) (*mcp.CallToolResult, error) {
	if _, err := c.succeed(ctx, in.Content, "sh", "-c", `mkdir -p "${0%/*}/" && cat > "$0"`, operand(in.Path)); err != nil {
		return nil, err
	}
	return text(fmt.Sprintf("wrote %d bytes", len(in.Content)), false), nil
}

type listInput struct {
	Path string `json:"path,omitempty" jsonschema:"absolute, or relative to the project, which is the default"`
}

func (c Config) listFiles(ctx context.Context, in listInput) (*mcp.CallToolResult, error) {
	out, err := c.succeed(ctx, "", "ls", "-1Ap", operand(in.Path)+"/")
	if err != nil {
		return nil, err
	}
	return text(out.String(), false), nil
}

// operand keeps a path from being read as an option.
func operand(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return "./" + path
}

func (c Config) showDiff(ctx context.Context, _ struct{}) (*mcp.CallToolResult, error) {
	// The sandbox's kernel may still have cached what was written. Without sync, that is left out.
	_, _ = c.succeed(ctx, "", "sync", "-f", ".")
	out := &clipped{}
	if err := c.State.Diff(out, c.Sandbox.ID(), glassroom.DiffOptions{Terminal: true}); err != nil {
		return nil, err
	}
	if len(out.kept) == 0 {
		return text("nothing has changed", false), nil
	}
	return text(out.String(), false), nil
}
