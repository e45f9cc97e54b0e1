package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// About is what is stored of a sandbox: its about.json.
type About struct {
	V     int    `json:"v"`
	ID    string `json:"id"`
	Owner string `json:"owner"`
	Settings
	// Template is a copy, so that the sandbox outlives a change to it.
	Template     templates.Template `json:"template"`
	Size         Size               `json:"size"`
	AccessToken  string             `json:"access_token"`
	TrafficToken string             `json:"traffic_token"`
	// FilesOnly says that the last pause is to be resumed without its processes.
	FilesOnly bool `json:"files_only,omitempty"`
	// Interrupted says that it was running when its server stopped, and is to run on until End.
	Interrupted bool `json:"interrupted,omitempty"`
	// Run is the id of the last run.
	Run string `json:"run,omitempty"`
	// Started is when it was created or last resumed, and End when it ends or was paused.
	Started time.Time `json:"started"`
	End     time.Time `json:"end"`
}

// Info is a sandbox at one moment.
type Info struct {
	About
	Paused bool
}

// Sandbox is what a client knows by one id.
type Sandbox struct {
	fleet     *Fleet
	id, owner string

	// changing is held through each change of state, which may take seconds.
	changing sync.Mutex
	timer    *time.Timer
	policy   *policy.Policy // of the present run
	gone     bool
	reserved bool // it is counted as running while it waits to be restored

	// These are written under both locks, and may be read under either.
	mu    sync.Mutex
	about About
	run   *Run // nil while paused or interrupted
	// stalled says that it is interrupted, and could not be restored so far.
	stalled bool
}

func (f *Fleet) newSandbox(a About) *Sandbox {
	return &Sandbox{fleet: f, id: a.ID, owner: a.Owner, about: a}
}

// Info does not wait for a change that is under way.
func (s *Sandbox) Info() Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Info{About: s.about, Paused: s.run == nil && (!s.about.Interrupted || s.stalled)}
}

func (s *Sandbox) current() *Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.run
}

// change is locked, for a client, who finds an interrupted sandbox running.
func (s *Sandbox) change(operation func() error) error {
	return s.locked(func() error {
		if err := s.restore(); err != nil {
			return err
		}
		return operation()
	})
}

// locked runs an operation on a sandbox that still exists, with no other beside it.
func (s *Sandbox) locked(operation func() error) error {
	if err := s.fleet.begin(); err != nil {
		if s.fleet.solo != nil && s.fleet.Find(s.id) == nil {
			return s.fleet.Gone(s.id) // a pod closes because its sandbox has ended, and that is the answer
		}
		return err
	}
	defer s.fleet.work.Done()
	s.changing.Lock()
	defer s.changing.Unlock()
	switch {
	case s.gone:
		return s.fleet.Gone(s.id)
	case s.run != nil && s.run.Ended():
		return s.run.errEnded()
	case s.fleet.closing.Err() != nil:
		return errClosing()
	}
	err := operation()
	if err != nil && s.run != nil && s.run.Ended() {
		return s.run.errEnded() // it was killed meanwhile
	}
	return err
}

// schedule sets the end of the run, within the policy's limit. The caller holds changing.
func (s *Sandbox) schedule(timeout time.Duration) { s.endAt(time.Now().UTC().Add(timeout)) }

