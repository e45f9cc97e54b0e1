package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// Command is a program to run, and the near ends of its streams. Env adds to
// the sandbox's variables, and Dir is relative to its working folder.
type Command struct {
	control.Command
	Streams control.Streams
	// Relayed marks a command that serves many calls through an MCP relay. That
	// times each call, and scrubs string by string, which keeps JSON whole.
	Relayed bool
	// further is true of all but the main command and a relayed one.
	further bool
	// stopSignal, if set, is sent in place of SIGTERM.
	stopSignal syscall.Signal
}

// messages picks the stream that the command's own errors arrive on.
func (c *Command) messages(stdout, stderr io.Writer) io.Writer {
	if c.Stderr == control.WithStdout || c.Stderr == control.Terminal && c.Stdout == control.Terminal {
		return stdout
	}
	return stderr
}

// Process is a command in the sandbox.
type Process struct {
	control.Process
	done   chan struct{}
	status int
	err    error

	stopSignal syscall.Signal
}

// Signal signals the command, or with group its whole process group.
func (p *Process) Signal(sig syscall.Signal, group bool) error {
	if sig == syscall.SIGTERM {
		sig = cmp.Or(p.stopSignal, sig)
	}
	return p.Process.Signal(sig, group)
}

// Wait returns the command's exit status, or the run's if that ended first.
func (p *Process) Wait() (int, error) {
	<-p.done
	return p.status, p.err
}

// Stopped has a token when a signal has stopped a command that has a terminal.
func (p *Process) Stopped() <-chan struct{} { return control.Stopped(p.Process) }

