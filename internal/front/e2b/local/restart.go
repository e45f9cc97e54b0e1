package local

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// This file carries running sandboxes over a restart of the server. One that is
// interrupted is stored like a paused one, but its clock runs on, and its client
// finds it running.

// interruptAll stores the smallest first, so that a stop which is cut short loses the fewest.
func (b *Backend) interruptAll() {
	all, memory := b.all(), map[*sandbox]int64{}
	for _, s := range all {
		if r := s.current(); r != nil {
			memory[s] = r.Usage().Memory
		}
	}
	slices.SortFunc(all, func(a, b *sandbox) int { return cmp.Compare(memory[a], memory[b]) })
	if len(memory) > 0 {
		b.config.Notice(fmt.Sprintf("saving the running sandboxes (%d)", len(memory)))
	}
	forEach(all, cap(b.starts), (*sandbox).interrupt)
}

// forEach does something to sandboxes in their order, to so many at once.
func forEach(sandboxes []*sandbox, atOnce int, do func(*sandbox)) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, s := range sandboxes {
		group.Go(func() error { do(s); return nil })
	}
	_ = group.Wait() // none fails
}

func (s *sandbox) interrupt() {
	s.changing.Lock()
	defer s.changing.Unlock()
	switch {
	case s.gone || s.run == nil:
		s.stopTimer()
	case !time.Now().Before(s.about.End):
		s.expire()
	default:
		interrupted := s.about
		interrupted.Interrupted, interrupted.FilesOnly = true, false
		s.pauseOrEnd(interrupted, runner.ReasonInterrupted, "the server stopped, and could not save it")
	}
}

// restoreAll works in the background. A request for one sandbox does not wait for the rest.
func (b *Backend) restoreAll() {
	waiting := slices.DeleteFunc(b.all(), func(s *sandbox) bool { return !s.Info().Interrupted })
	slices.SortFunc(waiting, func(a, b *sandbox) int { return a.Info().Started.Compare(b.Info().Started) })
	for _, s := range waiting {
		_ = s.locked(func() error { s.reserve(); return nil }) // it fails if the sandbox is gone
	}
	b.work.Go(func() {
		for len(waiting) > 0 {
			var mu sync.Mutex
			var again []*sandbox
			// Half of the turns are left to the clients' own starts.
			forEach(waiting, cap(b.starts)/2, func(s *sandbox) {
				if fleet.IsLackOfRoom(s.locked(s.restore)) {
					mu.Lock()
					defer mu.Unlock()
					again = append(again, s)
				}
			})
			waiting = again
			select {
			case <-b.closing.Done():
				return
			case <-time.After(maintainEvery):
			}
		}
	})
}

// reserve keeps new sandboxes from taking an interrupted one's place, and starts
// its timer. The caller has locked changing.
func (s *sandbox) reserve() {
	if !time.Now().Before(s.about.End) {
		s.expire()
		return
	}
	if key, err := s.backend.keys.Get(s.owner); err == nil {
		s.reserved = s.backend.takeRunning(key) == nil
	}
	s.endAt(s.about.End)
}

func (s *sandbox) unreserve() {
	if s.reserved {
		s.reserved = false
		s.backend.releaseRunning(s.owner)
	}
}

// restore resumes the sandbox if it is interrupted. After a failure it still is,
// and shows as paused. The caller has locked changing.
func (s *sandbox) restore() error {
	b := s.backend
	switch {
	case !s.about.Interrupted:
	case b.keys.Revoked(s.owner):
		s.destroy(fleet.ReasonRevoked)
	case !time.Now().Before(s.about.End):
		s.expire()
	}
	if s.gone {
		return b.endings.explain(s.id, "")
	}
	if !s.about.Interrupted {
		return nil
	}
	key, err := b.keys.Get(s.owner)
	if err == nil {
		// A client that leaves must not cancel this, or the workload would run for a moment,
		// and later again from the same point.
		err = s.resume(context.Background(), key, 0, false)
	}
	switch {
	case err == nil && s.run.Resumed():
		b.config.Notice("sandbox " + s.id + " is back")
	case err == nil:
		b.config.Notice("sandbox " + s.id + " is back with its files, and without its processes")
	case b.closing.Err() == nil && !s.waiting:
		s.unreserve()
		s.mu.Lock()
		s.waiting = true
		s.mu.Unlock()
		b.warn("sandbox "+s.id+" cannot be brought back for now, and is paused", err)
	}
	return err
}

// checkTimeLeft refuses an interrupted sandbox that has had more time than today's policy gives.
func (s *sandbox) checkTimeLeft(limit policy.Duration) error {
	if s.about.Interrupted && limit > 0 && time.Since(s.about.Started) >= limit.Std() {
		return refusal.New(http.StatusForbidden,
			"sandbox %s is paused, as the server's policy now lets it run for %s without a pause (limits.time); connect to it",
			s.id, limit)
	}
	return nil
}

// stayPaused makes an interrupted sandbox a paused one. The caller has locked changing.
func (s *sandbox) stayPaused(reason string) {
	b := s.backend
	paused := s.pausedNow(reason == runner.ReasonPausedAtTimeout && s.about.AutoPauseFilesOnly)
	paused.Interrupted = false
	if s.about.End.Before(paused.End) {
		paused.End = s.about.End
	}
	b.warn("storing sandbox "+s.id+" as paused", writeAbout(b, b.path("paused", s.id), paused, paused.Template))
	s.stopTimer()
	s.unreserve()
	s.mu.Lock()
	s.about = paused
	s.mu.Unlock()
	s.noteInLastRun(reason)
	b.config.Notice("sandbox " + s.id + " is " + reason)
}
