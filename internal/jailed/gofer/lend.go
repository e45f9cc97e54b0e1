package gofer

import (
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"
	fsgofer "gvisor.dev/gvisor/runsc/gofer/fs"

	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

func lend(jail *jailed.Jail, l setup.Loan) error {
	defer unix.Close(jail.FD(l.To))
	var fds []int
	for _, path := range l.Paths {
		mount, err := jail.Open(setup.Source{Path: path}, fsmount.ReadOnly)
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
	return unix.Sendmsg(jail.FD(l.To), []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
}
