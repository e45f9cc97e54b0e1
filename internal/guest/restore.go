package guest

import (
	"os"

	"golang.org/x/sys/unix"
)

// A sandbox that can be saved has two sockets, of which one leads nowhere. A
// restore cuts the one that was in use, and connects the other to the new run.
const (
	// SpareFD is the second socket.
	SpareFD = 4
	// SpareVariable is set if there is one.
	SpareVariable = "GLASSROOM_SPARE_SOCKET"
)

// sockets returns the descriptors on which a supervisor may call, fd first.
func sockets(fd int) []int {
	if len(os.Args) == 1 && os.Args[0] == Role && os.Getenv(SpareVariable) != "" {
		return []int{fd, SpareFD}
	}
	return []int{fd}
}

func isConnected(fd int) bool {
	state := []unix.PollFd{{Fd: int32(fd)}}
	_, err := unix.Poll(state, 0)
	for err == unix.EINTR {
		_, err = unix.Poll(state, 0)
	}
	return err == nil && state[0].Revents == 0
}
