package glassroom

import (
	"context"
	"fmt"
	"io"

	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
)

// Exec starts a command. Its process group is killed when ctx ends, or with
// status 124 at the policy's limits.command_time. If ctx ends before the command
// has started, Exec returns an error that wraps ctx's, and uses none of its streams.
func (s *Sandbox) Exec(ctx context.Context, cmd Command) (*Process, error) {
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("start the command: %w", err)
	}
	gate := &streamGate{decided: make(chan struct{})}
	defer close(gate.decided)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = gate.reader(cmd.Stdin), gate.writer(cmd.Stdout), gate.writer(cmd.Stderr)

	// A request cannot be taken back from a sandbox that is slow to answer. So it
	// goes on without the caller, and a command that starts late is killed at once.
	var process *supervisor.Process
	started := make(chan error, 1)
	go func() {
		var err error
		process, err = s.inner.Exec(ctx, cmd.inner())
		started <- err
	}()
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("start the command: %w", ctx.Err())
	case err := <-started:
		if err != nil {
			return nil, publicError(err)
		}
		gate.open = true
		return &Process{process}, nil
	}
}

// streamGate keeps a command from the caller's streams unless Exec has succeeded.
type streamGate struct {
	decided chan struct{}
	open    bool // set before decided closes
}

// gated is a Read or a Write.
type gated func([]byte) (int, error)

func (f gated) Read(p []byte) (int, error)  { return f(p) }
func (f gated) Write(p []byte) (int, error) { return f(p) }

func (g *streamGate) guard(transfer gated) gated {
	return func(p []byte) (int, error) {
		if <-g.decided; !g.open {
			return 0, io.ErrClosedPipe
		}
		return transfer(p)
	}
}

func (g *streamGate) reader(r io.Reader) io.Reader {
	if r == nil {
		return nil
	}
	return g.guard(r.Read)
}

func (g *streamGate) writer(w io.Writer) io.Writer {
	if w == nil {
		return nil
	}
	return g.guard(w.Write)
}
