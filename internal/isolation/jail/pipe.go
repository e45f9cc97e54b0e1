package jail

import (
	"os"

	"golang.org/x/sys/unix"
)

// The sizes of pipes. By default, all of an ordinary user's may have room for 64 MiB together, used or not.
// Beyond that, each new one is tiny and slow. So a pipe that a sandbox seldom uses is kept small.
const (
	SmallPipe = 4 << 10
	UsualPipe = 64 << 10
)

// ResizePipe takes either end. A pipe that keeps its size still works.
func ResizePipe(pipe *os.File, bytes int) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, bytes) })
	}
}
