package guest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// startDaemon starts this executable as the daemon, with settings on its
// standard input. It belongs to no stream, so it outlives any session.
func (g *guest) startDaemon(settings []byte) error {
	ours, theirs, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return err
	}
	g.daemon.Store(ours) // if the daemon does not start, the sandbox ends
	input, stdin, err := child.OpenPipe(true)
	if err == nil {
		err = g.onMainThread(func() error {
			_, err := syscall.ForkExec("/proc/self/exe", []string{control.DaemonRole}, &syscall.ProcAttr{
				Dir: "/", Env: []string{"GOMAXPROCS=1"}, Sys: &syscall.SysProcAttr{Setsid: true},
				Files: []uintptr{uintptr(stdin), 1, 2, control.DaemonFD: uintptr(theirs)},
			})
			return err
		})
	}
	unix.Close(stdin)
	unix.Close(theirs) // so that the read below ends if the daemon does
	if err != nil {
		return err
	}
	_, _ = input.Write(settings) // a daemon that has not read them says why
	input.Close()

	// The daemon's one message is a zero byte, or why it cannot run.
	message := make([]byte, 1024)
	switch n, _ := ours.Read(message); {
	case n <= 0:
		return errors.New("it ended at once")
	case message[0] != 0:
		return errors.New(string(message[:n]))
	}
	return nil
}

// dialDaemon hands the daemon one end of a new connection, and relays the other.
func (g *guest) dialDaemon(call *control.Call, stream io.ReadWriteCloser) {
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		_ = call.Answer(0, err)
		return
	}
	defer ours.Close()
	if daemon := g.daemon.Load(); daemon == nil {
		err = unix.EPIPE
	} else {
		_, _, err = daemon.WriteMsgUnix(binary.BigEndian.AppendUint16(nil, uint16(call.Port)), unix.UnixRights(theirs), nil)
	}
	unix.Close(theirs)
	if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		err = &control.Refusal{Status: control.StatusNotFound, Reason: "the daemon has ended"}
	}
	if call.Answer(0, err) == nil && err == nil {
		control.Splice(stream, control.DirectConn{UnixConn: ours})
	}
}

func socketPair(kind int) (ours *net.UnixConn, theirs int, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, -1, fmt.Errorf("making a socket for the daemon: %w", err)
	}
	ours, err = control.UnixConn(ends[0])
	if err != nil {
		return nil, -1, errors.Join(err, unix.Close(ends[1]))
	}
	return ours, ends[1], nil
}
