package docker

import (
	"os"

	"golang.org/x/sys/unix"
)

// AwaitClient returns when a connection waits at a listening socket, and leaves it there.
func AwaitClient(listener *os.File) error {
	raw, err := listener.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(fd uintptr) bool {
		waiting, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return waiting > 0
	})
}
