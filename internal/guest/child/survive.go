package child

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file keeps the parent alive, whatever its children do.

// IgnoreSignals makes signals harmless to this process, and leaves them as they are for its children.
//
// signal.Ignore would be inherited, and signal.Notify costs a round trip between two threads
// for each signal. So this goes past the Go runtime, which still counts these signals as
// its own, and therefore resets them in each child.
func IgnoreSignals(signals ...unix.Signal) {
	const maskSize = 8
	ignore := struct{ handler, flags, restorer, mask uint64 }{handler: 1} // SIG_IGN
	for _, sig := range signals {
		if signal.Ignored(sig) { // since before the start, so the runtime has not taken it
			signal.Notify(make(chan os.Signal, 1), sig)
			continue
		}
		// It fails only for a signal that does not exist.
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&ignore)), 0, maskSize, 0, 0)
	}
}

// ReserveThreads leaves idle threads with the Go runtime, which never frees
// one, and would crash if it needed another while a fork bomb filled the limit.
func ReserveThreads(total int) {
	const runtimeOwn = 5
	var locked, released sync.WaitGroup
	released.Add(1)
	for range total - runtimeOwn {
		locked.Add(1)
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			released.Wait()
		}()
	}
	locked.Wait()
	released.Done()
}

// oomScore is this process's oom_score_adj. Without a privilege it cannot be
// lowered, so the way to outlive the workload is to raise the workload's.
type oomScore struct {
	fd  int
	own []byte // empty if it could not be read
}

// openOOMScore must be called while the process is dumpable, after which the file is root's.
func openOOMScore() oomScore {
	fd, _ := unix.Open("/proc/self/oom_score_adj", unix.O_RDWR|unix.O_CLOEXEC, 0) // the read then fails
	own := make([]byte, 16)
	n, _ := unix.Read(fd, own)
	return oomScore{fd, own[:max(n, 0)]}
}

// raise has Linux kill the children that are started before restore first, when
// memory runs out. If that fails, they are only judged by their size.
func (s oomScore) raise() (restore func()) {
	if len(s.own) == 0 {
		return func() {}
	}
	_, _ = unix.Write(s.fd, []byte("1000"))
	return func() { _, _ = unix.Write(s.fd, s.own) }
}
