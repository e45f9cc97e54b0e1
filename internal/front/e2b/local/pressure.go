package local

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
)

// This file keeps a reserve of memory free. Running sandboxes may grow into it, and new ones may not.

const (
	// startCost is what a sandbox takes at first, besides any memory that it restores.
	startCost = 32 << 20
	// settleTime is how long after its start a sandbox's memory shows as used.
	settleTime     = time.Second
	checkFreeEvery = 200 * time.Millisecond
	// A sandbox is idle if it has had no request for idleAfter, and uses less than idleCPU percent of a core.
	idleAfter = 5 * time.Second
	idleCPU   = 10
)

var errShortOfMemory = refusal.New(http.StatusServiceUnavailable, "the server is short of memory; try again later")

type pressure struct {
	// mu is locked while a start is judged, and relieving while sandboxes are paused.
	mu, relieving sync.Mutex
	// promised is for the starts that do not show in the free memory yet.
	promised atomic.Int64
}

// spare is what is free beyond the reserve, which is a sixteenth of all memory.
func (b *Backend) spare() int64 {
	m := b.config.Memory()
	return m.Free - min(max(m.Total/16, 128<<20), 4<<30)
}

// admit promises a start its memory. With insist, idle sandboxes are paused to make room. Call started when it has ended.
func (b *Backend) admit(from runner.Origin, insist bool) (started func(), err error) {
	need := int64(startCost)
	if info, err := os.Stat(filepath.Join(from.Dir, snapshot.MemoryNames()[2])); err == nil && from.Dir != "" && !from.FilesOnly {
		need += info.Size()
	}
	for waited := false; !b.promise(need); {
		switch {
		case !insist:
			return nil, errShortOfMemory
		case b.relieve():
		case waited || b.pressure.promised.Load() == 0:
			return nil, errShortOfMemory
		default:
			waited = true
			time.Sleep(settleTime) // most starts take less than they were promised
		}
	}
	return func() { time.AfterFunc(settleTime, func() { b.pressure.promised.Add(-need) }) }, nil
}

func (b *Backend) promise(need int64) bool {
	b.pressure.mu.Lock()
	defer b.pressure.mu.Unlock()
	fits := b.spare()-b.pressure.promised.Load() >= need
	if fits {
		b.pressure.promised.Add(need)
	}
	return fits
}

func (b *Backend) watchMemory() {
	for tick := time.Tick(checkFreeEvery); ; {
		select {
		case <-b.closing.Done():
			return
		case <-tick:
		}
		for b.spare() < 0 && b.relieve() {
		}
	}
}

// relieve ends the warm sandboxes, or else pauses the one that has been idle for longest. It reports whether it freed any memory.
func (b *Backend) relieve() bool {
	b.pressure.relieving.Lock()
	defer b.pressure.relieving.Unlock()
	if b.pool.empty() {
		return true
	}
	idle := slices.DeleteFunc(b.all(), func(s *sandbox) bool { return !s.Info().AutoPause || s.current() == nil || !s.use.isIdle() })
	lastUse := map[*sandbox]int64{}
	for _, s := range idle {
		lastUse[s] = s.use.last.Load()
	}
	slices.SortFunc(idle, func(a, b *sandbox) int { return int(lastUse[a] - lastUse[b]) })
	return slices.ContainsFunc(idle, (*sandbox).pauseForRoom)
}

// pauseForRoom stores the sandbox as a restart would, so its next request brings it back.
func (s *sandbox) pauseForRoom() bool {
	b := s.backend
	if b.addWork() != nil {
		return false
	}
	defer b.work.Done()
	if !s.changing.TryLock() {
		return false
	}
	defer s.changing.Unlock()
	if s.gone || s.run == nil || s.run.Ended() || !s.use.isIdle() || s.run.CPUShare() >= idleCPU {
		return false
	}
	interrupted := s.about
	interrupted.Interrupted, interrupted.FilesOnly = true, false
	b.addStored(s.owner, 1)
	if err := s.pause(b.closing, interrupted, runner.ReasonShortOfMemory, false); err != nil {
		b.warn("pausing sandbox "+s.id+" to free memory", err)
		s.use.last.Store(time.Now().UnixNano()) // so that it is not tried again at once
		return false
	}
	s.mu.Lock()
	s.waiting = true
	s.mu.Unlock()
	s.endAt(interrupted.End)
	return true
}

// use is what a sandbox's clients are doing with it.
type use struct {
	requests atomic.Int64
	last     atomic.Int64 // in Unix nanoseconds
}

// begin counts a request until its context ends.
func (u *use) begin(ctx context.Context) {
	u.requests.Add(1)
	context.AfterFunc(ctx, func() {
		u.last.Store(time.Now().UnixNano())
		u.requests.Add(-1)
	})
}

func (u *use) isIdle() bool {
	return u.requests.Load() == 0 && time.Since(time.Unix(0, u.last.Load())) > idleAfter
}
