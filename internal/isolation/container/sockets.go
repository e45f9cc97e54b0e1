package container

import (
	"bytes"
	"encoding/binary"
	"errors"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// socketBroker makes every connect on the workload's behalf. No mount option
// keeps a process from a host's Unix socket in a shared folder, and checking the
// address and then letting the call go on would leave time to change it.
type socketBroker struct {
	watcher *watcher
	owner   *jail.Identity

	asking      sync.Mutex // guards diagnostics
	diagnostics int

	mu      sync.Mutex
	waiting map[int]bool // our copies of the sockets being connected
}

const (
	maxConnects   = 256
	maxAddressLen = 128
)

func newSocketBroker(w *watcher, owner *jail.Identity, diagnostics int) *socketBroker {
	return &socketBroker{watcher: w, owner: owner, diagnostics: diagnostics, waiting: map[int]bool{}}
}

func (b *socketBroker) connect(c *call, who identity) {
	t, l := thread(c.thread), b.watcher.listener
	size := int32(c.args[2])
	if size < 2 || size > maxAddressLen {
		l.finish(c, unix.EINVAL)
		return
	}
	address := make([]byte, size)
	if !t.read(c.args[1], address) {
		l.finish(c, unix.EFAULT)
		return
	}
	socket, err := b.borrow(c)
	if err != nil {
		l.finish(c, errnoOf(err))
		return
	}
	// It may block, and the server that it waits for needs the watcher.
	b.watcher.busy.Go(func() {
		defer b.giveBack(socket)
		if binary.NativeEndian.Uint16(address) != unix.AF_UNIX {
			l.finish(c, rawConnect(socket, address))
			return
		}
		l.finish(c, b.connectUnix(t, who, socket, address))
	})
}

// borrow copies the caller's socket.
func (b *socketBroker) borrow(c *call) (int, error) {
	process, _ := thread(c.thread).ids()
	handle, err := unix.PidfdOpen(process, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(handle)
	if !b.watcher.listener.pending(c) {
		return -1, unix.ESRCH
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) >= maxConnects {
		return -1, unix.EAGAIN
	}
	socket, err := unix.PidfdGetfd(handle, int(int32(c.args[0])), 0)
	if err == nil {
		b.waiting[socket] = true
	}
	return socket, err
}

func (b *socketBroker) giveBack(socket int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.waiting, socket)
	unix.Close(socket)
}

// interrupt ends the connects that a dead sandbox will never answer.
func (b *socketBroker) interrupt() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for socket := range b.waiting {
		_ = unix.Shutdown(socket, unix.SHUT_RDWR) // fails if it needed no interrupting
	}
}

func (b *socketBroker) connectUnix(t thread, who identity, socket int, address []byte) unix.Errno {
	// An abstract name belongs to the socket's own network namespace.
	if name, _, _ := bytes.Cut(address[2:], []byte{0}); len(name) > 0 {
		file := t.own(t.absolute(unix.AT_FDCWD, string(name)))
		target, err := b.watcher.open(file)
		if err != nil {
			if docker.IsUsualSocket(file) {
				b.watcher.report(who, wall.Observation{Action: wall.Connect, Path: file, Known: true, Errno: errnoOf(err)})
			}
			return errnoOf(err)
		}
		defer unix.Close(target)
		if !b.isSandboxSocket(target) && !fault.Off("host-sockets") {
			b.watcher.report(who, wall.Observation{Action: wall.Connect, Path: file, Refused: true, Known: true, Errno: unix.ECONNREFUSED})
			return unix.ECONNREFUSED
		}
		// Through the descriptor, so that it is the very file that was judged.
		address = append(append(address[:2:2], rawfs.ProcPath(target)...), 0)
	}
	if b.owner.Spare {
		// Servers ask who is calling. This thread ends with its goroutine.
		runtime.LockOSThread()
		const unchanged = ^uintptr(0)
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(b.owner.GID), unchanged); errno != 0 {
			return errno
		}
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(b.owner.UID), unchanged); errno != 0 {
			return errno
		}
	}
	return rawConnect(socket, address)
}

func rawConnect(socket int, address []byte) unix.Errno {
	for {
		_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(&address[0])), uintptr(len(address)))
		if errno != unix.EINTR {
			return errno
		}
	}
}

func errnoOf(err error) unix.Errno {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return unix.EINVAL
}

// isSandboxSocket reports whether no process of the host can be behind a file.
func (b *socketBroker) isSandboxSocket(file int) bool {
	var stat, folder unix.Statx_t
	if unix.Statx(file, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &stat) != nil {
		return false
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return true // the kernel will refuse it
	}
	for _, own := range b.watcher.ownMounts {
		if target, err := b.watcher.open(own); err == nil {
			err = unix.Statx(target, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &folder)
			unix.Close(target)
			if err == nil && folder.Mnt_id == stat.Mnt_id {
				return true
			}
		}
	}
	return b.boundInside(uint32(stat.Ino), stat.Dev_major<<20|stat.Dev_minor)
}

// Of the kernel's unix_diag interface.
const (
	diagShowFile    = 2
	diagAttrFile    = 1
	diagRequestSize = 24
	diagReplySize   = 16
)

// boundInside asks the kernel whether a socket of the sandbox's network
// namespace is bound to a file.
func (b *socketBroker) boundInside(inode, device uint32) bool {
	b.asking.Lock()
	defer b.asking.Unlock()
	order := binary.NativeEndian
	request := make([]byte, unix.SizeofNlMsghdr+diagRequestSize)
	order.PutUint32(request, uint32(len(request)))
	order.PutUint16(request[4:], unix.SOCK_DIAG_BY_FAMILY)
	order.PutUint16(request[6:], unix.NLM_F_REQUEST|unix.NLM_F_DUMP)
	body := request[unix.SizeofNlMsghdr:]
	body[0] = unix.AF_UNIX
	order.PutUint32(body[4:], ^uint32(0)) // in any state
	order.PutUint32(body[12:], diagShowFile)
	if unix.Send(b.diagnostics, request, 0) != nil {
		return false
	}
	// The file is the first attribute of each reply.
	wanted := order.AppendUint32(order.AppendUint32(order.AppendUint16(order.AppendUint16(nil, 12), diagAttrFile), inode), device)
	found := false
	buf := make([]byte, 32<<10)
	for {
		n, err := unix.Read(b.diagnostics, buf)
		if err != nil {
			return false
		}
		messages, err := syscall.ParseNetlinkMessage(buf[:n])
		if err != nil {
			return false
		}
		for _, message := range messages {
			if message.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
				return found
			}
			found = found || len(message.Data) > diagReplySize && bytes.HasPrefix(message.Data[diagReplySize:], wanted)
		}
	}
}
