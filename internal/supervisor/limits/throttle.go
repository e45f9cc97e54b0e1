package limits

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const throttleEvery = 50 * time.Millisecond

// throttle stops the sandbox for as long as it has run ahead of its rates: cpus
// in seconds a second and io in bytes a second. Zero sets no rate.
func (g *Group) throttle(cpus, io float64) {
	used := func() Sample {
		g.awaitWork() // pace sees for itself if the group has closed
		now, _ := g.tree.totals()
		return now
	}
	g.pace(cpus, io, used, func(span time.Duration) {
		g.throttled.Add(1)
		g.mu.Lock()
		_ = g.halt() // what it missed is owed at the next turn
		g.mu.Unlock()
		g.sleep(span)
		g.mu.Lock()
		_ = g.resume()
		g.mu.Unlock()
	})
}

// pace decides when to stop the sandbox, and for how long.
func (g *Group) pace(cpus, io float64, used func() Sample, stopFor func(time.Duration)) {
	// A debt is in seconds at the allowed rate. Some credit smooths over the
	// coarse ticks in which the kernel counts.
	const credit = -0.1
	var cpuDebt, ioDebt float64
	last := used()
	for then := time.Now(); g.sleep(throttleEvery); {
		now := used()
		passed := time.Since(then).Seconds()
		if cpus > 0 {
			cpuDebt = max(cpuDebt+(now.CPU-last.CPU).Seconds()/cpus-passed, credit)
		}
		if io > 0 {
			ioDebt = max(ioDebt+float64(now.Read+now.Written-last.Read-last.Written)/io-passed, credit)
		}
		last, then = now, time.Now()
		if debt := max(cpuDebt, ioDebt); debt > 0 {
			// A long debt is paid in parts, so that signals and output still get through.
			stopFor(time.Duration(min(debt, 2) * float64(time.Second)))
		}
	}
}

// Freeze stops every process of the sandbox until Thaw. They can still be killed.
func (g *Group) Freeze() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.frozen {
		return nil
	}
	g.frozen = true
	return g.halt()
}

// Thaw undoes Freeze, even one that failed.
func (g *Group) Thaw() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.frozen {
		return nil
	}
	g.frozen = false
	return g.resume()
}

func (g *Group) halt() error {
	if g.stops++; g.stops > 1 {
		return nil
	}
	if dir := g.cgroup.unified; dir != "" && apply(dir, setting{"cgroup.freeze", "1"}) == nil {
		if !await(2*time.Second, func() bool { return field(readText(filepath.Join(dir, "cgroup.events")), "frozen") == 1 }) {
			return errors.New("freezing the sandbox: a process is stuck in the kernel")
		}
		return nil
	}
	// Parents stop first and go on last, so that a shell never sees its job
	// stopped. Each round catches what was forked, or continued, during the last.
	const rounds = 20
	for range rounds {
		running := slices.DeleteFunc(g.tree.processes(), func(p process) bool { return !p.running() })
		if len(running) == 0 {
			return nil
		}
		fresh := false
		for _, p := range running {
			if p.signal(unix.SIGSTOP) != nil || slices.ContainsFunc(g.stopped, p.is) {
				continue
			}
			g.stopped, fresh = append(g.stopped, p), true
			await(5*time.Millisecond, func() bool {
				now, ok := readProcess(p.pid)
				return !ok || now.state != 'S' && now.state != 'R'
			})
		}
		// One that waits for a disk or a processor stops before it runs again.
		if !fresh {
			return nil
		}
	}
	return fmt.Errorf("freezing the sandbox: it still made new processes after %d rounds", rounds)
}

// running is false for a process that the workload has stopped itself, which
// must not be continued on its behalf.
func (p process) running() bool {
	return p.state != 'T' && p.state != 't' && (p.state != 'Z' || p.threads > 1)
}

func (g *Group) resume() error {
	if g.stops--; g.stops > 0 {
		return nil
	}
	for _, p := range slices.Backward(g.stopped) {
		_ = p.signal(unix.SIGCONT) // fails only if it has ended
	}
	g.stopped = nil
	if dir := g.cgroup.unified; dir != "" && field(readText(filepath.Join(dir, "cgroup.events")), "populated") == 1 {
		return apply(dir, setting{"cgroup.freeze", "0"})
	}
	return nil
}

func await(timeout time.Duration, done func() bool) bool {
	deadline := time.Now().Add(timeout)
	for pause := 50 * time.Microsecond; !done(); pause = min(2*pause, 10*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
