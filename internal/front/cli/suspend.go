package cli

import (
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// foregroundCheck is how often a job in the background looks whether it still is. A shell's fg sends no signal to one that runs.
const foregroundCheck = 100 * time.Millisecond

// stopSelf stops this process, and with wholeJob the others of its group, and returns when it is continued.
// With no shell to continue it, Linux does not stop it.
func stopSelf(wholeJob bool) {
	// The Go runtime keeps its handler for a signal that it has once been asked to catch.
	type action struct{ handler, flags, restorer, mask uint64 }
	swap := func(next action) (last action) {
		const maskSize = 8
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP), uintptr(unsafe.Pointer(&next)), uintptr(unsafe.Pointer(&last)),
			maskSize, 0, 0) // it fails only for a signal that does not exist
		return last
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer swap(swap(action{handler: 1})) // SIG_IGN
	if wholeJob {
		_ = unix.Kill(0, unix.SIGTSTP)
	}
	swap(action{})
	// To this thread, which then stops before the call returns.
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGTSTP)
}

// followStop comes when the command that has the terminal has stopped. The job stops with it, as it would without Glassroom.
func (s *stdio) followStop(process signallable) {
	s.close()
	stopSelf(true)
	takeTerminal := func() {
		_ = s.makeRaw() // it fails only if the terminal has gone, which the keyboard finds
		s.resize(process)
	}
	if inForeground() {
		takeTerminal()
	} else {
		go func() {
			for !inForeground() {
				time.Sleep(foregroundCheck)
			}
			takeTerminal()
		}()
	}
	_ = process.Signal(syscall.SIGCONT, true) // it may have gone
}

// passStop comes when this process is told to stop.
func (s *stdio) passStop(process signallable) {
	stop := func() error { stopSelf(false); return nil }
	// These fail only once the command has gone.
	switch {
	case s.hasKeyboard():
		_ = process.Signal(syscall.SIGTSTP, true)
	case s.whilePaused != nil:
		_ = s.whilePaused(stop)
	default:
		_, _, _ = process.Signal(syscall.SIGSTOP, true), stop(), process.Signal(syscall.SIGCONT, true)
	}
}
