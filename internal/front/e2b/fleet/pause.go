package fleet

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Pause stores the sandbox and ends its run. With filesOnly it will resume without its processes.
func (s *Sandbox) Pause(ctx context.Context, key keys.Key, filesOnly bool) error {
	return s.change(func() error {
		if s.run == nil {
			return ErrPausedAlready(s.id)
		}
		if err := s.fleet.takeStored(key); err != nil {
			return err
		}
		return s.pause(ctx, s.pausedNow(filesOnly), savingOf(filesOnly), store.ReasonPaused)
	})
}

// ErrPausedAlready refuses a second pause.
func ErrPausedAlready(id string) error {
	return refusal.New(http.StatusConflict, "sandbox %s is paused already", id)
}

// pausedNow describes the sandbox as a pause at this moment would store it.
func (s *Sandbox) pausedNow(filesOnly bool) About {
	paused := s.about
	paused.End, paused.FilesOnly = time.Now().UTC(), filesOnly
	return paused
}

// pauseOrEnd is a pause that nobody asked for, and that no quota refuses. If the
// memory cannot be saved, the files may yet. The caller holds changing.
func (s *Sandbox) pauseOrEnd(paused About, reason, reasonIfEnded string) {
	f := s.fleet
	for _, how := range []saving{savingOf(paused.FilesOnly), {Saving: supervisor.Saving{FilesOnly: true}, lastResort: true}} {
		if s.run.Ended() {
			break
		}
		f.addStored(s.owner, 1)
		err := s.pause(context.Background(), paused, how, reason)
		if err == nil {
			return
		}
		f.warn("saving sandbox "+s.id, err)
		if s.run.Savable() != nil {
			break
		}
		reason += ", without its processes"
	}
	s.destroy(reasonIfEnded)
}

// pause is for a caller that holds changing and has counted the sandbox as
// stored. On failure the sandbox runs on, and the count is undone.
func (s *Sandbox) pause(ctx context.Context, paused About, how saving, reason string) error {
	f, r := s.fleet, s.run
	how.Final = true
	var err error
	if f.solo != nil {
		err = f.save(ctx, r, f.solo.pauseTo, how)
	} else {
		err = keep(ctx, f, r, f.path("paused", s.id), how, paused)
	}
	if err != nil {
		f.addStored(s.owner, -1)
		return err
	}
	s.timer.Stop()
	s.mu.Lock()
	s.run, s.about = nil, paused
	s.mu.Unlock()
	r.end(reason)
	f.config.Notice("sandbox " + s.id + " is " + reason)
	f.releaseRunning(s.owner)
	f.pauses.Add(1)
	f.solo.finish()
	return nil
}

// resume is for a caller that holds changing. On failure the sandbox stays paused.
func (s *Sandbox) resume(ctx context.Context, key keys.Key, timeout time.Duration, check func(time.Duration, policy.Duration) error, filesOnly bool) error {
	f, dir := s.fleet, s.fleet.path("paused", s.id)
	// The ceiling is today's, which may be lower than at the pause.
	p, err := s.about.Template.Under(f.config.Policy)
	if err != nil {
		return err
	}
	filter, err := s.about.filter()
	if err = errors.Join(err, check(timeout, p.Limits.Time)); err != nil {
		return err
	}
	if err := s.launch(ctx, key, p, filter, saved{dir + "/" + stateFolder, filesOnly || s.about.FilesOnly}, timeout); err != nil {
		return err
	}
	f.discard(dir)
	f.addStored(s.owner, -1)
	f.resumes.Add(1)
	return nil
}

// Forked is one copy that Fork made, or why it could not.
type Forked struct {
	Info Info
	Err  error
}

// Fork starts copies of the sandbox as it is now. Each has its own id, tokens and run.
func (s *Sandbox) Fork(ctx context.Context, key keys.Key, copies int, timeout time.Duration) ([]Forked, error) {
	f, dir := s.fleet, s.fleet.path("scratch", NewID())
	if err := f.begin(); err != nil {
		return nil, err
	}
	defer f.work.Done()
	defer f.discard(dir)
	var source About
	err := s.change(func() error {
		if s.run == nil {
			return ErrPaused(s.id, http.StatusConflict)
		}
		if err := CheckTimeout(timeout, s.policy.Limits.Time); err != nil {
			return err
		}
		source = s.about
		return f.save(ctx, s.run, dir, saving{})
	})
	if err != nil {
		return nil, err
	}
	source.Timeout = timeout
	forks := make([]Forked, copies)
	var starting sync.WaitGroup
	for i := range forks {
		starting.Go(func() {
			fork, err := f.create(ctx, key, NewAbout(key, source.Settings, source.Template), saved{dir: dir})
			if forks[i].Err = err; err == nil {
				forks[i].Info = fork.Info()
			}
		})
	}
	starting.Wait()
	return forks, nil
}
