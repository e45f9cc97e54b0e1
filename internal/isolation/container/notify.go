package container

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// call is the kernel's struct seccomp_notif: a system call that awaits an answer.
type call struct {
	id     uint64
	thread uint32 // on the host
	_      uint32
	number int32
	_      uint32
	_      uint64
	args   [6]uint64
}

// answer is the kernel's struct seccomp_notif_resp.
type answer struct {
	id    uint64
	_     int64 // what the call returns; zero
	errno int32
	flags uint32
}

// listener is the supervisor's end of a seccomp filter.
type listener int

func ioctl[T any](l listener, request uintptr, argument *T) unix.Errno {
	for {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), request, uintptr(unsafe.Pointer(argument))); errno != unix.EINTR {
			return errno
		}
	}
}

// wakeInPlace has caller and supervisor take turns on one processor, which is
// several times quicker. Kernels before 6.6 refuse it, and are only slower.
func (l listener) wakeInPlace() {
	_ = unix.IoctlSetInt(int(l), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
}

// next waits for a call. It returns nil once no process uses the filter.
func (l listener) next() (*call, error) {
	for {
		ready := []unix.PollFd{{Fd: int32(l), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); err == unix.EINTR {
			continue
		} else if err != nil {
			return nil, err
		}
		if ready[0].Revents&unix.POLLHUP != 0 {
			return nil, nil
		}
		if ready[0].Revents&unix.POLLIN == 0 {
			continue
		}
		c := new(call)
		switch errno := ioctl(l, unix.SECCOMP_IOCTL_NOTIF_RECV, c); errno {
		case 0:
			return c, nil
		case unix.ENOENT: // its caller was interrupted
		default:
			return nil, errno
		}
	}
}

// pending reports whether the caller still waits, so that its id means it and no other.
func (l listener) pending(c *call) bool {
	return ioctl(l, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id) == 0
}

// proceed lets the kernel make the call. An answer fails only if its caller has died.
func (l listener) proceed(c *call) {
	_ = ioctl(l, unix.SECCOMP_IOCTL_NOTIF_SEND, &answer{id: c.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

// finish ends the call with errno, or with success if that is zero.
func (l listener) finish(c *call, errno unix.Errno) {
	_ = ioctl(l, unix.SECCOMP_IOCTL_NOTIF_SEND, &answer{id: c.id, errno: -int32(errno)})
}

// addFD is the kernel's struct seccomp_notif_addfd.
type addFD struct {
	id           uint64
	flags, fd, _ uint32
	newFlags     uint32
}

// openInstead ends an open with a descriptor of a file in memory, and reports whether it could.
func (l listener) openInstead(c *call, content []byte, flags uint64) bool {
	fd, err := unix.MemfdCreate("settings", unix.MFD_CLOEXEC)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if n, err := unix.Pwrite(fd, content, 0); err != nil || n < len(content) {
		return false
	}
	g := &addFD{id: c.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, fd: uint32(fd), newFlags: uint32(flags & unix.O_CLOEXEC)}
	return ioctl(l, unix.SECCOMP_IOCTL_NOTIF_ADDFD, g) == 0
}
