package prober

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Steps on the kernel. None changes anything outside the prober's namespaces.
const (
	Syscall      Op = "syscall"      // makes the system call ID with every argument Size
	BecomeRoot   Op = "become-root"  // sets the calling thread's user id to 0
	Capabilities Op = "capabilities" // succeeds if any of the capabilities in the mask ID is permitted
	Bounding     Op = "bounding"     // likewise for the bounding set
	MayGain      Op = "may-gain"     // succeeds unless no-new-privileges is set
	Chroot       Op = "chroot"       // changes the root to where it is
	SetHostname  Op = "set-hostname" // sets the host name to what it is
	SetMTU       Op = "set-mtu"      // sets the MTU of the loopback interface to what it is
	Socket       Op = "socket"       // makes a socket of the family ID, type SOCK_RAW and protocol Size
)

func (s *Step) onKernel() ([]byte, error) {
	switch s.Op {
	case Syscall:
		return nil, rawCall(uintptr(s.ID), uintptr(s.Size))
	case BecomeRoot:
		return nil, rawCall(unix.SYS_SETUID, 0)
	case Capabilities:
		var sets [2]unix.CapUserData
		if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
			return nil, err
		}
		return nil, anyOf(uint64(sets[1].Permitted)<<32|uint64(sets[0].Permitted), uint64(s.ID))
	case Bounding:
		var set uint64
		for capability := range uintptr(64) {
			if held, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0); held == 1 {
				set |= 1 << capability
			}
		}
		return nil, anyOf(set, uint64(s.ID))
	case MayGain:
		if set, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); set == 1 {
			return nil, errors.New("no-new-privileges is set")
		}
		return nil, nil
	case Chroot:
		return nil, unix.Chroot("/")
	case SetHostname:
		name, err := os.Hostname()
		if err != nil {
			return nil, err
		}
		return nil, unix.Sethostname([]byte(name))
	case SetMTU:
		return nil, setMTU()
	case Socket:
		fd, err := unix.Socket(int(s.ID), unix.SOCK_RAW|unix.SOCK_CLOEXEC, int(s.Size))
		if err != nil {
			return nil, err
		}
		return nil, unix.Close(fd)
	}
	return nil, errUnknown
}

func rawCall(number, argument uintptr) error {
	self := unix.Getpid()
	_, _, errno := unix.Syscall6(number, argument, argument, argument, argument, argument, argument)
	if unix.Getpid() != self {
		unix.Exit(0) // it was a fork
	}
	if errno != 0 {
		return errno
	}
	return nil
}

func anyOf(held, wanted uint64) error {
	if held&wanted == 0 {
		return fmt.Errorf("the set is %#x", held)
	}
	return nil
}

func setMTU() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err == nil {
		err = unix.IoctlIfreq(fd, unix.SIOCGIFMTU, request)
	}
	if err != nil {
		return err
	}
	return unix.IoctlIfreq(fd, unix.SIOCSIFMTU, request)
}
