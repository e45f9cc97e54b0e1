package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// This file carries running sandboxes over a restart of the server. One that is
// interrupted is stored like a paused one, but its clock runs on, and its client
// finds it running.

// interruptAll stores the smallest first, so that a stop which is cut short loses the fewest.
func (f *Fleet) interruptAll() {
	all, memory := f.All(), map[*Sandbox]int64{}
	for _, s := range all {
		if r := s.current(); r != nil {
			memory[s] = r.Sample().Memory
		}
	}
	slices.SortFunc(all, func(a, b *Sandbox) int { return cmp.Compare(memory[a], memory[b]) })
	if len(memory) > 0 && f.solo == nil {
		f.config.Notice(fmt.Sprintf("saving the running sandboxes (%d)", len(memory)))
	}
	each(all, cap(f.starts), (*Sandbox).interrupt)
}

// each does something to sandboxes in their order, to so many at once.
func each(sandboxes []*Sandbox, atOnce int, do func(*Sandbox)) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, s := range sandboxes {
		group.Go(func() error { do(s); return nil })
	}
	_ = group.Wait() // none fails
}

func (s *Sandbox) interrupt() {
	s.changing.Lock()
	defer s.changing.Unlock()
	switch {
	case s.gone || s.run == nil:
		s.stopTimer()
	case !time.Now().Before(s.about.End):
		s.expire()
	case s.fleet.solo == nil:
		interrupted := s.about
		interrupted.Interrupted, interrupted.FilesOnly = true, false
		s.pauseOrEnd(interrupted, reasonInterrupted, "the server stopped, and could not save it")
	case s.about.AutoPause:
		s.pauseOrEnd(s.pausedNow(s.about.AutoPauseFilesOnly), reasonPodPaused, "its pod was stopped, and could not save it")
	default:
		s.destroy("its pod was stopped")
	}
}

// Restore brings back, in the background, the sandboxes that were running when
// the last server stopped. A request for one of them does not wait for the rest.
func (f *Fleet) Restore() {
	waiting := slices.DeleteFunc(f.All(), func(s *Sandbox) bool { return !s.Info().Interrupted })
	slices.SortFunc(waiting, func(a, b *Sandbox) int { return a.Info().Started.Compare(b.Info().Started) })
	for _, s := range waiting {
		_ = s.locked(func() error { s.reserve(); return nil }) // it fails if the sandbox is gone
	}
	f.work.Go(func() {
		for len(waiting) > 0 {
			var mu sync.Mutex
			var again []*Sandbox
			// Half of the turns are left to the clients' own starts.
			each(waiting, cap(f.starts)/2, func(s *Sandbox) {
				if mayPass(s.locked(s.restore)) {
					mu.Lock()
					defer mu.Unlock()
					again = append(again, s)
				}
			})
			waiting = again
			select {
			case <-f.closing.Done():
				return
			case <-time.After(patrolEvery):
			}
		}
	})
}

// mayPass reports whether an error is a lack of room, which is worth another try.
func mayPass(err error) bool {
	refused, ok := errors.AsType[*refusal.Error](err)
	return ok && (refused.Code == http.StatusServiceUnavailable || refused.Code == http.StatusTooManyRequests)
}

// reserve keeps new sandboxes from taking an interrupted one's place, and starts
// its timer. The caller holds changing.
func (s *Sandbox) reserve() {
	if !time.Now().Before(s.about.End) {
		s.expire()
		return
	}
	if key, err := s.fleet.keys.Get(s.owner); err == nil {
		s.reserved = s.fleet.takeRunning(key) == nil
	}
	s.endAt(s.about.End)
}

func (s *Sandbox) unreserve() {
	if s.reserved {
		s.reserved = false
		s.fleet.releaseRunning(s.owner)
	}
}

// restore resumes the sandbox if it is interrupted. After a failure it still is,
// and shows as paused. The caller holds changing.
func (s *Sandbox) restore() error {
	f := s.fleet
	switch {
	case !s.about.Interrupted:
	case f.keys.Revoked(s.owner):
		s.destroy(reasonRevoked)
	case !time.Now().Before(s.about.End):
		s.expire()
	}
	if s.gone {
		return f.Gone(s.id)
	}
	if !s.about.Interrupted {
		return nil
	}
	key, err := f.keys.Get(s.owner)
	if err == nil {
		// No client's leaving cancels this: the workload would run for a moment, and later again from the same point.
		err = s.resume(context.Background(), key, 0, s.checkTimeLeft, false)
	}
	switch {
	case err == nil && s.run.Resumed():
		f.config.Notice("sandbox " + s.id + " is back")
	case err == nil:
		f.config.Notice("sandbox " + s.id + " is back with its files, and without its processes")
	case f.closing.Err() == nil && !s.stalled:
		s.unreserve()
		s.mu.Lock()
		s.stalled = true
		s.mu.Unlock()
		f.warn("sandbox "+s.id+" cannot be brought back for now, and is paused", err)
	}
	return err
}

// checkTimeLeft refuses a sandbox that has had more time than today's policy gives.
func (s *Sandbox) checkTimeLeft(_ time.Duration, limit policy.Duration) error {
	if limit > 0 && time.Since(s.about.Started) >= limit.Std() {
		return refusal.New(http.StatusForbidden,
			"sandbox %s is paused, as the server's policy now lets it run for %s at a stretch (limits.time); connect to it", s.id, limit)
	}
	return nil
}

// stayPaused makes an interrupted sandbox a paused one. The caller holds changing.
func (s *Sandbox) stayPaused(reason string) {
	f := s.fleet
	paused := s.pausedNow(reason == reasonPausedAtTimeout && s.about.AutoPauseFilesOnly)
	paused.Interrupted = false
	if s.about.End.Before(paused.End) {
		paused.End = s.about.End
	}
	data, err := json.Marshal(paused)
	if err == nil {
		err = atomicfile.Write(f.path("paused", s.id, aboutFile), data)
	}
	f.warn("storing sandbox "+s.id+" as paused", err)
	s.stopTimer()
	s.unreserve()
	s.mu.Lock()
	s.about = paused
	s.mu.Unlock()
	s.noteInLastRun(reason)
	f.config.Notice("sandbox " + s.id + " is " + reason)
}
