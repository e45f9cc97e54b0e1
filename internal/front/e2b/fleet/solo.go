package fleet

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

// Solo is a fleet for one stretch of one sandbox, as in a pod. Whoever drives it
// holds the keys and the quotas, and takes what it saves.
type Solo struct {
	fleet   *Fleet
	pauseTo string
	done    chan struct{}
	once    sync.Once
}

// OpenSolo returns a fleet for a sandbox of a template, which pauses into the folder pauseTo.
func OpenSolo(config Config, t templates.Template, pauseTo string) (*Solo, error) {
	config.MaxSandboxes, config.Warm = 1, 1
	t.Name = templates.Base
	if err := templates.Open(config.Store).Put(t); err != nil {
		return nil, err
	}
	s := &Solo{pauseTo: pauseTo, done: make(chan struct{})}
	var err error
	s.fleet, err = open(config, s)
	return s, err
}

// Warm starts the run that Launch will take.
func (s *Solo) Warm(ctx context.Context) error { return s.fleet.Prime(ctx) }

// Launch is how a Solo's sandbox starts.
type Launch struct {
	About   About         `json:"about"`
	Timeout time.Duration `json:"timeout"`
	// From is the folder of a saved state, or empty.
	From      string `json:"from,omitempty"`
	FilesOnly bool   `json:"files_only,omitempty"`
	// Resume spares the network options a second check against the policy.
	Resume bool `json:"resume,omitempty"`
}

// SoloKey stands for the owner of a Solo's sandbox.
func SoloKey(owner string) keys.Key {
	return keys.Key{ID: owner, Quota: keys.Quota{Sandboxes: 1, Stored: 1}}
}

// Launch starts the sandbox. Call it once.
func (s *Solo) Launch(ctx context.Context, l Launch) (_ *Sandbox, err error) {
	f, a := s.fleet, l.About
	if err := f.begin(); err != nil {
		return nil, err
	}
	defer f.work.Done()
	if l.From != "" {
		f.pool.close()
	}
	a.Template, err = f.templates.Get(templates.Base)
	filter, filterErr := a.filter()
	if err = errors.Join(err, filterErr); err == nil && !l.Resume {
		err = filter.Within(f.config.Policy)
	}
	if err != nil {
		return nil, err
	}
	return f.admit(ctx, SoloKey(a.Owner), a, f.config.Policy, filter, saved{l.From, l.FilesOnly}, l.Timeout)
}

// SaveTo writes a copy of the sandbox, which runs on, to a new folder.
func (s *Sandbox) SaveTo(ctx context.Context, dir string) error {
	return s.change(func() error {
		if s.run == nil {
			return ErrPaused(s.id, http.StatusConflict)
		}
		return s.fleet.save(ctx, s.run, dir, saving{})
	})
}

// Running is Reach, but never resumes.
func (s *Sandbox) Running() (r *Run, err error) {
	err = s.change(func() error {
		if r = s.run; r == nil {
			return ErrPaused(s.id, http.StatusNotFound)
		}
		return nil
	})
	return r, err
}

// Extend is Connect, but never resumes.
func (s *Sandbox) Extend(timeout time.Duration) error {
	return s.change(func() error {
		if s.run == nil {
			return ErrPaused(s.id, http.StatusNotFound)
		}
		return s.extend(timeout)
	})
}

// Over reports whether the sandbox is paused, or its run has ended.
func (s *Sandbox) Over() bool {
	r := s.current()
	return r == nil || r.Ended()
}

// Done is closed when the sandbox has paused or ended.
func (s *Solo) Done() <-chan struct{} { return s.done }

func (s *Solo) finish() {
	if s != nil {
		s.once.Do(func() { close(s.done) })
	}
}

// Close does to the sandbox what its client chose for the timeout, and waits until nothing is left running.
func (s *Solo) Close() error { return s.fleet.Close() }
