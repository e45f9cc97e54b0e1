// Package child is what the guest init and the daemon share for running a
// command: its pipes and its terminal. It runs inside the wall.
package child

import (
	"io"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// OpenPipe returns our end, which never blocks a thread, and the child's.
func OpenPipe(childReads bool) (*os.File, int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, -1, err
	}
	ours, child := ends[0], ends[1]
	if childReads {
		ours, child = child, ours
	}
	err := unix.SetNonblock(ours, true)
	return os.NewFile(uintptr(ours), "pipe"), child, err
}

// Drain copies what is buffered now. The bound is the most that a pipe holds,
// in case a child keeps writing.
func Drain(to io.Writer, from *os.File, buf []byte) {
	WithFD(from, func(fd int) {
		for left := 1 << 20; left > 0; {
			n, _ := unix.Read(fd, buf)
			if n <= 0 {
				return
			}
			if _, err := to.Write(buf[:n]); err != nil {
				return
			}
			left -= n
		}
	})
}

// WithFD lends f's descriptor without making it blocking, as Fd would. It does
// nothing if f is closed.
func WithFD(f *os.File, use func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// ReserveThreads leaves idle threads with the Go runtime, which never frees
// one, and would crash if it needed another while a fork bomb held the limit.
func ReserveThreads(total int) {
	const runtimeOwn = 5
	var held, released sync.WaitGroup
	released.Add(1)
	for range total - runtimeOwn {
		held.Add(1)
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			held.Done()
			released.Wait()
		}()
	}
	held.Wait()
	released.Done()
}
