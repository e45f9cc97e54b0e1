package glassroom

import (
	"io"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// Command is a program to run in a sandbox.
type Command struct {
	// Args starts with the program, which is looked up on the sandbox's PATH.
	// With no Args, Config.Main is the image's entry point and command, in its working folder.
	// In Args and Env, the real value of a secret is replaced by its placeholder.
	Args []string
	// Env has NAME=VALUE pairs, on top of the sandbox's own.
	Env []string
	// Dir is the working folder, absolute or relative to the sandbox's own.
	Dir string
	// User, if set, is who the command runs as: USER or USER:GROUP, each a name of the sandbox's or a number,
	// as in a Dockerfile. The command gets that user's groups and HOME. It needs a policy with `user: root`.
	User string
	// A nil Stdin is empty. Stdin is read ahead of the command, and one read may
	// still be waiting after it has exited.
	Stdin io.Reader
	// A nil writer discards.
	Stdout, Stderr io.Writer
	// MergeOutput sends the command's errors to Stdout, in the order written.
	MergeOutput bool
	// Terminal, if set, gives the command a terminal of the sandbox's own.
	Terminal *Terminal
	// Relayed marks a command, such as an MCP server, whose Stdout leaves only through
	// Sandbox.RelayMCP. The relay then enforces limits.command_time and
	// guard.scrub_output for each call, in place of the sandbox. It needs Config.Relayed.
	Relayed bool
}

// Terminal is a command's pseudo-terminal.
type Terminal struct {
	// Rows and Columns are its first size; see Process.Resize.
	Rows, Columns int
	// Stdin, Stdout and Stderr say which streams it takes the place of. With
	// Stdin, it also turns keys such as Ctrl-C into signals.
	Stdin, Stdout, Stderr bool
}

func (c *Command) inner() supervisor.Command {
	cmd := control.Command{Args: c.Args, Env: c.Env, Dir: c.Dir, User: c.User}
	var terminal *control.TerminalUse
	if c.Terminal != nil {
		terminal = new(control.TerminalUse(*c.Terminal))
	}
	cmd.Connect(c.Stdin != nil, c.MergeOutput, terminal)
	streams := control.Streams{Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr}
	return supervisor.Command{Command: cmd, Streams: streams, Relayed: c.Relayed}
}

// Process is a command that has started.
type Process struct {
	inner *supervisor.Process
}

// Signal signals the command, or with group its whole process group.
func (p *Process) Signal(sig syscall.Signal, group bool) error { return p.inner.Signal(sig, group) }

// Resize changes the size of the command's terminal.
func (p *Process) Resize(rows, columns int) error { return p.inner.Resize(rows, columns) }

// Stopped receives a value when a command whose Stdin is its terminal has been stopped, as by
// Ctrl-Z. SIGCONT to its group lets it go on. The sandbox can send this when it likes.
func (p *Process) Stopped() <-chan struct{} { return p.inner.Stopped() }

// Wait returns, once the command's output is delivered, its exit status: 128+N
// after signal N. If the sandbox ends first, it returns that status, or 137.
func (p *Process) Wait() (int, error) { return p.inner.Wait() }
