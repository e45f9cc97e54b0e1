package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	pb "github.com/glassroom-sandbox/glassroom/internal/guest/daemon/daemonpb"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// process is a command and the clients that follow it.
type process struct {
	*child.Process
	info      *pb.ProcessInfo
	inputTurn chan struct{} // has a token during a write, so that inputs do not mingle
	// timedOut and overLimit say that it was ended at the client's deadline, or at the policy's.
	timedOut, overLimit atomic.Bool
	// killed says that the daemon itself sent SIGKILL.
	killed atomic.Bool

	mu        sync.Mutex
	followers []*follower
	ended     bool
}

// spawn starts a command as who. Its output waits for Relay.
func (d *daemon) spawn(who *account, request *pb.StartRequest) (*process, error) {
	config := request.GetProcess()
	if err := checkVariables(config.GetEnvs()); err != nil {
		return nil, err
	}
	dir := d.resolve(who, config.GetCwd())
	if checkFolder(dir) != nil {
		if config.GetCwd() != "" || d.currentDefaults().Workdir != "" {
			return nil, invalid("cwd '%s' does not exist, or is not a folder", dir)
		}
		dir = "/" // a user with no home
	}
	env := d.environment(who, dir, config.GetEnvs())
	program := findProgram(config.GetCmd(), dir, env)
	if program == "" {
		return nil, invalid("%q: command not found in the sandbox", config.GetCmd())
	}
	cmd := control.Command{Args: append([]string{program}, config.Args...), Env: env.Pairs(), Dir: dir}
	var terminal *control.TerminalUse
	if size := request.Pty.GetSize(); request.Pty != nil {
		terminal = &control.TerminalUse{Rows: int(size.GetRows()), Columns: int(size.GetCols()), Stdin: true, Stdout: true, Stderr: true}
	}
	// Clients that predate the option expect an open stdin.
	cmd.Connect(request.Stdin == nil || *request.Stdin, false, terminal)
	started, err := d.children.Start(program, cmd, d.attributes(who))
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil, fail(connect.CodeFailedPrecondition, "the sandbox is at its process limit (limits.processes); end some of its commands")
	case errors.Is(err, unix.EACCES):
		return nil, fail(connect.CodePermissionDenied,
			"%s may not run %s in %s; check the folder's permissions, and the policy's `commands`", who.name, program, dir)
	case errors.Is(err, unix.EMFILE):
		return nil, err
	case err != nil:
		return nil, invalid("starting %s: %v", program, err)
	}
	info := &pb.ProcessInfo{Config: config, Pid: uint32(started.PID()), Tag: request.Tag}
	return &process{Process: started, info: info, inputTurn: make(chan struct{}, 1)}, nil
}

// findProgram returns "" if there is none.
func findProgram(name, dir string, env child.Env) string {
	candidates := []string{name}
	if name == "/bin/bash" { // clients name it for every command, and small images lack it
		candidates = append(candidates, "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh")
	}
	for _, candidate := range candidates {
		if program := child.LookPath(candidate, dir, env); program != "" {
			return program
		}
	}
	return ""
}

// Signal also notes a kill, which is then not put down to a limit.
func (p *process) Signal(sig unix.Signal, group bool) error {
	if sig == unix.SIGKILL {
		p.killed.Store(true)
	}
	return p.Process.Signal(sig, group)
}

// follower is a client that gets a command's events. The channel closes after the last.
type follower struct {
	events chan *pb.ProcessReply
	gone   <-chan struct{}
}

// follow returns nil if the command has ended.
func (p *process) follow(ctx context.Context) <-chan *pb.ProcessReply {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return nil
	}
	f := &follower{events: make(chan *pb.ProcessReply, 4), gone: ctx.Done()}
	p.followers = append(slices.Clip(p.followers), f)
	context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.followers = slices.DeleteFunc(slices.Clone(p.followers), func(other *follower) bool { return other == f })
	})
	return f.events
}

