// Package guest is process 1 of every sandbox. It starts commands, relays
// their streams and ports, and reaps orphans. It runs inside the wall with no
// more rights than the workload, and nothing outside trusts it.
package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

const (
	// Role is the argv[0] under which the binary is a guest init and nothing else.
	Role = control.GuestRole
	// ControlFD is where that role finds its socket.
	ControlFD = 3
	// Threads is how many threads the guest init keeps. They count towards a
	// process limit, so they are made before the workload can use it up.
	Threads = 10
)

type guest struct {
	children *child.Table
	mainJobs chan func()                  // run by the main thread
	daemon   atomic.Pointer[net.UnixConn] // where the daemon, if any, takes connections
	engine   *engine                      // nil without Docker
}

// onMainThread is for starting a child, which must inherit the restrictions that only that thread has.
func (g *guest) onMainThread(job func() error) error {
	done := make(chan error, 1)
	g.mainJobs <- func() { done <- job() }
	return <-done
}

// Prepare starts the guest init's threads. A jail that will become one calls it while it waits for its settings.
var Prepare = sync.OnceFunc(func() {
	runtime.GOMAXPROCS(1)
	signal.Notify(make(chan os.Signal, 1), unix.SIGCHLD) // the first call takes two threads
	if os.Args[0] != Role {                              // gVisor's kernel keeps room for them
		child.ReserveThreads(Threads)
	}
})

// Main serves the supervisor on a socket until that closes, then exits. It
// must be called on the main thread, from which it starts every command.
func Main(fd int) {
	if err := serve(fd); err != nil {
		fmt.Fprintln(os.Stderr, "guest init:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(fd int) error {
	// A shutdown signals every process in sight.
	if os.Getpid() != 1 {
		return errors.New("it runs only as process 1 of a sandbox")
	}
	Prepare()
	children, err := child.NewTable()
	if err != nil {
		return err
	}
	children.SharesSession = os.Args[0] != Role // gVisor stops any process group
	// The workload has the same user id. This keeps it from tracing us, and from
	// taking our socket through /proc.
	if !fault.Off("guest-init") {
		if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
			return err
		}
	}
	sockets := sockets(fd)
	for _, fd := range sockets {
		unix.CloseOnExec(fd)
		if err := unix.SetNonblock(fd, true); err != nil {
			return err
		}
	}
	unix.Umask(0o022)
	// These would end a Go program.
	child.IgnoreSignals(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT,
		unix.SIGILL, unix.SIGTRAP, unix.SIGSTKFLT, unix.SIGSYS, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGPIPE)

	g := &guest{children: children, mainJobs: make(chan func())}
	if err := g.offerDocker(); err != nil {
		return err
	}
	if len(sockets) == 1 {
		return g.serveSession(fd)
	}
	for turn := 0; isConnected(sockets[turn]); turn = 1 - turn {
		// The session closes its descriptor, and a later restore needs it again.
		fd, err := unix.FcntlInt(uintptr(sockets[turn]), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			err = g.serveSession(fd)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// serveSession serves one supervisor until it is gone.
func (g *guest) serveSession(fd int) error {
	session, err := control.Guest(control.Direct{Pollable: os.NewFile(uintptr(fd), "control")})
	if err != nil {
		return err
	}
	go func() {
		for {
			stream, err := session.AcceptStream()
			if err != nil {
				return
			}
			go g.answer(stream, session)
		}
	}()
	for {
		select {
		case job := <-g.mainJobs:
			job()
		case <-session.CloseChan():
			return nil
		}
	}
}

func (g *guest) answer(stream io.ReadWriteCloser, session *yamux.Session) {
	defer stream.Close()
	call, err := control.Receive(stream)
	if err != nil {
		return
	}
	// A lost answer means a lost supervisor, and with that the guest init exits.
	switch call.Op {
	case control.OpStart:
		call.Serve(g.start)
	case control.OpDial:
		conn, err := dialInside(call.Port, call.Remote)
		if call.Answer(0, err) == nil && err == nil {
			control.Splice(stream, conn.(*net.TCPConn))
		}
	case control.OpDialDisplay:
		conn, err := dialDisplay()
		if call.Answer(0, err) == nil && err == nil {
			control.Splice(stream, conn)
		}
	case control.OpDaemon:
		_ = call.Answer(0, g.startDaemon(call.Settings))
	case control.OpDialDaemon:
		g.dialDaemon(call, stream)
	case control.OpForward:
		_ = call.Answer(0, forward(session, call.Port))
	case control.OpWriteFiles:
		_ = call.Answer(0, g.onMainThread(func() error { return writeFiles(call.Files) }))
	case control.OpRestEngine:
		g.engine.rest(call, stream)
	case control.OpGreet:
		_ = call.Answer(0, nil)
	case control.OpTerminate:
		g.terminate(call.Group, call.Grace)
		_ = call.Answer(0, nil)
	case control.OpShutdown:
		_ = syscall.Kill(-1, syscall.SIGKILL) // fails only if nobody is left
		_ = call.Answer(0, nil)
	default:
		_ = call.Answer(0, fmt.Errorf("the guest init has no operation %d", call.Op))
	}
}
