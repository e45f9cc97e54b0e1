package daemon

import (
	"encoding/binary"
	"io"
	"log"
	"net"
	"net/http"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// serveConnections says that the daemon is ready, then serves the host's connections, which the
// guest init passes on, until that is gone. With no listening socket, no process inside can connect.
func serveConnections(handlers map[int]http.Handler) error {
	// A copy, so that the descriptor stays good for reporting a failure.
	copied, err := unix.FcntlInt(control.DaemonFD, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	socket, err := control.UnixConn(copied)
	if err != nil {
		return err
	}
	listeners := map[int]listener{}
	for port, handler := range handlers {
		listeners[port] = make(listener)
		server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
		go server.Serve(listeners[port]) //nolint:errcheck // its listener never fails
	}
	if _, err := socket.Write([]byte{0}); err != nil {
		return err
	}
	port, rights := make([]byte, 2), make([]byte, unix.CmsgSpace(4))
	for {
		_, n, _, _, err := socket.ReadMsgUnix(port, rights)
		if err != nil {
			return err
		}
		messages, _ := unix.ParseSocketControlMessage(rights[:n])
		if len(messages) == 0 {
			continue // out of descriptors; the host sees its connection close
		}
		fds, _ := unix.ParseUnixRights(&messages[0])
		for _, fd := range fds {
			if conn, err := control.UnixConn(fd); err == nil {
				listeners[int(binary.BigEndian.Uint16(port))] <- control.DirectConn{UnixConn: conn}
			}
		}
	}
}

// listener lasts as long as the daemon.
type listener chan net.Conn

func (l listener) Accept() (net.Conn, error) { return <-l, nil }
func (listener) Close() error                { return nil }
func (listener) Addr() net.Addr              { return &net.UnixAddr{Net: "unix"} }
