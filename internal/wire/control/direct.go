package control

import (
	"cmp"
	"io"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Pollable is an open file or connection whose descriptor never blocks.
type Pollable interface {
	syscall.Conn
	io.Closer
}

// Direct reads and writes without telling Go's scheduler. An ordinary system call wakes
// the runtime's monitor thread, which then polls, and may hand the caller's work to a
// third thread. Under gVisor that costs more than the call itself.
type Direct struct{ Pollable }

func (d Direct) Read(p []byte) (int, error) {
	n, err := d.transfer(syscall.RawConn.Read, unix.SYS_READ, p)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (d Direct) Write(p []byte) (sent int, err error) {
	for n := 0; sent < len(p) && err == nil; sent += n {
		n, err = d.transfer(syscall.RawConn.Write, unix.SYS_WRITE, p[sent:])
	}
	return sent, err
}

func (d Direct) transfer(whenReady func(syscall.RawConn, func(fd uintptr) bool) error, call uintptr, p []byte) (int, error) {
	raw, err := d.SyscallConn()
	if err != nil {
		return 0, err
	}
	n, errno := uintptr(0), unix.EINTR
	for err == nil && errno == unix.EINTR {
		err = whenReady(raw, func(fd uintptr) bool {
			n, _, errno = unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
			return errno != unix.EAGAIN
		})
	}
	if err != nil || errno != 0 {
		return 0, cmp.Or[error](err, errno)
	}
	return int(n), nil
}

// DirectConn is a connection that reads and writes as Direct does.
type DirectConn struct{ *net.UnixConn }

func (c DirectConn) Read(p []byte) (int, error)  { return Direct{c}.Read(p) }
func (c DirectConn) Write(p []byte) (int, error) { return Direct{c}.Write(p) }
