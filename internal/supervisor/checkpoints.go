package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/checkpoint"
)

const (
	// lookEvery is how often a layer is scanned although nothing was seen to change it. A write to a file that is open is not seen.
	lookEvery = 10 * time.Second
	// idleShare is how many times longer than a scan that found nothing the wait for the next is, at least.
	idleShare = 50
	// maxTouched bounds the paths that are remembered between two checkpoints.
	maxTouched = 4096
)

type checkpointsPart struct {
	// targets are where the layer's roots are inside. It is nil if the run has no checkpoints.
	targets atomic.Pointer[[]string]
	// stirred has a token once something has changed.
	stirred chan struct{}

	touching sync.Mutex
	touched  map[string]bool
	// busy is when the sandbox last began on another path. One that it writes again and again does not keep it busy.
	busy time.Time

	// mu guards kept, which is nil until it is needed.
	mu   sync.Mutex
	kept *workspace.Checkpoints
}

// whyNoCheckpoints returns nil if the run's layer can be checkpointed, and so applied while the run lasts.
func (s *Sandbox) whyNoCheckpoints() error {
	const hint = "; wait for it, or end it with `glassroom kill %[1]s`"
	switch {
	case s.workspace.layer == nil:
		return workspace.ErrNoLayer
	case s.isWasm() || s.config.Daemon:
		return errclass.Unsupported("run %s is still running, and a sandbox of its kind has no checkpoints"+hint, s.run.ID)
	case len(s.policy.Audit.EncryptTo) > 0:
		return errclass.Unsupported("run %s is still running, and with audit.encrypt_to it has no checkpoints"+hint, s.run.ID)
	}
	return nil
}

// watchLayer takes checkpoints for as long as the run lasts.
func (s *Sandbox) watchLayer() error {
	c := &s.checkpoints
	if s.whyNoCheckpoints() != nil || fault.Off("checkpoints") {
		return nil //nolint:nilerr // the run goes on without them
	}
	var targets []string
	for _, root := range s.workspace.layer.Roots() {
		at := slices.IndexFunc(s.spec.Shares, func(share wall.Share) bool { return share.Layer != "" && share.Layer+"/upper" == root.Upper })
		if targets = append(targets, root.Path); at >= 0 {
			targets[len(targets)-1] = s.spec.Shares[at].Target
		}
	}
	c.stirred, c.touched = make(chan struct{}, 1), map[string]bool{}
	if c.targets.Store(&targets); s.config.Continue != "" {
		c.stirred <- struct{}{} // for the changes that it begins with
	}
	var watching sync.WaitGroup
	watching.Go(s.keepCheckpoints)
	s.onClose(func() error {
		watching.Wait()
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.kept != nil {
			c.kept.Close()
		}
		return nil
	})
	return nil
}

// noteChange takes an observation. It may be a lie, which costs a scan or a checkpoint.
func (s *Sandbox) noteChange(o *wall.Observation) {
	c := &s.checkpoints
	if o.Action != wall.Write && o.Action != wall.Delete && o.Action != wall.Rename || o.Refused {
		return
	}
	if targets := c.targets.Load(); targets == nil || !subpath.Within(o.Path, *targets...) && !subpath.Within(o.To, *targets...) {
		return
	}
	c.touching.Lock()
	defer c.touching.Unlock()
	if !c.touched[o.Path] {
		if c.busy = time.Now(); len(c.touched) < maxTouched {
			c.touched[o.Path] = true
		}
	}
	select {
	case c.stirred <- struct{}{}:
	default:
	}
}

// awaitQuiet returns false if the run ends first.
func (s *Sandbox) awaitQuiet() bool {
	c := &s.checkpoints
	for s.alive.Err() == nil {
		c.touching.Lock()
		left := checkpoint.Quiet - time.Since(c.busy)
		c.touching.Unlock()
		if left <= 0 {
			return true
		}
		s.sleep(left)
	}
	return false
}

func (s *Sandbox) sleep(span time.Duration) {
	select {
	case <-s.alive.Done():
	case <-time.After(span):
	}
}

func (s *Sandbox) keepCheckpoints() {
	c := &s.checkpoints
	told := false
	for took := time.Duration(0); ; {
		select {
		case <-s.alive.Done():
		case <-c.stirred:
		case <-time.After(max(lookEvery, 10*idleShare*took)):
		}
		if !s.awaitQuiet() {
			return
		}
		began, again, added := time.Now(), false, false
		err := s.withCheckpoints(func(kept *workspace.Checkpoints) (err error) {
			before := kept.Newest()
			again, err = kept.KeepIfQuiet(s.alive)
			added = kept.Newest() != before
			return err
		})
		if err != nil && s.alive.Err() == nil && !told {
			told = true
			s.notice(plain.Line(fmt.Sprintf("no checkpoint was taken: %v", err)))
		}
		if took = time.Since(began); added {
			took = 0 // copying is in proportion to the sandbox's own work
		}
		if !again {
			c.touching.Lock()
			clear(c.touched)
			c.touching.Unlock()
		} else if len(c.stirred) == 0 {
			s.noteChange(&wall.Observation{Action: wall.Write, Path: (*c.targets.Load())[0]})
		}
		s.sleep(min(max(idleShare*took, checkpoint.Quiet/4), 3*checkpoint.Quiet))
	}
}

func (s *Sandbox) withCheckpoints(work func(*workspace.Checkpoints) error) (err error) {
	c := &s.checkpoints
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.alive.Err() != nil {
		return s.ending()
	}
	if c.kept == nil {
		if c.kept, err = s.workspace.layer.OpenCheckpoints(s.alive, layerUser{s}, s.spec.Limits.Disk); err != nil {
			return err
		}
	}
	return work(c.kept)
}

// serveLayer does for another glassroom command what a workspace.Keeper does, and returns the number that it answers with.
func (s *Sandbox) serveLayer(op control.Op, change control.Steering) (number int, err error) {
	err = s.steer(func() error {
		if err := s.whyNoCheckpoints(); err != nil {
			return err
		}
		if s.run.Info().Evidence {
			return errors.New("the run is being contained")
		}
		return s.withCheckpoints(func(kept *workspace.Checkpoints) (err error) {
			kept.Changed = func(what string, number int) { s.recordSteering(what, fmt.Sprint("checkpoint ", number), change.Via) }
			switch op {
			case control.OpKeep:
				number, err = kept.Keep()
			case control.OpFreeze:
				number, err = kept.Freeze()
			case control.OpSettle:
				err = kept.Settle()
			case control.OpUnsettle:
				err = kept.Unsettle()
			default:
				err = kept.Rewind(change.Checkpoint)
			}
			return err
		})
	})
	if err != nil && (s.alive.Err() != nil || s.closing.Load() != nil) {
		<-s.done // the caller then finds the run ended, and does the work itself
	}
	return number, err
}
