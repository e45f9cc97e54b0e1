package sentry

import (
	"sync/atomic"
	"time"
	_ "unsafe" // for go:linkname

	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// A program and the kernel pass a system call by spinning. That takes 1 µs if they are on two processors,
// and 70 µs if they are on one. On a small machine, Linux often leaves them on one while another is idle.

// latencies counts how long the last few calls took to reach a program, and to reach the kernel.
//
//go:linkname latencies gvisor.dev/gvisor/pkg/sentry/platform/systrap.latencies
var latencies struct{ toProgram, toKernel latencyBuckets }

type latencyBuckets [80]atomic.Uint64

const ticksPerBucket = 2048

// spinTicks is half of the time for which the kernel spins for the next system call before it sleeps.
//
//go:linkname spinTicks gvisor.dev/gvisor/pkg/sentry/platform/systrap.deepSleepTimeout
var spinTicks uint64

// programSpin is the time for which a program spins before it sleeps.
var programSpin uint64

// spinLonger comes after the platform is made, so that programs spin no longer than before.
//
// A program falls asleep during a request to the file server. On a virtual machine, waking it takes
// longer than gVisor spins, so the kernel falls asleep too, and they go on so for many calls.
func spinLonger() {
	programSpin = 2 * spinTicks
	spinTicks *= 4
}

// takeLateCalls reports whether the kernel has been seeing calls only once their program had stopped spinning.
// It then forgets those calls, or gVisor would blame them on the spinning and give that up.
func takeLateCalls(buckets *latencyBuckets, spin uint64) bool {
	first := min(spin*7/8/ticksPerBucket, uint64(len(buckets)-1))
	late := sum(buckets[first:])
	// A slow counter puts every call in the first buckets.
	if first < 4 || late < 3 || sum(buckets[:first]) > 4*late {
		return false
	}
	for i := range buckets[first:] {
		buckets[first+uint64(i)].Store(0)
	}
	return true
}

func sum(buckets []atomic.Uint64) (total uint64) {
	for i := range buckets {
		total += buckets[i].Load()
	}
	return total
}

// separator keeps the kernel off the processor of a program that runs alone.
type separator struct {
	started time.Time
	// next is the earliest time since started for another move.
	next atomic.Int64
}

func (s *separator) wrap(next kernel.SyscallFn) kernel.SyscallFn {
	const pause = 300 * time.Microsecond
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		if t.Kernel().RunningTasks() == 1 {
			if now := time.Since(s.started); int64(now) >= s.next.Load() && takeLateCalls(&latencies.toKernel, programSpin) {
				s.next.Store(int64(now + pause))
				changeProcessor()
			}
		}
		return next(t, number, args)
	}
}

// changeProcessor tries to continue on a thread that is on another processor. The kernel's
// filter does not allow sched_setaffinity, but Go runs a goroutine where it was woken.
func changeProcessor() {
	const (
		open = iota
		taken
		closed
	)
	var offer atomic.Int32
	here, wake := filewire.Processor(), make(chan struct{})
	for range 2 {
		go func() {
			if filewire.Processor() != here && offer.CompareAndSwap(open, taken) {
				spinUntil(2*time.Microsecond, func() bool { return false }) // for the caller to park
				close(wake)
			}
		}()
	}
	spinUntil(100*time.Microsecond, func() bool { return offer.Load() == taken })
	if !offer.CompareAndSwap(open, closed) {
		<-wake
	}
}

func spinUntil(most time.Duration, done func() bool) {
	for began := time.Now(); !done() && time.Since(began) < most; { //nolint:revive // it spins
	}
}