// publish waits for every follower, as a pipe does for its reader. With none, the event is lost.
func (p *process) publish(event *pb.ProcessEvent) {
	p.mu.Lock()
	followers := p.followers
	p.ended = event.End != nil
	p.mu.Unlock()
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for _, f := range followers {
		// Each by itself, so that one that is stuck keeps this event from no other.
		waiting.Go(func() {
			select {
			case f.events <- &pb.ProcessReply{Event: event}:
			case <-f.gone:
			}
			if event.End != nil {
				close(f.events)
			}
		})
	}
}

// publisher makes events of the bytes that come from one of a command's files.
type publisher struct {
	*process
	from *os.File
}

func (p publisher) Write(data []byte) (int, error) {
	out := &pb.Output{}
	switch p.from {
	case p.Terminal:
		out.Pty = slices.Clone(data)
	case p.Stdout:
		out.Stdout = slices.Clone(data)
	default:
		out.Stderr = slices.Clone(data)
	}
	p.publish(&pb.ProcessEvent{Data: out})
	return len(data), nil
}

// linger is how long children that a command left behind may add to its output.
const linger = 200 * time.Millisecond

// supervise publishes a command's output and then its end, and enforces its deadline, which may be zero.
func (d *daemon) supervise(p *process, deadline time.Time) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), func() {
			p.timedOut.Store(p.Running())
			_ = p.Signal(unix.SIGKILL, true) // it may have just exited
		}).Stop()
	}
	if d.CommandTime > 0 {
		defer time.AfterFunc(d.CommandTime, func() {
			if p.Running() {
				p.overLimit.Store(true)
				child.TerminateGroup(p.PID(), control.Grace)
			}
		}).Stop()
	}
	p.Relay(control.Streams{Stdout: publisher{p, p.Stdout}, Stderr: publisher{p, p.Stderr}})
	status := p.Wait(linger)
	end := exitOf(status)
	if p.overLimit.Load() {
		end.ExitCode = statusTimedOut
		end.Error = fmt.Sprintf("reached the time limit of %s for one command (limits.command_time)", d.CommandTime)
	} else if code, reason := d.limits.explain(p, status); reason != "" {
		end.ExitCode, end.Error = int32(code), reason
	}
	p.publish(&pb.ProcessEvent{End: end})
}

// exitOf gives a signal the exit code -1, as E2B does.
func exitOf(status unix.WaitStatus) *pb.Exit {
	code := int32(status.ExitStatus())
	end := &pb.Exit{ExitCode: code, Exited: status.Exited(), Status: fmt.Sprintf("exit status %d", code)}
	if status.Signaled() {
		end.Status = "signal: " + status.Signal().String()
	}
	if end.ExitCode != 0 {
		end.Error = end.Status
	}
	return end
}

// write waits until the command has room for all of the input, or ctx ends.
func (p *process) write(ctx context.Context, in *pb.Input) error {
	data := in.GetStdin()
	switch {
	case in.GetPty() != nil && p.Terminal == nil:
		return p.cannot("has no terminal; send to its stdin")
	case in.GetPty() != nil:
		data = in.Pty
	case p.Terminal != nil:
		return p.cannot("has a terminal; send to that")
	case p.Stdin == nil:
		return p.cannot("has no stdin; start it with `stdin: true`")
	}
	select {
	case p.inputTurn <- struct{}{}:
		defer func() { <-p.inputTurn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	_ = p.Stdin.SetWriteDeadline(time.Time{}) // if it is closed, the write says so
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = p.Stdin.SetWriteDeadline(time.Now())
		close(interrupted)
	})
	_, err := p.Stdin.Write(data)
	if !stop() {
		<-interrupted
		return ctx.Err()
	}
	if err != nil {
		return p.cannot("has closed its input")
	}
	return nil
}

func (p *process) cannot(because string) error {
	return fail(connect.CodeFailedPrecondition, "process %d %s", p.PID(), because)
}
