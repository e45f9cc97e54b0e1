package supervisor

import (
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor/limits"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// A sandbox is sampled often, so that a short run or peak shows, and the record
// gets the highest of several samples.
const (
	sampleEvery     = time.Second
	samplesPerEvent = 10
)

type limitsPart struct {
	confining sync.WaitGroup
	err       error                        // set before confining is done
	group     atomic.Pointer[limits.Group] // likewise
	// booted is closed once the guest init can be asked.
	booted chan struct{}
	kills  limitKills
	// commands counts those that have not delivered all their output.
	commands atomic.Int64
}

// confine starts putting s.wall.PIDs() under the policy's limits. Moving a
// process between cgroups waits on the kernel, so other steps go on meanwhile.
func (s *Sandbox) confine() error {
	l, machine := &s.limits, s.machineMemory()
	l.booted, l.kills.posting = make(chan struct{}), make(chan struct{}, 64)
	var killed func(limits.Kill)
	if s.policy.Isolation == policy.Container { // a kernel of the sandbox's own picks its victim itself
		killed = s.noteKill
	}
	l.confining.Go(func() {
		group, err := limits.Start(s.alive, limits.Spec{
			Run: s.run.ID, Limits: s.policy.Limits, PIDs: s.wall.PIDs(),
			OwnKernel: kinds.OwnKernel(s.policy.Isolation), Machine: machine, RuntimeDir: s.getenv("XDG_RUNTIME_DIR"),
			Killed: killed,
		})
		l.err = err
		l.group.Store(group)
	})
	s.onClose(func() error {
		if s.awaitConfinement() != nil {
			return nil
		}
		return l.group.Load().Close()
	})
	return nil
}

// awaitConfinement returns once they are. The jails start no process before that.
func (s *Sandbox) awaitConfinement() error {
	s.limits.confining.Wait()
	return s.limits.err
}

// watchLimits runs once the sandbox has booted.
func (s *Sandbox) watchLimits() error {
	close(s.limits.booted)
	group := s.limits.group.Load()
	if !kinds.OwnKernel(s.policy.Isolation) {
		if err := group.WatchDisks(s.disks()...); err != nil {
			return err
		}
	}
	var watching sync.WaitGroup
	s.onClose(func() error { watching.Wait(); return nil })
	watching.Go(func() {
		err := s.run.Update(func(info *store.Info) {
			info.Cgroups, info.LimitsNote = group.Cgroups(), group.Shortfall()
			for _, limit := range group.Report() {
				info.Limits = append(info.Limits, s.forWasm(limit))
			}
		})
		if err != nil {
			s.fail(err)
		}
		var peak audit.Resources
		record := func() {
			if peak != (audit.Resources{}) {
				s.events.Record(audit.Event{Kind: audit.Usage, Target: "resources", Resources: peak})
			}
			peak = audit.Resources{}
		}
		for samples, taken := time.Tick(sampleEvery), 0; ; {
			select {
			case <-s.alive.Done():
				record()
				return
			case breach := <-group.Breaches():
				s.exceed(breach.Limit, StatusKilled, breach.Detail)
			case <-samples:
				now := group.Sample()
				peak = audit.Resources{
					CPUMillis: now.CPU.Milliseconds(), Memory: max(peak.Memory, now.Memory),
					Processes: max(peak.Processes, int64(now.Processes)),
				}
				if taken++; taken%samplesPerEvent == 0 {
					record()
				}
			}
		}
	})
	return nil
}

// disks lists the host folders that the sandbox writes.
func (s *Sandbox) disks() []limits.Disk {
	disk := limits.Disk{Name: "disk", Limit: s.policy.Limits.Disk}
	scratch := limits.Disk{Name: "scratch", Limit: s.policy.Limits.Scratch}
	for _, share := range s.fixedShares() {
		folder := limits.Folder{Path: share.Source, Inside: share.Target, Whole: share.Private}
		switch {
		case share.Mode == wall.ReadOnly:
		case share.Mode == wall.CopyOnWrite:
			folder.Path, folder.Whole = filepath.Join(share.Layer, "upper"), true
			disk.Folders = append(disk.Folders, folder)
		case share.Scratch:
			scratch.Folders = append(scratch.Folders, folder)
		default:
			disk.Folders = append(disk.Folders, folder)
		}
	}
	return []limits.Disk{disk, scratch}
}

// checkMemory ends the run, and reports true, if it has run out of memory.
func (s *Sandbox) checkMemory() bool {
	group := s.limits.group.Load()
	if group == nil {
		return false
	}
	breach, ok := group.Breached()
	if ok {
		s.exceed(breach.Limit, StatusKilled, breach.Detail)
	}
	return ok
}

// freeze keeps a paused sandbox so, where a throttle would otherwise continue it.
func (s *Sandbox) freeze() error {
	if group := s.limits.group.Load(); group != nil {
		return group.Freeze()
	}
	return nil
}

func (s *Sandbox) thaw() error {
	if group := s.limits.group.Load(); group != nil {
		return group.Thaw()
	}
	return nil
}

// sweepLimits removes the cgroups of a run whose supervisor died.
func sweepLimits(run *store.Run) error { return limits.Sweep(run.ID, run.Info().Cgroups) }
