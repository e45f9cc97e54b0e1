package limits

import (
	"fmt"
	"strconv"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Report says how each limit that the policy sets is enforced, also where the wall, the gateway or
// the supervisor does that. A hard limit cannot be passed. A soft one is noticed after the fact.
func (g *Group) Report() []store.Limit {
	l, c := g.spec.Limits, g.cgroup
	var report []store.Limit
	add := func(set bool, name string, value fmt.Stringer, mechanism string, hard bool) {
		if set {
			report = append(report, store.Limit{Name: name, Value: value.String(), Mechanism: mechanism, Hard: hard})
		}
	}
	either := func(hard bool, firm, soft string) string {
		if hard {
			return firm
		}
		return soft
	}
	own, memory := g.spec.OwnKernel, policy.Size(g.stated.Load())
	add(l.CPUs > 0, "cpus", number(l.CPUs), either(c.cpu, c.kind, "watchdog (stop and continue)"), c.cpu)
	if g.spec.Machine > 0 {
		add(l.Memory > 0, Memory, memory, "the machine's size, and a cgroup in it", true)
		add(l.Processes > 0, "processes", number(l.Processes), "RLIMIT_NPROC in the machine", true)
	} else {
		add(l.Memory > 0, Memory, memory, either(c.memory != "", c.kind, "watchdog"), c.memory != "")
		add(l.Processes > 0, "processes", number(l.Processes), "RLIMIT_NPROC"+either(c.pids, ", "+c.kind, ""), true)
	}
	add(l.Disk > 0, "disk", l.Disk, either(own, "file server quota", "watchdog, RLIMIT_FSIZE"), own)
	add(l.Scratch > 0, "scratch", l.Scratch, "tmpfs size; home: "+either(own, "file server quota", "watchdog"), own)
	add(l.IO > 0, "io", l.IO, either(c.io, c.kind, "watchdog (stop and continue)"), c.io)
	add(l.Upload > 0, "upload", l.Upload, "gateway", true)
	add(l.Output > 0, "output", l.Output, "supervisor", true)
	add(l.Time > 0, "time", l.Time, "supervisor", true)
	// A child can leave the group. In a server the timer is the daemon's, which the workload can stop.
	add(l.CommandTime > 0, "command_time", l.CommandTime, "timer for the process group", false)
	return report
}

// Shortfall says why there is no cgroup for some limit, and how to get one. It
// is empty if none is missing.
func (g *Group) Shortfall() string { return g.cgroup.shortfall }

type number float64

func (n number) String() string { return strconv.FormatFloat(float64(n), 'f', -1, 64) }
