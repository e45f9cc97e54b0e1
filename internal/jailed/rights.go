package jailed

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// Keep gives up, on every thread and for good, all capabilities but these.
// Programs started from the calling thread can never regain any.
func (j *Jail) Keep(capabilities ...uint) error {
	if fault.Off("privileges") {
		return nil
	}
	if err := narrow(0, maskOf(capabilities)); err != nil {
		return err
	}
	return j.NoNewPrivileges()
}

// KeepForChildren is Keep for the root of a nested jail, whose programs get these
// capabilities too, for as long as they run as root.
func (j *Jail) KeepForChildren(capabilities ...uint) error {
	return narrow(maskOf(capabilities), maskOf(capabilities))
}

// BecomeUser makes the root of a nested jail its ordinary user, with no capabilities.
func (j *Jail) BecomeUser() error {
	if fault.Off("privileges") {
		return nil
	}
	if err := j.Keep(unix.CAP_SETUID, unix.CAP_SETGID); err != nil {
		return err
	}
	if err := errors.Join(syscall.Setgid(rootfs.GID), syscall.Setuid(rootfs.UID)); err != nil {
		return fmt.Errorf("becoming the ordinary user: %w", err)
	}
	return nil
}

// NoNewPrivileges keeps every later exec from adding to a process's rights.
func (j *Jail) NoNewPrivileges() error {
	if err := OnEveryThread(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1); err != nil {
		return fmt.Errorf("setting no-new-privileges: %w", err)
	}
	return nil
}

func maskOf(capabilities []uint) (mask uint32) {
	for _, capability := range capabilities {
		mask |= 1 << capability
	}
	return mask
}

// narrow sets the calling thread's bounding set, and the capabilities of every thread.
func narrow(bounding, held uint32) error {
	for capability := uintptr(0); ; capability++ {
		if bounding>>capability&1 != 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the last one that this kernel knows
		} else if err != nil {
			return fmt.Errorf("narrowing the capability bounding set: %w", err)
		}
	}
	// Emptying the inheritable set empties the ambient one.
	capHeader.Version = unix.LINUX_CAPABILITY_VERSION_3
	capData[0] = unix.CapUserData{Effective: held, Permitted: held}
	if err := OnEveryThread(unix.SYS_CAPSET, addressOf(&capHeader), addressOf(&capData)); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return nil
}

// Every thread reads these by address, so they cannot live on a stack, which may move.
var (
	capHeader unix.CapUserHeader
	capData   [2]unix.CapUserData
)

func addressOf[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

// Lower brings a resource limit of this process down, for good.
func Lower(resource int, to int64) error {
	var limit unix.Rlimit
	err := unix.Prlimit(0, resource, nil, &limit)
	if err == nil {
		most := min(uint64(to), limit.Max)
		err = unix.Prlimit(0, resource, &unix.Rlimit{Cur: most, Max: most}, nil)
	}
	if err != nil {
		return fmt.Errorf("lowering resource limit %d: %w", resource, err)
	}
	return nil
}

// InstallFilter puts every thread under a seccomp filter.
func InstallFilter(program []unix.SockFilter) error {
	if fault.Off("seccomp") {
		return nil
	}
	_, err := InstallFilterWith(program, 0)
	return err
}

// InstallFilterWith takes more of seccomp's flags, and returns the descriptor that they may ask for.
func InstallFilterWith(program []unix.SockFilter, flags uintptr) (int, error) {
	flags |= unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	whole := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&whole)))
	if errno != 0 {
		return -1, fmt.Errorf("installing the system-call filter: %w", errno)
	}
	return int(fd), nil
}
