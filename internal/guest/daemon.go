package guest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// startDaemon starts this executable as the daemon, with settings on its
// standard input. It belongs to no stream, so it outlives any session.
func (f *family) startDaemon(settings []byte) error {
	ours, theirs, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return err
	}
	defer unix.Close(theirs)
	input, stdin, err := child.OpenPipe(true)
	if err != nil {
		return errors.Join(err, ours.Close())
	}
	defer input.Close()
	born := make(chan error)
	f.births <- func() {
		_, err := syscall.ForkExec("/proc/self/exe", []string{control.DaemonRole}, &syscall.ProcAttr{
			Dir: "/", Env: []string{"GOMAXPROCS=1"}, Sys: &syscall.SysProcAttr{Setsid: true},
			Files: []uintptr{uintptr(stdin), 1, 2, control.DaemonFD: uintptr(theirs)},
		})
		born <- err
	}
	err = <-born
	unix.Close(stdin)
	if err == nil {
		_, err = input.Write(settings)
		input.Close()
	}
	if err == nil {
		err = awaitDaemon(ours)
	}
	if err != nil {
		return errors.Join(err, ours.Close())
	}
	f.daemon.Store(ours)
	return nil
}

// awaitDaemon reads the daemon's one message: a zero byte, or why it cannot run.
func awaitDaemon(socket *net.UnixConn) error {
	word := make([]byte, 1024)
	n, _ := socket.Read(word)
	switch {
	case n <= 0:
		return errors.New("it ended at once")
	case word[0] != 0:
		return errors.New(string(word[:n]))
	}
	return nil
}

// dialDaemon hands the daemon one end of a new connection, and relays the other.
func (f *family) dialDaemon(call *control.Call, stream io.ReadWriteCloser) {
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		_ = call.Answer(0, err)
		return
	}
	defer ours.Close()
	if daemon := f.daemon.Load(); daemon == nil {
		err = unix.EPIPE
	} else {
		_, _, err = daemon.WriteMsgUnix(binary.BigEndian.AppendUint16(nil, uint16(call.Port)), unix.UnixRights(theirs), nil)
	}
	unix.Close(theirs)
	if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		err = &control.Refusal{Status: control.StatusNotFound, Reason: "the daemon has ended"}
	}
	if call.Answer(0, err) == nil && err == nil {
		control.Splice(stream, ours)
	}
}

func socketPair(kind int) (ours *net.UnixConn, theirs int, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, -1, fmt.Errorf("making a socket for the daemon: %w", err)
	}
	file := os.NewFile(uintptr(ends[0]), "daemon")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, -1, errors.Join(err, unix.Close(ends[1]))
	}
	return conn.(*net.UnixConn), ends[1], nil
}