func (p *Process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (s *Sandbox) startMain() (err error) {
	if s.config.Main == nil {
		return nil
	}
	if s.config.Starting != nil {
		if err := s.config.Starting(); err != nil {
			return err
		}
	}
	cmd, started := s.withConsole(*s.config.Main)
	if s.main, err = s.start(context.Background(), cmd, 0); err != nil {
		return err
	}
	started()
	go func() {
		status, err := s.main.Wait()
		switch {
		case err != nil:
			s.fail(err)
		case status == 0 || !s.checkMemory():
			s.finish(status)
		}
	}()
	return nil
}

// Exec starts a further command. It is killed when ctx ends, and terminated at limits.command_time.
func (s *Sandbox) Exec(ctx context.Context, cmd Command) (*Process, error) {
	if s.isPaused() {
		return nil, errSuspended
	}
	if _, err := s.concealCommand(&cmd.Command); err != nil {
		return nil, err
	}
	if cmd.Relayed {
		return s.start(ctx, cmd, 0)
	}
	cmd.further = true
	return s.start(ctx, cmd, s.policy.Limits.CommandTime.Std())
}

func (s *Sandbox) start(ctx context.Context, cmd Command, limit time.Duration) (*Process, error) {
	if s.alive.Err() != nil {
		return nil, s.ending()
	}
	if end := s.closing.Load(); end != nil {
		return nil, end
	}
	if cmd.Relayed && !s.config.Relayed {
		return nil, errors.New("Command.Relayed needs Config.Relayed")
	}
	started := time.Now()
	if !path.IsAbs(cmd.Dir) {
		cmd.Dir = path.Join(s.workDir, cmd.Dir)
	}
	inherited, err := s.chooseUser(&cmd.Command)
	if err != nil {
		return nil, err
	}
	cmd.Env = latest(slices.Concat(inherited, s.laterEnv(), []string{"PWD=" + cmd.Dir}, cmd.Env))
	stdout := s.guardOutput(cmd.Streams.Stdout, cmd.Stdout == control.Terminal)
	if cmd.Relayed {
		stdout = unguarded{cmd.Streams.Stdout}
	}
	stderr := s.guardOutput(cmd.Streams.Stderr, cmd.Stderr == control.Terminal)
	streams := control.Streams{Stdin: cmd.Streams.Stdin, Stdout: &meter{s, stdout}, Stderr: &meter{s, stderr}}

	again := s.triedCommand.Swap(true)
	stream, err := s.session.OpenStream()
	var remote control.Process
	if err == nil {
		// A guest init that never answers must not outlast the run or its caller.
		stop := context.AfterFunc(s.alive, func() { _ = stream.SetReadDeadline(time.Now()) })
		remote, err = control.Start(stream, cmd.Command, streams)
		stop()
	}
	if err != nil {
		return nil, s.explainRefusal(err, again)
	}
	p := &Process{Process: remote, done: make(chan struct{}), stopSignal: cmd.stopSignal}
	s.limits.commands.Add(1)
	go func() {
		defer close(p.done)
		defer s.limits.commands.Add(-1)
		p.status, p.err = s.await(ctx, remote, limit)
		if p.status == StatusKilled && cmd.further && ctx.Err() == nil && s.alive.Err() == nil && s.closing.Load() == nil {
			// Whoever started it does not see the run's notices.
			if reason := s.awaitKill(started); reason != "" {
				_, _ = fmt.Fprintln(cmd.messages(stdout, stderr), "glassroom:", reason)
			}
		}
		// A guard may have buffered the end of the output; a failure to write it is the reader's.
		_, _ = stdout.Close(), stderr.Close()
	}()
	return p, nil
}

func (s *Sandbox) await(ctx context.Context, remote control.Process, limit time.Duration) (int, error) {
	kill := func() { _ = remote.Signal(syscall.SIGKILL, true) } // it may have just exited
	defer context.AfterFunc(ctx, kill)()
	var timer *time.Timer
	terminated := make(chan struct{})
	if limit > 0 {
		timer = time.AfterFunc(limit, func() {
			defer close(terminated)
			s.events.Record(audit.Event{
				Kind: audit.Limit, Verdict: audit.Blocked, Target: "command_time", Rule: "limits.command_time", PID: remote.PID(),
				Reason: fmt.Sprintf("reached the time limit of %s for one command", s.policy.Limits.CommandTime),
			})
			if !s.terminate(remote.PID(), control.Grace) {
				kill()
			}
		})
	}
	status, err := remote.Wait()
	switch {
	case timer != nil && !timer.Stop():
		<-terminated // its children may still be saving
		return StatusTimedOut, nil
	case err == nil && s.closing.Load() != nil:
		return cmp.Or(s.closing.Load().Status, StatusKilled), nil
	case err == nil:
		return status, nil
	}
	s.awaitCause(err)
	return cmp.Or(s.ending().Status, StatusKilled), nil
}

// awaitCause is for a lost guest init. The wall usually says why within moments.
func (s *Sandbox) awaitCause(err error) {
	select {
	case <-s.alive.Done():
	case <-time.After(5 * time.Second):
		s.wallFailed(err)
	}
}

func (s *Sandbox) explainRefusal(err error, again bool) error {
	refusal, ok := errors.AsType[*control.Refusal](err)
	switch {
	case !ok && s.session.IsClosed():
		s.awaitCause(err)
		return s.ending()
	case ok && s.isWasm() && again:
		return errclass.Unsupported("%w", err) // it takes only one command
	case ok && s.isWasm() && (strings.Contains(refusal.Reason, "workspace.hide") || strings.Contains(refusal.Reason, "filesystem.noexec")):
		return errclass.Denied("%w", err)
	case !ok || refusal.Status != control.StatusNotExecutable:
		return err
	}
	// The walls refuse a command with EACCES, as they do a file that is not executable.
	forbidden := strings.HasSuffix(refusal.Reason, syscall.EACCES.Error())
	if s.policy.Commands.Restricted() {
		refusal.Reason += "; the policy's `commands` may not allow it, or its interpreter (see `glassroom why`)"
	}
	if forbidden && (s.policy.Commands.Restricted() || s.policy.Filesystem.NoExec) {
		return errclass.Denied("%w", err)
	}
	return err
}

// latest keeps the last value of each variable.
func latest(env []string) []string {
	var kept []string
	seen := map[string]bool{}
	for _, pair := range slices.Backward(env) {
		if name, _, _ := strings.Cut(pair, "="); !seen[name] {
			seen[name], kept = true, append(kept, pair)
		}
	}
	slices.Reverse(kept)
	return kept
}

// meter enforces limits.output, which all of a run's commands share.
type meter struct {
	sandbox *Sandbox
	out     io.Writer
}

func (m *meter) Write(p []byte) (int, error) {
	s := m.sandbox
	limit := s.policy.Limits.Output
	over := s.output.Add(int64(len(p))) - int64(limit)
	if limit == 0 || over <= 0 {
		return m.out.Write(p)
	}
	_, err := m.out.Write(p[:max(int64(len(p))-over, 0)])
	s.exceed("output", StatusKilled, fmt.Sprintf("reached the output limit of %s", limit))
	return len(p), err
}

// ask makes one request of the guest init, and waits for the answer.
func (s *Sandbox) ask(ctx context.Context, request *control.Request) error {
	stream, err := s.openRequest(ctx, request)
	if err == nil {
		stream.Close()
	}
	return err
}
