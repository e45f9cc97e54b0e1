package filewire

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// Send passes descriptors on a socket. It never waits for the other side.
func Send(socket int, fds ...int) error {
	return unix.Sendmsg(socket, []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

// Receive waits for a byte, by the calls that the jails' filters allow, and returns the
// descriptors that came with it: the first so many, if this process has no room for all.
func Receive(socket, most int) (word byte, fds []int, err error) {
	data, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4*most))
	for {
		n, length, _, _, err := unix.Recvmsg(socket, data, rights, unix.MSG_DONTWAIT|unix.MSG_TRUNC)
		switch {
		case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
			_, _ = unix.Ppoll([]unix.PollFd{{Fd: int32(socket), Events: unix.POLLIN}}, nil, nil) // a fault shows again above
			continue
		case err != nil:
			return 0, nil, err
		case n == 0:
			return 0, nil, io.EOF
		}
		if messages, _ := unix.ParseSocketControlMessage(rights[:length]); len(messages) > 0 {
			fds, err = unix.ParseUnixRights(&messages[0])
		}
		return data[0], fds, err
	}
}
