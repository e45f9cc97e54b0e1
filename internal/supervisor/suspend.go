package supervisor

import (
	"errors"
	"fmt"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/budget"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

var errSuspended = errors.New("the run is suspended; wake it with `glassroom resume`")

// pause stops every process in the sandbox.
func (s *Sandbox) pause() error {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	if s.paused || s.alive.Err() != nil {
		return nil
	}
	s.paused = true
	return errors.Join(s.wall.Pause(), s.freeze())
}

func (s *Sandbox) isPaused() bool {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	return s.paused
}

// suspend pauses the run until `glassroom resume`. Its time limit keeps running.
func (s *Sandbox) suspend(reason string) {
	err := s.pause()
	if err == nil && s.alive.Err() == nil {
		err = s.run.Update(func(info *store.Info) { info.State, info.Reason = store.Suspended, reason })
	}
	if err != nil {
		s.fail(fmt.Errorf("suspending the run (%s): %w", reason, err))
	} else if s.hooks.Suspended != nil {
		s.hooks.Suspended()
	}
}

// RaiseBudget wakes a suspended run, with a new budget if usd or tokens is not zero.
func (s *Sandbox) RaiseBudget(usd float64, tokens int64) error {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	if s.alive.Err() != nil {
		return s.ending()
	}
	if !s.paused {
		return errors.New("the run is not suspended")
	}
	// This fails if the budget is still spent. With no new amount, the run goes on and paid calls stay refused.
	if err := s.broker.budget.Raise(budget.Spend{USD: usd, Tokens: tokens}); err != nil {
		return err
	}
	return s.unpause()
}

// unpause is called with s.pausing held.
func (s *Sandbox) unpause() error {
	if err := errors.Join(s.thaw(), s.wall.Unpause()); err != nil {
		return err
	}
	s.paused = false
	return s.run.Update(func(info *store.Info) { info.State, info.Reason = store.Running, "" })
}
