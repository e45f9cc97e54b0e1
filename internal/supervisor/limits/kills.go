package limits

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Kill is a process that was killed at a limit, while the sandbox went on.
// Only Breach is set if it came and went unseen.
type Kill struct {
	Breach
	PID  int // inside the sandbox
	Name string
	Size int64 // of its memory, when it was last seen
}

// suspect is a process of the workload, on the host's kernel.
type suspect struct {
	process
	Kill
	dying bool
}

// suspects lists the workload's processes, largest first.
func (t *tree) suspects() []suspect {
	var all []suspect
	for _, p := range t.processes() {
		if !slices.ContainsFunc(t.roots, p.is) {
			all = append(all, parseSuspect(p, readText(p.path("status"))))
		}
	}
	slices.SortStableFunc(all, func(a, b suspect) int { return cmp.Compare(b.Size, a.Size) })
	return all
}

func parseSuspect(p process, status string) suspect {
	s := suspect{process: p, dying: status == ""}
	s.Size = (field(status, "RssAnon:") + field(status, "RssShmem:") + field(status, "VmSwap:")) << 10
	for line := range strings.Lines(status) {
		switch key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":\t"); key {
		case "Name":
			s.Name = value
		case "NSpid":
			s.PID, _ = strconv.Atoi(value[strings.LastIndexByte(value, '\t')+1:])
		case "ShdPnd": // the signal stays pending until the process is waited for
			pending, _ := strconv.ParseUint(value, 16, 64)
			s.dying = pending&(1<<(unix.SIGKILL-1)) != 0
		}
	}
	return s
}

func (p process) is(other process) bool { return p.pid == other.pid && p.born == other.born }

// hasEnded is true of a process that is gone, or has been sent SIGKILL.
func (p process) hasEnded() bool {
	now, ok := readProcess(p.pid)
	return !ok || !now.is(p) || parseSuspect(now, readText(now.path("status"))).dying
}

// killUntilWithin does what the kernel would in a cgroup. It returns the memory that is still in use.
func (g *Group) killUntilWithin(limit int64) int64 {
	for {
		suspects := g.tree.suspects() // first, so that a process which ends during the reading is still listed
		used := g.tree.memory(g.tree.processes(), limit)
		if used <= limit || g.ctx.Err() != nil || !g.killLargest(suspects) {
			return used
		}
	}
}

// killLargest reports whether the largest of the suspects is gone. If it has ended
// by itself, no other is killed in its place, as the memory may be free already.
func (g *Group) killLargest(suspects []suspect) bool {
	if len(suspects) == 0 || suspects[0].Size == 0 {
		return false
	}
	largest := suspects[0]
	largest.Breach = g.memoryBreach()
	return g.kill(largest) || largest.hasEnded()
}

// kill ends a process and reports that. It waits for the end, or the next reading would cost another process its life.
func (g *Group) kill(s suspect) bool {
	g.kills.Lock()
	err := s.signal(unix.SIGKILL)
	if err == nil {
		g.kills.name(s.process)
		g.spec.Killed(s.Kill)
	}
	g.kills.Unlock()
	await(5*time.Second, func() bool {
		now, ok := readProcess(s.pid)
		return err != nil || !ok || !now.is(s.process) || now.state == 'Z' && now.threads == 1
	})
	return err == nil
}

// kernelKills works out whom the kernel has killed. It says that only in its log, which is root's to read.
type kernelKills struct {
	sync.Mutex
	counted int64
	latest  time.Time
	seen    []suspect // at the last look
	named   []process // the latest victims
}

func (k *kernelKills) name(p process) { k.named = append(k.named[max(len(k.named)-255, 0):], p) }

// watchSuspects keeps a list of the processes while memory is filling up, as a victim is gone within moments.
func (g *Group) watchSuspects() {
	var last listing
	for used := int64(0); g.sleep(untilFull(g.memory.Load()-used) / 2); {
		used, _ = g.cgroup.memoryInUse()
		if began := time.Now(); last.isStale(began, used, g.memory.Load()) {
			g.countKills(true)
			last = listing{began: began, took: time.Since(began), used: used}
		}
	}
}

// listing is one look at the processes.
type listing struct {
	began time.Time
	took  time.Duration
	used  int64 // the sandbox's memory
}

// isStale gives listings a twentieth of the time, except while memory grows: among many processes, or on a
// slow machine, a new one can fill the limit within the pause.
func (l listing) isStale(now time.Time, used, limit int64) bool {
	step := limit / 8
	// There is one more after memory has emptied, or a process that has exited would stay a suspect.
	filling := max(used, l.used) > step
	return used-l.used > step || filling && now.Sub(l.began) > 20*l.took
}

// CountKills reports the kills that the kernel has made and that are not yet reported.
func (g *Group) CountKills() { g.countKills(false) }

func (g *Group) countKills(look bool) {
	if g.cgroup.memory == "" {
		return
	}
	if g.spec.Killed == nil {
		if g.cgroup.kills(0) > 0 {
			g.OutOfMemory()
		}
		return
	}
	k := &g.kills
	k.Lock()
	defer k.Unlock()
	var now []suspect
	if look {
		now = g.tree.suspects() // before the count, so that a list without the victim never replaces one with it
	}
	count := g.cgroup.kills(k.counted)
	if count > k.counted {
		k.latest = time.Now()
	}
	if time.Since(k.latest) < 2*time.Second && slices.ContainsFunc(g.tree.roots, process.hasEnded) {
		g.OutOfMemory()
		return
	}
	if look && count == k.counted {
		k.seen = now
	}
	for ; k.counted < count; k.counted++ {
		victim := k.findVictim(g.tree, now)
		victim.Breach = g.memoryBreach()
		g.spec.Killed(victim)
	}
}

// findVictim takes the largest process that has ended since the last look.
func (k *kernelKills) findVictim(t *tree, more []suspect) (victim Kill) {
	// The kernel counts a kill just before it sends the signal.
	await(50*time.Millisecond, func() bool {
		all := slices.Concat(k.seen, more, t.suspects())
		slices.SortStableFunc(all, func(a, b suspect) int { return cmp.Compare(b.Size, a.Size) })
		i := slices.IndexFunc(all, func(s suspect) bool { return s.PID != 0 && !slices.ContainsFunc(k.named, s.is) && s.hasEnded() })
		if i >= 0 {
			victim = all[i].Kill
			k.name(all[i].process)
		}
		return i >= 0
	})
	return victim
}
