package local

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// sandbox is a fleet.Sandbox: what a client knows by one id.
type sandbox struct {
	backend   *Backend
	id, owner string
	image     string // its template's
	use       use

	// changing is locked through each change of state, which may take seconds.
	changing sync.Mutex
	timer    *time.Timer
	gone     bool
	reserved bool // it is counted as running while it waits to be restored

	// These are written under both locks, and may be read under either.
	mu    sync.Mutex
	about fleet.About
	run   *runner.Run // nil while paused or interrupted
	// waiting says that it is interrupted, and that only a request or more room brings it back.
	waiting bool
}

func (b *Backend) newSandbox(a fleet.About) *sandbox {
	return &sandbox{backend: b, id: a.ID, owner: a.Owner, image: a.Template.Image, about: a}
}

func (s *sandbox) secrets() egress.Secrets { return s.backend.accounts.Of(s.owner).SecretValue }

// Info does not wait for a change that is under way.
func (s *sandbox) Info() fleet.Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fleet.Info{About: s.about, Paused: s.run == nil && (!s.about.Interrupted || s.waiting)}
}

func (s *sandbox) current() *runner.Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.run
}

// whileRunning is locked, for an operation that needs a run. It restores an interrupted sandbox first.
func (s *sandbox) whileRunning(operation func() error) error {
	return s.locked(func() error {
		if err := s.restore(); err != nil {
			return err
		}
		if s.run == nil {
			return fleet.ErrPaused
		}
		return operation()
	})
}

// locked runs an operation on a sandbox that still exists, with no other beside it.
func (s *sandbox) locked(operation func() error) error {
	if err := s.backend.addWork(); err != nil {
		return err
	}
	defer s.backend.work.Done()
	s.changing.Lock()
	defer s.changing.Unlock()
	switch {
	case s.gone:
		return s.backend.endings.explain(s.id, "")
	case s.run != nil && s.run.Ended():
		return s.run.CheckRunning()
	case s.backend.closing.Err() != nil:
		return fleet.ErrShuttingDown
	}
	err := operation()
	if err != nil && s.run != nil && s.run.Ended() {
		return s.run.CheckRunning() // it was killed meanwhile
	}
	return err
}

// endAt sets the timer, within the policy's limit. The caller has locked changing.
func (s *sandbox) endAt(end time.Time) {
	if s.run != nil {
		end = s.about.LimitEnd(end, s.run.Policy)
	}
	s.mu.Lock()
	s.about.End = end
	s.mu.Unlock()
	s.stopTimer()
	s.timer = time.AfterFunc(time.Until(end), func() {
		_ = s.locked(func() error { // it fails if there is nothing left to do
			if s.about.End.Equal(end) {
				s.expire()
			}
			return nil
		})
	})
}

func (s *sandbox) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

// expire pauses or ends a sandbox at its timeout, as its client chose. The caller has locked changing.
func (s *sandbox) expire() {
	switch {
	case s.run == nil && !s.about.Interrupted:
	case s.run == nil && (s.about.AutoPause || s.waiting): // after a failed restore, its client had no way to fetch its work
		s.stayPaused(runner.ReasonPausedAtTimeout)
	case s.about.AutoPause:
		s.pauseOrEnd(s.pausedNow(s.about.AutoPauseFilesOnly), runner.ReasonPausedAtTimeout, runner.ReasonLostAtTimeout)
	default:
		s.destroy(store.ReasonTimeout)
	}
}

// watchExit removes a sandbox whose run has ended by itself, at a limit or by `glassroom kill`.
func (s *sandbox) watchExit(r *runner.Run) {
	<-r.Done()
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.run == r {
		s.destroy("") // the run has its own reason
	}
}

func (s *sandbox) Kill(_ context.Context, reason string) error {
	if r := s.current(); r != nil {
		r.Kill(reason) // at once, so that a snapshot under way gives up
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	s.destroy(reason)
	return nil
}

// destroy is Kill for a caller that has locked changing.
func (s *sandbox) destroy(reason string) {
	b := s.backend
	if s.gone {
		return
	}
	s.gone = true
	s.stopTimer()
	cause := reason
	if s.run != nil {
		s.run.Kill(reason)
		ended, _ := errors.AsType[*glassroom.EndedError](s.run.Err()) // it may have ended earlier, for another reason
		reason, cause = ended.Reason, runner.CauseForClient(ended.Status, ended.Reason)
	}
	// Clients stop seeing it now, and not once it has been cleaned up.
	b.endings.add(s.id, ending{s.owner, cause})
	b.mu.Lock()
	delete(b.sandboxes, s.id)
	b.mu.Unlock()
	b.config.Notice(fmt.Sprintf("sandbox %s has ended: %s", s.id, reason))
	if s.run != nil {
		s.run.End(reason)
		b.releaseRunning(s.owner)
		return
	}
	b.discard(b.path("paused", s.id))
	b.addStored(s.owner, -1)
	s.unreserve()
	s.noteInLastRun(reason)
}

func (s *sandbox) SetTimeout(_ context.Context, timeout time.Duration, onlyLater bool) error {
	return s.whileRunning(func() error {
		if end := time.Now().Add(timeout); !onlyLater || end.After(s.about.End) {
			s.endAt(end)
		}
		return nil
	})
}

func (s *sandbox) Ports(ctx context.Context) (ports fleet.Ports, err error) {
	s.use.begin(ctx)
	err = s.whileRunning(func() error {
		ports = s.run
		return nil
	})
	return ports, err
}

func (s *sandbox) SetEgress(_ context.Context, options egress.Options, internet *bool) error {
	return s.whileRunning(func() error {
		if err := s.run.SetEgress(options, internet, s.secrets()); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.about.Egress, s.about.Internet = options, internet
		return nil
	})
}

func (s *sandbox) Samples(ctx context.Context) ([]fleet.Sample, error) {
	if r := s.current(); r != nil {
		return r.Samples(ctx), nil
	}
	return nil, nil
}
