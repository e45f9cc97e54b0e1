package daemon

import (
	"encoding/binary"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// door takes the host's connections from the guest init. With no listening
// socket, no process inside can reach the daemon.
type door struct {
	socket *net.UnixConn
	ports  map[int]arrivals
}

func openDoor(fd int) (*door, error) {
	// A copy, so that the descriptor stays good for reporting a failure.
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	conn, err := connOf(copied)
	if err != nil {
		return nil, err
	}
	return &door{socket: conn.(*net.UnixConn), ports: map[int]arrivals{}}, nil
}

func connOf(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "connection")
	defer file.Close()
	return net.FileConn(file)
}

// listen must come before admit.
func (d *door) listen(port int) net.Listener {
	d.ports[port] = make(arrivals)
	return d.ports[port]
}

// admit says that the daemon is ready, then passes each connection to its
// port's listener until the guest init is gone.
func (d *door) admit() error {
	if _, err := d.socket.Write([]byte{0}); err != nil {
		return err
	}
	port, rights := make([]byte, 2), make([]byte, unix.CmsgSpace(4))
	for {
		_, n, _, _, err := d.socket.ReadMsgUnix(port, rights)
		if err != nil {
			return err
		}
		messages, _ := unix.ParseSocketControlMessage(rights[:n])
		if len(messages) == 0 {
			continue // out of descriptors; the host sees its connection close
		}
		fds, _ := unix.ParseUnixRights(&messages[0])
		for _, fd := range fds {
			if conn, err := connOf(fd); err == nil {
				d.ports[int(binary.BigEndian.Uint16(port))] <- conn
			}
		}
	}
}

// arrivals is a listener that lasts as long as the daemon.
type arrivals chan net.Conn

func (a arrivals) Accept() (net.Conn, error) { return <-a, nil }
func (arrivals) Close() error                { return nil }
func (arrivals) Addr() net.Addr              { return &net.UnixAddr{Net: "unix"} }
