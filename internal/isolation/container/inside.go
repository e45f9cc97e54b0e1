package container

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

func init() { jail.Play(role, inside) }

// inside builds the container around itself and becomes its guest init.
func inside(cell *jail.Cell) error {
	// The link needs no settings, so it is made while the host works them out.
	packets, err := makeLink()
	if err != nil {
		return err
	}
	s, err := jail.Receive[settings](cell)
	if err != nil {
		return err
	}
	if err := buildRoot(cell, s); err != nil {
		return err
	}
	if err := cell.SendOverlays(s.Shares); err != nil {
		return err
	}
	// A netlink socket answers for the namespace that made it. Without the
	// kernel's support for it, no socket in a host folder can be reached.
	diagnostics, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		diagnostics = 0 // /dev/null, which fails every question
	}
	if err := setLimits(s.Limits.Processes, max(s.Limits.Disk, s.Limits.Scratch)); err != nil {
		return err
	}
	// Landlock and seccomp both need no-new-privileges, which Keep sets.
	if err := cell.Keep(); err != nil {
		return err
	}
	if err := restrictPaths(pathRights(s)); err != nil {
		return err
	}
	// From here on every open waits for the supervisor, so this comes last.
	listener, err := installFilter(s.Filter)
	if err != nil {
		return err
	}
	if err := cell.Tell(0, packets, listener, diagnostics); err != nil {
		return err
	}
	// Whoever holds the listener answers for the filter, and whoever holds the
	// link reads all traffic: neither may stay inside.
	for _, fd := range []int{packets, listener, diagnostics} {
		if fd != 0 {
			unix.Close(fd)
		}
	}
	cell.Close()
	guest.Main(cell.FD(s.Control))
	return nil
}

func setLimits(processes int, fileSize int64) error {
	return errors.Join(
		// The kernel counts this one for each user namespace.
		jail.Lower(unix.RLIMIT_NPROC, int64(processes+guest.Threads)),
		// A host folder has no quota, but no one file can outgrow it.
		jail.Lower(unix.RLIMIT_FSIZE, fileSize),
		// A core file would land among the workspace's changes.
		jail.Lower(unix.RLIMIT_CORE, 0),
	)
}

// sharesHostFolder reports whether the workload can write straight into a folder
// that the host uses too.
func sharesHostFolder(shares []wall.Share) bool {
	for _, share := range shares {
		if share.Mode == wall.WriteThrough && !share.Private {
			return true
		}
	}
	return false
}
