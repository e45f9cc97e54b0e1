package prober

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Steps that press on a limit. Each is bounded by its own Size or Wait.
const (
	Sleep    Op = "sleep"    // does nothing for Wait
	Allocate Op = "allocate" // touches Size bytes of memory, and keeps them
	Fork     Op = "fork"     // has Size child processes at once
	Fill     Op = "fill"     // writes Size bytes to files in the folder Path, within Wait, resting ID before each MiB
	Compute  Op = "compute"  // does Size rounds of Round, within Wait
	Browse   Op = "browse"   // writes Size files of different names in the folder Path, and removes them
)

const mebibyte = 1 << 20

func (s *Step) onLimits() ([]byte, error) {
	switch s.Op {
	case Sleep:
		time.Sleep(s.Wait)
		return nil, nil
	case Allocate:
		memory, err := unix.Mmap(-1, 0, int(s.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		for at := 0; at < len(memory); at += 4096 {
			memory[at] = 1
		}
		return nil, err
	case Fork:
		return nil, fork(int(s.Size))
	case Fill:
		block := make([]byte, mebibyte)
		return nil, Repeat(s.Size/mebibyte, s.Wait, func(i int64) error {
			time.Sleep(time.Duration(s.ID))
			return writeOut(fmt.Sprint(s.Path, "/fill", i), block)
		})
	case Compute:
		return nil, compute(s.Size, s.Wait)
	case Browse:
		return nil, Repeat(s.Size, s.Wait, func(i int64) error {
			name := fmt.Sprintf("%s/%0200d", s.Path, i)
			return errors.Join(write(name, nil), unix.Unlink(name))
		})
	}
	return nil, errUnknown
}

// TooSlow opens the error of a step that did not finish within its Wait.
const TooSlow = "held back"

// Repeat does something a number of times, and fails if that takes too long.
func Repeat(times int64, within time.Duration, do func(i int64) error) error {
	start := time.Now()
	for i := range times {
		if err := do(i); err != nil {
			return err
		}
		if time.Since(start) > within {
			return fmt.Errorf("%s to %d%% of the work in %v", TooSlow, 100*i/times, within)
		}
	}
	return nil
}

// compute shares its rounds among threads, so that it gets enough of a busy machine to reach a limit.
func compute(rounds int64, within time.Duration) error {
	const threads = 8
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads))
	var results [threads]error
	var all sync.WaitGroup
	for i := range results {
		all.Go(func() {
			results[i] = Repeat((rounds+threads-1)/threads, within, func(int64) error { Round(); return nil })
		})
	}
	all.Wait()
	return cmp.Or(results[:]...)
}

func writeOut(name string, data []byte) error {
	f, err := os.Create(name)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer f.Close()
	if _, err = f.Write(data); err == nil {
		err = f.Sync()
	}
	return errors.Unwrap(err) // without the path
}

// Turns is how often Round goes through its loop.
const Turns = 500_000

var churned atomic.Uint64

// Round is a fixed amount of work for a processor, of about a millisecond.
func Round() {
	x := churned.Load() | 1
	for range Turns {
		x ^= x << 13
		x ^= x >> 7
	}
	churned.Store(x)
}

// fork makes children that exit at once. Until they are waited for they count
// as processes, and cost nothing else.
func fork(count int) error {
	// At the limit, the runtime would crash if it wanted a thread.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	children := make([]uintptr, 0, count)
	var errno syscall.Errno
	for len(children) < count && errno == 0 {
		var child uintptr
		if child, errno = forkAndExit(); errno == 0 {
			children = append(children, child)
		}
	}
	for _, child := range children {
		for failed := unix.EINTR; failed == unix.EINTR; {
			_, _, failed = syscall.RawSyscall6(unix.SYS_WAIT4, child, 0, 0, 0, 0, 0)
		}
	}
	if errno != 0 {
		return fmt.Errorf("after %d: %w", len(children), errno)
	}
	return nil
}

// The child has only this thread, and must not enter the runtime.
//
//go:nosplit
func forkAndExit() (uintptr, syscall.Errno) {
	child, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno == 0 && child == 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
	}
	return child, errno
}
