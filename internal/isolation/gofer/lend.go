package gofer

import (
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"
	fsgofer "gvisor.dev/gvisor/runsc/gofer/fs"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
)

// Loan is host files that the kernel may only read. It could reopen a plain
// descriptor of its own user's file for writing, so each comes through a
// read-only mount, which the host cannot make unless it is root.
type Loan struct {
	Paths []string
	// To is a socket on which the kernel gets one message with the descriptors.
	To jail.FD
}

func (l *Loan) send(cell *jail.Cell) error {
	if l.To == 0 {
		return nil
	}
	defer unix.Close(cell.FD(l.To))
	var fds []int
	for _, path := range l.Paths {
		mount, err := cell.Open(jail.Source{Path: path}, jail.ReadOnly)
		if err != nil {
			return err
		}
		defer unix.Close(int(mount))
		fd, err := unix.Openat(fsgofer.ProcSelfFD(), strconv.Itoa(int(mount)), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("opening %s: %w", path, err)
		}
		defer unix.Close(fd)
		fds = append(fds, fd)
	}
	return unix.Sendmsg(cell.FD(l.To), []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
}
