// Package container builds a container in its jail, gives up its rights, and becomes
// its guest init. It runs in the jail, before any workload does.
package container

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// Main is the program of a container's jail, on the host or in a machine, and of the empty jail that `doctor` tries.
func Main() {
	switch helper.Program(os.Args[0]) {
	case helper.Nested:
		jailed.Run(insideMachine)
	case helper.Probe:
		jailed.Run(probe)
	default:
		jailed.Run(inside)
	}
}

func probe(jail *jailed.Jail) error {
	root, err := fsmount.Tmpfs(1<<20, "0755", 0)
	if err != nil {
		return err
	}
	return errors.Join(fsmount.Pivot(root), jail.Send(0))
}

// inside builds the container around itself and becomes its guest init.
func inside(jail *jailed.Jail) error {
	// The link needs no settings, so it is made while the host works them out.
	packets, err := makeLink()
	if err != nil {
		return err
	}
	guest.Prepare() // likewise
	s, err := jailed.Receive[setup.Container](jail)
	if err != nil {
		return err
	}
	if err := buildRoot(jail, s); err != nil {
		return err
	}
	if err := jail.SendOverlays(s.Shares); err != nil {
		return err
	}
	program, err := jailed.Receive[[]unix.SockFilter](jail)
	if err != nil {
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
	if err := jail.Keep(); err != nil {
		return err
	}
	if err := restrictPaths(pathRights(s)); err != nil {
		return err
	}
	// From here on every open waits for the supervisor, so this comes last.
	listener, err := installFilter(*program)
	if err != nil {
		return err
	}
	if err := jail.Send(0, packets, listener, diagnostics); err != nil {
		return err
	}
	// Whoever has the listener answers for the filter, and whoever has the
	// link reads all traffic: neither may stay inside.
	for _, fd := range []int{packets, listener, diagnostics} {
		if fd != 0 {
			unix.Close(fd)
		}
	}
	jail.Close()
	guest.Main(jail.FD(s.Control))
	return nil
}

func setLimits(processes int, fileSize int64) error {
	return errors.Join(
		// The kernel counts this one for each user namespace.
		jailed.Lower(unix.RLIMIT_NPROC, int64(processes+guest.Threads)),
		// A host folder has no quota, but no one file can outgrow it.
		jailed.Lower(unix.RLIMIT_FSIZE, fileSize),
		// A core file would land among the workspace's changes.
		jailed.Lower(unix.RLIMIT_CORE, 0),
	)
}

// installFilter returns the filter's listener.
func installFilter(program []unix.SockFilter) (int, error) {
	// Once the supervisor has received a call, only a fatal signal interrupts it.
	listener, err := jailed.InstallFilterWith(program, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if err != nil {
		return -1, errclass.Unsupported("%w; use `isolation: gvisor`", err)
	}
	return listener, nil
}
