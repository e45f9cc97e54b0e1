package local

import (
	"context"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func (s *sandbox) Pause(ctx context.Context, key keys.Key, filesOnly bool) error {
	return s.whileRunning(func() error {
		if err := s.backend.takeStored(key); err != nil {
			return err
		}
		return s.pause(ctx, s.pausedNow(filesOnly), store.ReasonPaused, false)
	})
}

// pausedNow describes the sandbox as a pause at this moment would store it.
func (s *sandbox) pausedNow(filesOnly bool) fleet.About {
	paused := s.about
	paused.End, paused.FilesOnly = time.Now().UTC(), filesOnly
	return paused
}

// pauseOrEnd is a pause that nobody asked for, and that no quota refuses. The caller has locked changing.
func (s *sandbox) pauseOrEnd(paused fleet.About, reason, reasonIfLost string) {
	s.backend.addStored(s.owner, 1)
	if err := s.pause(context.Background(), paused, reason, true); err != nil {
		s.backend.warn("saving sandbox "+s.id, err)
		s.destroy(reasonIfLost)
	}
}

// pause is for a caller that has locked changing and counted the sandbox as
// stored. On failure the sandbox runs on, and the count is undone.
func (s *sandbox) pause(ctx context.Context, paused fleet.About, reason string, lastChance bool) error {
	b, dir := s.backend, s.backend.path("paused", s.id)
	options := glassroom.SnapshotOptions{FilesOnly: paused.FilesOnly}
	options.Then = func() error { return writeAbout(b, dir, paused, paused.Template) }
	reason, err := s.run.Pause(ctx, stateIn(dir), options, reason, lastChance)
	if err != nil {
		b.discard(dir)
		b.addStored(s.owner, -1)
		return err
	}
	s.stopTimer()
	s.mu.Lock()
	s.run, s.about = nil, paused
	s.mu.Unlock()
	b.config.Notice("sandbox " + s.id + " is " + reason)
	b.releaseRunning(s.owner)
	b.counters.Pauses.Add(1)
	return nil
}

func (s *sandbox) Resume(ctx context.Context, key keys.Key, timeout time.Duration, filesOnly bool) error {
	return s.locked(func() error {
		if err := s.restore(); s.gone || fleet.IsLackOfRoom(err) {
			return err
		} else if err != nil {
			s.stayPaused(store.ReasonPaused) // a new timeout, or the files alone, may still work
		}
		if s.run != nil {
			return fleet.ErrRunning
		}
		return s.resume(ctx, key, timeout, filesOnly)
	})
}

// resume is for a caller that has locked changing. On failure the sandbox stays paused.
func (s *sandbox) resume(ctx context.Context, key keys.Key, timeout time.Duration, filesOnly bool) error {
	b, dir := s.backend, s.backend.path("paused", s.id)
	p, err := b.Policy(s.about.Template) // today's, which may allow less than at the pause
	if err != nil {
		return err
	}
	if err := s.checkTimeLeft(p.Limits.Time); err != nil {
		return err
	}
	filter, err := s.about.Filter(s.secrets())
	if err != nil {
		return err
	}
	from := runner.Origin{Dir: stateIn(dir), FilesOnly: filesOnly || s.about.FilesOnly, Filter: filter}
	if err := s.launch(ctx, key, p, filter, from, timeout); err != nil {
		return err
	}
	b.discard(dir)
	b.addStored(s.owner, -1)
	b.counters.Resumes.Add(1)
	return nil
}
