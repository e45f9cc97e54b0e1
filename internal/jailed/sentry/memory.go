package sentry

import (
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

const (
	// fillRate is more than one processor can take, in bytes a second, of memory that is mapped already.
	fillRate = 2 << 30
	// restingRate is more than the network can fill the kernel's buffers by, while no task runs.
	restingRate = 256 << 20
	// stubCost is what the host's kernel spends on the stub of each process.
	stubCost = 256 << 10
)

// memoryGuard kills the largest process when the sandbox nears its memory limit. To the host the
// sandbox is one program, so a kill by the host's kernel, at the limit itself, would end all of it.
//
// A task that takes memory is charged for it, and measures when the credit has run out. So a
// busy host, which would keep a timer waiting, does not let the workload get ahead.
type memoryGuard struct {
	ceiling atomic.Int64
	rate    float64 // of all processors
	daemon  bool
	reports *wall.Reporter

	kernel atomic.Pointer[kernel.Kernel] // set by start
	// credit is what may be taken before the next measuring, and promised what large calls under way may yet take.
	credit, promised atomic.Int64
	// gate is set while memory is short. No task goes back to its program until it is closed.
	gate  atomic.Pointer[chan struct{}]
	short chan struct{}
	// timer rings for the next measuring. While no task runs it is set far ahead, and
	// usual has the duration that the first task to run sets it to.
	timer *time.Timer
	usual atomic.Int64
	// acting is held while processes are examined and killed, which must not overlap with a save.
	acting sync.Mutex

	measuring  sync.Mutex
	overhead   int64
	overheadAt time.Time
	stubs      int // gVisor keeps them for later processes, so this never falls
}

func newMemoryGuard(s *setup.Kernel, reports *wall.Reporter) *memoryGuard {
	m := &memoryGuard{rate: fillRate * float64(s.Limits.CPUs), daemon: s.Daemon, reports: reports, short: make(chan struct{}, 1)}
	m.timer = time.NewTimer(time.Second)
	m.setLimit(s.Limits.Memory)
	return m
}

func (m *memoryGuard) setLimit(limit int64) {
	// The reserve is for the file server, and for what is taken while the guard looks.
	reserve := min(limit/8, 48<<20+limit/64)
	m.ceiling.Store(limit - reserve)
}

// start is for once the kernel runs, since a restore replaces it.
func (m *memoryGuard) start(k *kernel.Kernel) error {
	if _, err := isReleasing(k.MemoryFile()); err != nil {
		return err
	}
	m.kernel.Store(k)
	go func() {
		for {
			room := m.room()
			if room < 0 || m.gate.Load() != nil {
				m.relieve(k)
			}
			m.timer.Reset(untilFull(room, restingRate, 10*time.Second))
			m.usual.Store(int64(untilFull(room, m.rate, time.Second)))
			if k.RunningTasks() > 0 { // after the store, which one that starts later will see
				m.endRest()
			}
			select {
			case <-m.short:
			case <-m.timer.C:
			}
		}
	}()
	return nil
}

// untilFull is how long it is safe not to measure.
func untilFull(room int64, rate float64, longest time.Duration) time.Duration {
	seconds := min(float64(room)/rate, longest.Seconds())
	return max(time.Duration(seconds*float64(time.Second)), 5*time.Millisecond)
}

// endRest is for a task that is about to run its program.
func (m *memoryGuard) endRest() {
	if usual := m.usual.Load(); usual != 0 && m.usual.CompareAndSwap(usual, 0) {
		m.timer.Reset(time.Duration(usual))
	}
}

// room measures how far the sandbox is below its ceiling, and renews the credit.
func (m *memoryGuard) room() int64 {
	k := m.kernel.Load()
	if k == nil {
		return m.ceiling.Load()
	}
	m.measuring.Lock()
	defer m.measuring.Unlock()
	if time.Since(m.overheadAt) > 2*time.Millisecond {
		own := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		metrics.Read(own)
		m.stubs = max(m.stubs, len(k.RootPIDNamespace().ThreadGroups()))
		m.overhead, m.overheadAt = int64(own[0].Value.Uint64()-own[1].Value.Uint64())+int64(m.stubs)*stubCost, time.Now()
	}
	pages, _ := k.MemoryFile().TotalUsage() // an fstat of our own file
	// The host has page tables for them in a stub, and here too.
	room := m.ceiling.Load() - m.overhead - int64(pages+pages/256)
	m.credit.Store(room)
	return room
}

// charge notes that a task may be about to take memory.
func (m *memoryGuard) charge(bytes int64) {
	if m.credit.Add(-bytes) >= 0 || m.room() >= 0 {
		return
	}
	m.gate.CompareAndSwap(nil, new(make(chan struct{})))
	select {
	case m.short <- struct{}{}:
	default:
	}
}

// wait blocks while the gate is shut, and reports whether it was. It also returns
// after each kill, so that the task can see whether it was the one.
func (m *memoryGuard) wait() bool {
	gate := m.gate.Load()
	if gate != nil {
		<-*gate
	}
	return gate != nil
}

// setGate wakes all who wait at the gate, and leaves it shut or, with nil, open.
func (m *memoryGuard) setGate(next *chan struct{}) {
	if old := m.gate.Swap(next); old != nil {
		close(*old)
	}
}

// relieve keeps the workload stopped until there is room, and kills for it if nothing else helps.
func (m *memoryGuard) relieve(k *kernel.Kernel) {
	m.gate.CompareAndSwap(nil, new(make(chan struct{})))
	defer m.setGate(nil)
	for _, t := range k.RootPIDNamespace().Tasks() {
		t.Interrupt() // one that only touches what is mapped would never come to the gate
	}
	// A pause waits for the tasks to stop, so they must not wait at the gate for its end.
	settle := func(done func() bool) (stillShort bool) {
		// This is for the exit of a process that waits for a host's disk.
		const patience = 10 * time.Second
		for deadline := time.Now().Add(patience); time.Now().Before(deadline) && !k.IsPaused(); time.Sleep(time.Millisecond) {
			isDone := done()
			if releasing, _ := isReleasing(k.MemoryFile()); isDone && !releasing { // start has checked the field
				break
			}
		}
		return !k.IsPaused() && m.room() < 0
	}
	always := func() bool { return true }
	if !settle(always) {
		return
	}
	debug.FreeOSMemory()
	for gone := always; settle(gone); {
		victim := m.killLargest(k)
		if victim == nil {
			return
		}
		m.setGate(new(make(chan struct{})))
		gone = victim.isGone
	}
}

func (m *memoryGuard) killLargest(k *kernel.Kernel) *victim {
	if !m.acting.TryLock() {
		return nil
	}
	defer m.acting.Unlock()
	victim := largestProcess(k, m.daemon)
	if victim != nil {
		m.reports.Report(victim.observation(k))
		victim.kill(k)
	}
	return victim
}
