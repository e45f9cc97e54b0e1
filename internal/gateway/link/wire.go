package link

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
)

// maxFrame fits the largest IPv4 packet behind an Ethernet header.
const maxFrame = 1<<16 + header.EthernetMinimumSize

// wire reads and writes IPv4 packets on a link's descriptor.
type wire struct {
	file *os.File
	raw  syscall.RawConn
	// frame goes before each packet to the sandbox. It is empty for raw IP.
	frame []byte
}

// newWire takes over file. It works on a non-blocking copy, so that closing
// the wire interrupts reads and writes however file was opened.
func newWire(file *os.File, framing netplan.Framing) (*wire, error) {
	defer file.Close()
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("copy the link's descriptor: %w", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("make the link non-blocking: %w", err)
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, netplan.SocketBuffer)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, netplan.SocketBuffer)

	w := &wire{file: os.NewFile(uintptr(fd), "link")}
	if w.raw, err = w.file.SyscallConn(); err != nil {
		w.file.Close()
		return nil, fmt.Errorf("use the link's descriptor: %w", err)
	}
	if framing == netplan.Ethernet {
		w.frame = make([]byte, header.EthernetMinimumSize)
		header.Ethernet(w.frame).Encode(&header.EthernetFields{
			SrcAddr: tcpip.LinkAddress(netplan.GatewayMAC[:]),
			DstAddr: tcpip.LinkAddress(netplan.SandboxMAC[:]),
			Type:    header.IPv4ProtocolNumber,
		})
	}
	return w, nil
}

// read returns the next packet that claims to be IPv4, as a part of buf.
func (w *wire) read(buf []byte) ([]byte, error) {
	for {
		n, err := w.file.Read(buf)
		switch {
		case errors.Is(err, unix.ENETDOWN):
			// A packet socket says this once each time its interface goes down.
		case err != nil:
			return nil, err
		case len(w.frame) == 0:
			return buf[:n], nil
		case n >= len(w.frame) && header.Ethernet(buf).Type() == header.IPv4ProtocolNumber:
			return buf[len(w.frame):n], nil
		}
	}
}

// write sends one packet, given in parts. A packet that cannot be sent is
// lost, as on any network.
func (w *wire) write(parts ...[]byte) {
	if len(w.frame) > 0 {
		parts = append([][]byte{w.frame}, parts...)
	}
	_ = w.raw.Write(func(fd uintptr) bool {
		_, err := unix.SendmsgBuffers(int(fd), parts, nil, nil, unix.MSG_NOSIGNAL)
		return !errors.Is(err, unix.EAGAIN)
	})
}

// close leaves the last closing of a packet socket to the kernel, so that a process which is
// exiting need not wait for it. The socket goes, with a Unix socket, into that socket's own
// queue, where the kernel's collector of such rings finds both.
func (w *wire) close() {
	defer w.file.Close()
	if len(w.frame) == 0 {
		return
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	_ = w.raw.Control(func(fd uintptr) {
		_ = unix.Sendmsg(ends[0], []byte{0}, unix.UnixRights(int(fd), ends[1]), nil, unix.MSG_DONTWAIT) // failing, it only costs the wait
	})
	w.file.Close()
	unix.Close(ends[1])
	unix.Close(ends[0]) // which calls the collector
}
