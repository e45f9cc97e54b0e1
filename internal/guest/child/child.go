// Package child starts, signals and reaps commands, and relays their streams,
// for the guest init and the daemon. It runs inside the wall.
package child

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// Table is all the children of this process. Forking, signalling and reaping
// take turns, so no child is reaped before it is known, and no signal goes to
// an id that has been given to another.
type Table struct {
	score oomScore
	null  int // /dev/null, opened once as each open is recorded
	// SharesSession lets one command at a time have its terminal in this process's session. Linux does not stop a
	// process group for Ctrl-Z unless its parent is in the same session, as a shell is.
	SharesSession bool

	mu      sync.Mutex
	running map[int]*Process
}

// NewTable begins to reap every child, orphans included. It must be called
// while the process is dumpable.
func NewTable() (*Table, error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", os.DevNull, err)
	}
	t := &Table{score: openOOMScore(), null: null, running: map[int]*Process{}}
	// Unlike a blocking wait, this takes no thread for each child.
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			t.reap()
		}
	}()
	return t, nil
}

func (t *Table) reap() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED, nil)
		if pid <= 0 {
			return
		}
		switch p := t.running[pid]; {
		case p == nil:
		case !status.Stopped():
			delete(t.running, pid)
			p.exit <- status
		case p.Terminal != nil && p.Stdin == p.Terminal:
			go p.reportStop()
		}
	}
}

// Process is a started command.
type Process struct {
	*Stdio
	Started time.Time

	table *Table
	pid   int
	exit  chan unix.WaitStatus
	stops chan struct{}
}

// Start runs program in a process group and as a rule a session of its own,
// as a child of the calling thread. Its output
// waits for Relay. attr says who it runs as. An error of the exec is a bare syscall.Errno.
func (t *Table) Start(program string, cmd control.Command, attr syscall.SysProcAttr) (*Process, error) {
	stdio, err := OpenStdio(cmd, t.null)
	if err != nil {
		return nil, err
	}
	defer stdio.CloseChildEnds()
	if user := attr.Credential; user != nil {
		// Programs reopen their streams, as /dev/stderr, which only the owner may.
		for _, fd := range stdio.opened {
			_ = unix.Fchown(fd, int(user.Uid), int(user.Gid)) // the descriptor works regardless
		}
	}
	attr.Setsid, attr.Setctty = true, cmd.Stdin == control.Terminal
	if terminal := int(stdio.ChildEnds[0]); attr.Setctty && t.SharesSession && unix.IoctlSetInt(terminal, unix.TIOCSCTTY, 0) == nil {
		attr.Setsid, attr.Setctty, attr.Foreground, attr.Ctty = false, false, true, terminal
	}
	p := &Process{Stdio: stdio, Started: time.Now(), table: t, exit: make(chan unix.WaitStatus, 1), stops: make(chan struct{}, 1)}

	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.score.raise()()
	err = Exec(program, cmd, func(program string, args []string) (err error) {
		p.pid, err = syscall.ForkExec(program, args, &syscall.ProcAttr{Dir: cmd.Dir, Env: cmd.Env, Files: stdio.ChildEnds[:], Sys: &attr})
		return err
	})
	if err != nil {
		stdio.Close()
		return nil, err
	}
	t.running[p.pid] = p
	return p, nil
}

// PID is the process id inside the sandbox.
func (p *Process) PID() int { return p.pid }

// Signal signals the command, or with group its whole process group.
// Once the command has exited, it returns os.ErrProcessDone.
func (p *Process) Signal(sig syscall.Signal, group bool) error {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	switch {
	case p.table.running[p.pid] != p:
		return os.ErrProcessDone
	case group:
		return unix.Kill(-p.pid, sig)
	}
	return unix.Kill(p.pid, sig)
}

// Stopped has a token when a signal has stopped a command that reads a terminal.
func (p *Process) Stopped() <-chan struct{} { return p.stops }

// reportStop first lets out what the command wrote to leave the screen in order.
func (p *Process) reportStop() {
	const step, most = 25 * time.Millisecond, 40
	for unread, steps := 1, 0; unread > 0 && steps < most; steps++ {
		time.Sleep(step)
		unread = 0
		WithFD(p.Terminal, func(fd int) { unread, _ = unix.IoctlGetInt(fd, unix.TIOCINQ) })
	}
	select {
	case p.stops <- struct{}{}:
	default:
	}
}

// Running reports whether the command has yet to exit.
func (p *Process) Running() bool { return !errors.Is(p.Signal(0, false), os.ErrProcessDone) }

// Wait returns once the command has exited and its output is delivered. Children
// that it left behind may add to the output for the time of linger.
func (p *Process) Wait(linger time.Duration) unix.WaitStatus {
	status := <-p.exit
	p.finish(linger)
	return status
}

// ShellStatus is a status as a shell gives it: 128+N after signal N.
func ShellStatus(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// Terminate asks processes to end, stopped ones too, and kills those that remain
// after grace. target is as for kill(2), and left reports whether any remain.
func Terminate(target int, grace time.Duration, left func() bool) {
	if errors.Is(unix.Kill(target, unix.SIGTERM), unix.ESRCH) {
		return
	}
	_ = unix.Kill(target, unix.SIGCONT) // they may have ended already
	for deadline := time.Now().Add(grace); left(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			_ = unix.Kill(target, unix.SIGKILL)
			return
		}
	}
}

// TerminateGroup is Terminate for the process group of a command.
func TerminateGroup(leader int, grace time.Duration) {
	Terminate(-leader, grace, func() bool { return unix.Kill(-leader, 0) == nil })
}
