package limits

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Reading a sandbox from /proc takes milliseconds, and a server has hundreds that do next to nothing. So
// the last reading stands for as long as the processes in it use hardly any processor time.
//
// That holds only with a kernel of the sandbox's own, which must run for all that the workload does.
// On the host's kernel, a process could start another in far less than a tick, and leave the work to it.

const (
	shortestRest = 200 * time.Millisecond
	// longestRest bounds the life of a reading.
	longestRest = 30 * time.Second
	// restEvery is how often a watchdog asks whether a sandbox is still at rest.
	restEvery = time.Second
	// restingShare of a processor, and one tick more, is enough for a program that polls twice a second.
	restingShare = 0.003
)

// reading is one look at a tree.
type reading struct {
	processes []process
	taken     time.Time
	cpu       time.Duration // of those processes, by their clocks

	// measured is for the rest, which only some callers need.
	measured          sync.Once
	memory, throttled int64
}

// stands reports whether a new reading would show much the same.
func (r *reading) stands() bool {
	if r == nil {
		return false
	}
	age := time.Since(r.taken)
	cpu, ok := clockTime(r.processes)
	return ok && age < longestRest && (cpu-r.cpu).Abs() < tick+time.Duration(restingShare*float64(age))
}

// measure completes a reading.
func (g *Group) measure(r *reading) (memory, throttled int64) {
	r.measured.Do(func() {
		var ok bool
		if r.memory, ok = g.cgroup.memoryInUse(); !ok {
			r.memory = g.tree.memoryToShow(r.processes)
		}
		r.throttled = g.cgroup.throttled()
	})
	return r.memory, r.throttled
}

// clockTime adds up processor time in nanoseconds, and opens no file. It fails if a process is gone.
func clockTime(processes []process) (total time.Duration, ok bool) {
	for _, p := range processes {
		clock := int32(^p.pid<<3 | 2) // as clock_getcpuclockid(3) makes it
		var used unix.Timespec
		if unix.ClockGettime(clock, &used) != nil {
			return 0, false
		}
		total += time.Duration(used.Nano())
	}
	return total, true
}

// atRest returns the last reading if it has stood for a while, or else nil. A fresh one stands in a busy sandbox too.
func (t *tree) atRest() *reading {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ownKernel && t.reading.stands() && time.Since(t.reading.taken) >= shortestRest {
		return t.reading
	}
	return nil
}

// awaitWork returns when the sandbox is not at rest, or is over its memory limit. It reports whether the group is still open.
func (g *Group) awaitWork() bool {
	for r := g.tree.atRest(); r != nil; r = g.tree.atRest() {
		memory, _ := g.measure(r)
		if limit := g.memory.Load(); limit > 0 && memory > limit {
			break
		}
		if !g.sleep(restEvery) {
			return false
		}
	}
	return true
}
