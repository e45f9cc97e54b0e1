package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/session"
)

// A run that can outlive its terminal has its supervisor in a second process: `glassroom run` again, with the same
// arguments and streams. That stays in the job until the sandbox has started, so that it can report errors, ask for a
// password and be interrupted. It then leaves the terminal, and sends the run's id over a socket.

// sessionVariable tells that process its descriptor of the socket.
const sessionVariable = "GLASSROOM_SESSION_FD"

// runIDLength is that of the message.
const runIDLength = 6

// startSession starts the supervisor's process and, unless detach is set, attaches to it.
func startSession(cmd *cobra.Command, streams *stdio, detach bool) error {
	supervisor, conn, err := startSupervisor()
	if err != nil {
		return fmt.Errorf("start the run's supervisor: %w", err)
	}
	id, started := make([]byte, runIDLength), make(chan error, 1)
	go func() {
		_, err := io.ReadFull(conn, id)
		started <- err
	}()
	for waiting := true; waiting; {
		select {
		case err = <-started:
			waiting = false
		case sig := <-streams.signals:
			if sig == unix.SIGTSTP {
				continue // the start is not suspended
			}
			_ = supervisor.Process.Signal(sig) // it may have ended
		}
	}
	if err != nil {
		_ = supervisor.Wait() // it has said why
		if status := supervisor.ProcessState.ExitCode(); status >= 0 {
			return exitStatus(status)
		}
		return fmt.Errorf("the run's supervisor ended with %v", supervisor.ProcessState)
	}
	if detach {
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s\n", id)
		return err
	}
	run, err := openRun(string(id))
	if err == nil {
		_, err = attach(conn, run, streams, true)
	}
	return err
}

func startSupervisor() (*exec.Cmd, net.Conn, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	defer unix.Close(ends[1])
	conn, err := connOf(ends[0])
	if err != nil {
		return nil, nil, err
	}
	// It keeps its number, as do the caller's own descriptors, which `-p <(…)` names.
	if _, err := unix.FcntlInt(uintptr(ends[1]), unix.F_SETFD, 0); err != nil {
		return nil, nil, err
	}
	supervisor := &exec.Cmd{
		Path: "/proc/self/exe", Args: os.Args, Env: append(os.Environ(), sessionVariable+"="+strconv.Itoa(ends[1])),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}
	return supervisor, conn, supervisor.Start()
}

func connOf(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "session")
	defer file.Close()
	return net.FileConn(file)
}

// sessionSocket returns the socket if this is the supervisor's process, and otherwise nil.
func sessionSocket() (net.Conn, error) {
	fd, err := strconv.Atoi(os.Getenv(sessionVariable))
	if err != nil {
		return nil, nil //nolint:nilerr // it is not set
	}
	// It was started by a link, whose name ps would show.
	_ = os.WriteFile("/proc/self/comm", []byte("glassroom"), 0)
	if err := os.Unsetenv(sessionVariable); err != nil {
		return nil, err
	}
	return connOf(fd)
}

// hosted is the supervisor's process, from the sandbox's start to its last line.
type hosted struct {
	*session.Session
	parent net.Conn
	detach bool
	// started says that this process has left the caller's streams. Its own lines go to own from then on.
	started atomic.Bool
	own     io.Writer
}

// host puts a session between a command and the caller's streams.
func (o *runOptions) host(parent net.Conn, streams *stdio) (*hosted, error) {
	command, h := &streams.command, &hosted{parent: parent, detach: o.detach}
	use := glassroom.Terminal{Rows: 24, Columns: 80, Stdin: true, Stdout: true, Stderr: true}
	hasTerminal := !o.detach || o.terminal || isTerminal(os.Stdin)
	if !o.detach {
		use = *cmp.Or(command.Terminal, &use)
	} else if columns, rows, err := term.GetSize(unix.Stdin); err == nil && columns > 0 {
		use.Rows, use.Columns = rows, columns
	}
	h.Session = session.New(hasTerminal, use.Rows, use.Columns, !o.detach)
	h.own = h.Own(hasTerminal && use.Stderr)
	command.Stdout, command.Stderr = h.Output(false, hasTerminal), h.Output(true, hasTerminal && use.Stderr)
	command.MergeOutput = command.MergeOutput && !o.detach
	streams.screen, streams.hosted = nil, true
	if hasTerminal {
		command.Stdin, command.Terminal = h.Session, &use
		return h, nil
	}
	if command.Terminal = nil; command.Stdin != nil {
		fd, err := unix.FcntlInt(uintptr(unix.Stdin), unix.F_DUPFD_CLOEXEC, 0)
		command.Stdin = os.NewFile(uintptr(fd), "stdin")
		return h, err
	}
	return h, nil
}

// Write is for Glassroom's own lines.
func (h *hosted) Write(p []byte) (int, error) {
	if h.started.Load() {
		return h.own.Write(p)
	}
	return os.Stderr.Write(p)
}

// begin leaves the caller's terminal and streams, and tells the parent.
func (h *hosted) begin(sandbox *glassroom.Sandbox) error {
	run, err := openRun(sandbox.ID())
	if err == nil {
		err = h.Serve(run, sandbox.Main(), sandbox.Kill)
	}
	null, nullErr := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err = cmp.Or(err, nullErr); err != nil {
		return err
	}
	defer null.Close()
	h.started.Store(true)
	_, err = syscall.Setsid()
	for fd := range 3 {
		err = errors.Join(err, unix.Dup3(int(null.Fd()), fd, 0))
	}
	_, sendErr := io.WriteString(h.parent, run.ID)
	if !h.detach {
		go h.Attach(h.parent, true)
	}
	return errors.Join(err, sendErr)
}

// end says err, and gives the session the status that this process would exit with.
func (h *hosted) end(err error, mayKeep bool) error {
	if !h.started.Load() {
		return err
	}
	status, isStatus := errors.AsType[exitStatus](err)
	if err != nil && !isStatus {
		status = statusRefused
		fmt.Fprintln(h, "glassroom:", plain.Text(err.Error()))
	}
	return cmp.Or(h.End(int(status), mayKeep), error(status))
}

// noticeDetached tells of the project's runs that go on unseen.
func noticeDetached(id string, notice func(string)) {
	run, err := openRun(id)
	if err != nil {
		return
	}
	for _, beside := range run.Info().Beside {
		if other, err := run.Store().Get(beside); err == nil && session.IsDetached(other) {
			notice(fmt.Sprintf("run %s is still running here, detached; `glassroom attach %[1]s` returns to it", other.ID))
		}
	}
}
