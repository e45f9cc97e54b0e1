package limits

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Reading a sandbox from /proc takes milliseconds, and a server has hundreds that do next to nothing. So
// the last reading stands until the processes in it have used a tick of processor time between them.
//
// That holds only with a kernel of the sandbox's own, which must run for all that the workload does.
// On the host's kernel, a process could start another in far less than a tick, and leave the work to it.

const (
	shortestRest = 200 * time.Millisecond
	// longestRest bounds the life of a reading.
	longestRest = 30 * time.Second
	// restEvery is how often a watchdog asks whether a sandbox is still at rest.
	restEvery = 500 * time.Millisecond
)

// reading is one look at a tree.
type reading struct {
	processes []process
	taken     time.Time
	cpu       time.Duration // of those processes, by their clocks
	// Sample adds these. Until then, memory is zero.
	memory, throttled atomic.Int64
}

// stands reports whether a new reading would show much the same.
func (r *reading) stands() bool {
	if r == nil || time.Since(r.taken) > longestRest {
		return false
	}
	cpu, ok := clockTime(r.processes)
	return ok && (cpu-r.cpu).Abs() < tick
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

// atRest reports whether the last reading has stood for a while. A fresh one stands in a busy sandbox too.
func (t *tree) atRest() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ownKernel && t.reading.stands() && time.Since(t.reading.taken) >= shortestRest
}

// awaitWork returns when the sandbox is not at rest, or is over its memory limit. It reports whether the group is still open.
func (g *Group) awaitWork() bool {
	for g.tree.atRest() {
		if limit := g.memory.Load(); limit > 0 && g.Sample().Memory > limit {
			break
		}
		if !g.sleep(restEvery) {
			return false
		}
	}
	return true
}
