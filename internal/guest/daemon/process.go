package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// process is a command. Its exported fields are what List shows.
type process struct {
	Config processConfig `json:"config"`
	PID    int           `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
	// unlisted keeps it from clients.
	unlisted bool

	// The daemon's ends of its streams: a terminal, or else pipes. stdin may be nil.
	terminal, stdin, stdout, stderr *os.File
	inputTurn                       chan empty // held while writing, so that inputs do not mingle
	exit                            chan unix.WaitStatus
	// timedOut and overLimit say that it was ended at the client's deadline, or at the policy's.
	timedOut, overLimit atomic.Bool
	// killed says that the daemon itself sent SIGKILL.
	killed  atomic.Bool
	started time.Time

	mu        sync.Mutex
	followers []*follower
	ended     bool
}

// follower is a client that gets a command's events. The channel closes after the last.
type follower struct {
	events chan processEvent
	gone   <-chan struct{}
}

// follow returns nil if the command has ended.
func (p *process) follow(ctx context.Context) <-chan processEvent {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return nil
	}
	f := &follower{events: make(chan processEvent, 4), gone: ctx.Done()}
	p.followers = append(slices.Clip(p.followers), f)
	context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.followers = slices.DeleteFunc(slices.Clone(p.followers), func(other *follower) bool { return other == f })
	})
	return f.events
}

// publish waits for every follower, as a pipe does for its reader. With none, the event is lost.
func (p *process) publish(e event) {
	p.mu.Lock()
	followers := p.followers
	p.ended = e.End != nil
	p.mu.Unlock()
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for _, f := range followers {
		// Each by itself, so that one that is stuck keeps this event from no other.
		waiting.Go(func() {
			select {
			case f.events <- processEvent{e}:
			case <-f.gone:
			}
			if e.End != nil {
				close(f.events)
			}
		})
	}
}

// publisher makes events of one stream's bytes.
type publisher struct {
	*process
	from *os.File
}

func (p publisher) Write(data []byte) (int, error) {
	var out output
	switch p.from {
	case p.terminal:
		out.PTY = slices.Clone(data)
	case p.stdout:
		out.Stdout = slices.Clone(data)
	default:
		out.Stderr = slices.Clone(data)
	}
	p.publish(event{Data: &out})
	return len(data), nil
}

// linger is how long children that a command left behind may add to its output.
const linger = 200 * time.Millisecond

// tend delivers a command's output and then its end. Limits of zero are none.
func (p *process) tend(all *processes, timeout, limit time.Duration) {
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() {
			p.timedOut.Store(true)
			if !all.signal(p, unix.SIGKILL) {
				p.timedOut.Store(false)
			}
		}).Stop()
	}
	if limit > 0 {
		defer time.AfterFunc(limit, func() {
			if all.signal(p, 0) {
				p.overLimit.Store(true)
				child.TerminateGroup(p.PID, control.Grace)
			}
		}).Stop()
	}
	outputs := present(p.terminal, p.stdout, p.stderr)
	var delivered sync.WaitGroup
	for _, from := range outputs {
		delivered.Add(1)
		go p.pump(publisher{p, from}, from, delivered.Done)
	}
	status := <-p.exit
	for _, from := range outputs {
		_ = from.SetReadDeadline(time.Now().Add(linger)) // fails only if it is closed
	}
	if p.stdin != nil {
		p.stdin.Close()
	}
	delivered.Wait()
	if p.terminal != nil {
		p.terminal.Close()
	}
	end := endOf(status)
	if p.overLimit.Load() {
		end.ExitCode, end.Error = statusTimedOut, fmt.Sprintf("reached the time limit of %s for one command (limits.command_time)", limit)
	} else if code, reason := all.limits.explain(p, status); reason != "" {
		end.ExitCode, end.Error = code, reason
	}
	p.publish(event{End: end})
}

func present(files ...*os.File) []*os.File {
	return slices.DeleteFunc(files, func(f *os.File) bool { return f == nil })
}

func (p *process) pump(to io.Writer, from *os.File, delivered func()) {
	buf := make([]byte, 32<<10)
	_, err := io.CopyBuffer(to, struct{ io.Reader }{from}, buf)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = from.SetReadDeadline(time.Time{})
		child.Drain(to, from, buf)
	}
	delivered()
	// Closing the terminal would hang up on a command that has only closed its streams.
	if from != p.terminal {
		// A server started in the background must not die of SIGPIPE.
		_, _ = io.Copy(io.Discard, from)
		from.Close()
	}
}

// endOf gives a signal the exit code -1, as E2B does.
func endOf(status unix.WaitStatus) *processEnd {
	end := &processEnd{ExitCode: status.ExitStatus(), Exited: status.Exited(), Status: fmt.Sprintf("exit status %d", status.ExitStatus())}
	if status.Signaled() {
		end.Status = "signal: " + status.Signal().String()
	}
	if end.ExitCode != 0 {
		end.Error = end.Status
	}
	return end
}

// write waits until the command has room for all of the input, or ctx ends.
func (p *process) write(ctx context.Context, in input) error {
	to, data := p.stdin, in.Stdin
	switch {
	case in.PTY != nil && p.terminal == nil:
		return fail(failedPrecondition, "process %d has no terminal; send to its stdin", p.PID)
	case in.PTY != nil:
		to, data = p.terminal, in.PTY
	case p.terminal != nil:
		return fail(failedPrecondition, "process %d has a terminal; send to that", p.PID)
	case p.stdin == nil:
		return fail(failedPrecondition, "process %d has no stdin; start it with `stdin: true`", p.PID)
	}
	select {
	case p.inputTurn <- empty{}:
		defer func() { <-p.inputTurn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	_ = to.SetWriteDeadline(time.Time{}) // if it is closed, the write says so
	interrupted := make(chan empty)
	stop := context.AfterFunc(ctx, func() { _ = to.SetWriteDeadline(time.Now()); close(interrupted) })
	_, err := to.Write(data)
	if !stop() {
		<-interrupted
		return ctx.Err()
	}
	if err != nil {
		return fail(failedPrecondition, "the input of process %d is closed", p.PID)
	}
	return nil
}