// endAt is schedule for a point in time.
func (s *Sandbox) endAt(end time.Time) {
	if s.run != nil {
		if limit := s.policy.Limits.Time.Std(); limit > 0 && end.After(s.about.Started.Add(limit)) {
			end = s.about.Started.Add(limit)
		}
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

func (s *Sandbox) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

// expire pauses or ends a sandbox at its timeout, as its client chose. The caller holds changing.
func (s *Sandbox) expire() {
	switch {
	case s.run == nil && !s.about.Interrupted:
	case s.run == nil && (s.about.AutoPause || s.stalled): // a stalled one's client had no way to fetch its work
		s.stayPaused(reasonPausedAtTimeout)
	case s.about.AutoPause:
		s.pauseOrEnd(s.pausedNow(s.about.AutoPauseFilesOnly), reasonPausedAtTimeout, "reached its timeout, and could not be saved")
	default:
		s.destroy(store.ReasonTimeout)
	}
}

// mourn removes a sandbox whose run has ended by itself, at a limit or by `glassroom kill`.
func (s *Sandbox) mourn(r *Run) {
	<-r.gone
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.run == r {
		s.destroy("") // the run has its own reason
	}
}

// Kill returns when the sandbox, running or paused, is gone.
func (s *Sandbox) Kill(reason string) {
	if r := s.current(); r != nil {
		r.Kill(reason) // at once, so that a snapshot under way gives up
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	s.destroy(reason)
}

// destroy is Kill for a caller that holds changing.
func (s *Sandbox) destroy(reason string) {
	f := s.fleet
	if s.gone {
		return
	}
	s.gone = true
	defer f.solo.finish()
	s.stopTimer()
	cause := reason
	if s.run != nil {
		s.run.Kill(reason)
		_, reason = s.run.Cause() // it may have ended already
		cause = causeForClient(s.run.Cause())
	}
	f.endings.add(s.id, ending{s.owner, cause})
	f.mu.Lock()
	delete(f.sandboxes, s.id)
	f.mu.Unlock()
	f.config.Notice(fmt.Sprintf("sandbox %s has ended: %s", s.id, reason))
	if s.run == nil {
		f.discard(f.path("paused", s.id))
		f.addStored(s.owner, -1)
		s.unreserve()
		s.noteInLastRun(reason)
		return
	}
	<-s.run.gone
	f.releaseRunning(s.owner)
}

// SetTimeout moves the sandbox's end to a time from now, earlier or later.
func (s *Sandbox) SetTimeout(timeout time.Duration) error {
	return s.change(func() error {
		if s.run == nil {
			return ErrPaused(s.id, http.StatusNotFound)
		}
		if err := CheckTimeout(timeout, s.policy.Limits.Time); err != nil {
			return err
		}
		s.schedule(timeout)
		return nil
	})
}

// Connect resumes a paused sandbox, with filesOnly without its processes. A
// running one's end moves only to a later time.
func (s *Sandbox) Connect(ctx context.Context, key keys.Key, timeout time.Duration, filesOnly bool) (resumed bool, err error) {
	err = s.locked(func() error {
		if err := s.restore(); s.gone || mayPass(err) {
			return err
		} else if err != nil {
			s.stayPaused(store.ReasonPaused) // a new timeout, or the files alone, may still work
		}
		if resumed = s.run == nil; resumed {
			return s.resume(ctx, key, timeout, CheckTimeout, filesOnly)
		}
		return s.extend(timeout)
	})
	return resumed, err
}

// extend is for a caller that holds changing.
func (s *Sandbox) extend(timeout time.Duration) error {
	err := CheckTimeout(timeout, s.policy.Limits.Time)
	if err == nil && time.Until(s.about.End) < timeout {
		s.schedule(timeout)
	}
	return err
}

// Reach returns the run that takes the sandbox's traffic, and wakes it if it has AutoResume.
func (s *Sandbox) Reach(ctx context.Context) (r *Run, err error) {
	err = s.change(func() error {
		if s.run == nil && (!s.about.AutoResume || s.about.FilesOnly) {
			return ErrPaused(s.id, http.StatusNotFound)
		}
		if s.run == nil {
			key, err := s.fleet.keys.Get(s.owner)
			if err != nil {
				return errors.Join(NotFound(s.id), err)
			}
			anyTimeout := func(time.Duration, policy.Duration) error { return nil }
			if err := s.resume(ctx, key, max(s.about.Timeout, DefaultTimeout), anyTimeout, false); err != nil {
				return err
			}
		}
		r = s.run
		return nil
	})
	return r, err
}

// SetEgress replaces the network options, and drops the sandbox's open connections.
func (s *Sandbox) SetEgress(options egress.Options, internet *bool) error {
	return s.change(func() error {
		if s.run == nil {
			return ErrPaused(s.id, http.StatusConflict)
		}
		filter, err := Settings{Egress: options, Internet: internet}.filterWithin(s.policy)
		if err != nil {
			return err
		}
		s.run.Narrow(filter)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.about.Egress, s.about.Internet = options, internet
		return nil
	})
}
