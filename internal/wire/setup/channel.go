// Package setup is what the supervisor sends a jail before any workload runs: each
// helper's settings, and the channel that carries them with their descriptors. It is
// used on both sides of the wall.
package setup

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Channel carries a jail's settings and descriptors in, and descriptors and
// one-byte answers out. No workload ever has it.
type Channel struct {
	socket *os.File
}

const (
	// ChannelFD is where a jail finds its channel.
	ChannelFD = 3
	// ProgramFD is its own program, and the first descriptor that it closes. It is this high
	// to grow the descriptor table: once a process has threads, that takes over 10 ms.
	ProgramFD = 700
	// NoPrivilege opens the error of a jail that was given a user namespace but
	// no rights in it. Only the host can look into why.
	NoPrivilege = "no privilege: "
	// Unsupported opens the error of a jail that lacks something of the host.
	Unsupported = "unsupported: "
)

const (
	packetBytes = 32 << 10
	packetFDs   = 200

	packetMore = 0
	packetLast = 1
)

// NewChannel takes over one end of a SOCK_SEQPACKET pair.
func NewChannel(socket *os.File) *Channel { return &Channel{socket: socket} }

// Socket is for a helper whose system-call filter allows only plain reads and writes.
func (c *Channel) Socket() *os.File { return c.socket }

// Close closes this end.
func (c *Channel) Close() { c.socket.Close() }

// Send sends one byte, with descriptors.
func (c *Channel) Send(word byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	return c.write([]byte{word}, rights)
}

// Recv receives what Send sent. It returns io.EOF once the other end is gone.
func (c *Channel) Recv() (byte, []int, error) {
	var word [1]byte
	_, fds, err := c.read(word[:])
	return word[0], fds, err
}

func (c *Channel) write(data, rights []byte) error {
	raw, err := c.socket.SyscallConn()
	if err != nil {
		return err
	}
	waitErr := raw.Write(func(fd uintptr) bool {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Sendmsg(int(fd), data, rights, nil, unix.MSG_NOSIGNAL)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return errors.Join(waitErr, err)
}

func (c *Channel) read(data []byte) (int, []int, error) {
	raw, err := c.socket.SyscallConn()
	if err != nil {
		return 0, nil, err
	}
	var n, rightsLen, flags int
	rights := make([]byte, unix.CmsgSpace(4*packetFDs))
	waitErr := raw.Read(func(fd uintptr) bool {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			n, rightsLen, flags, _, err = unix.Recvmsg(int(fd), data, rights, unix.MSG_CMSG_CLOEXEC)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	switch {
	case waitErr != nil || err != nil:
		return 0, nil, errors.Join(waitErr, err)
	case n == 0:
		return 0, nil, io.EOF
	case flags&unix.MSG_CTRUNC != 0:
		return 0, nil, fmt.Errorf("receiving descriptors: %w", unix.EMFILE)
	}
	messages, err := unix.ParseSocketControlMessage(rights[:rightsLen])
	if err != nil || len(messages) == 0 {
		return n, nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	return n, fds, err
}

// RecvByte is Recv for a jail that may have been broken into: the kernel
// discards any descriptors that it sends.
func (c *Channel) RecvByte() (byte, error) {
	var word [1]byte
	_, err := io.ReadFull(c.socket, word[:])
	return word[0], err
}

// SocketPair returns two connected Unix sockets. The first never blocks a thread.
func SocketPair(kind int) (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("making a socket pair: %w", err)
	}
	if err := unix.SetNonblock(fds[0], true); err != nil {
		unix.Close(fds[0])
		unix.Close(fds[1])
		return nil, nil, err
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}
