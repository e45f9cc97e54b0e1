package supervisor

import (
	"context"
	"fmt"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// awaitTimeLimit returns true at limits.time, as that is by then, and false if the run ends first.
func (s *Sandbox) awaitTimeLimit() bool {
	began := time.Now()
	for limit := s.current().Limits.Time; limit > 0; limit = s.current().Limits.Time {
		left := limit.Std() - time.Since(began)
		if left <= 0 {
			return true
		}
		select {
		case <-s.alive.Done():
			return false
		case <-time.After(left):
		}
	}
	<-s.alive.Done()
	return false
}

// timeUp ends the run at limits.time, once the workload has ended or had its time to save.
func (s *Sandbox) timeUp() {
	reason := fmt.Sprintf("reached the time limit of %s", s.current().Limits.Time)
	if !s.closing.CompareAndSwap(nil, &End{Status: StatusTimedOut, Reason: reason}) {
		<-s.alive.Done() // it finished in time, and is about to end
		return
	}
	s.recordLimit("time", reason)
	defer s.end(StatusTimedOut, reason)
	if s.wakeToSave() != nil {
		return
	}
	if s.config.Daemon {
		s.notifyDaemon(control.Limit{TimeUp: true, Reason: "the sandbox " + reason + " (limits.time)"})
	}
	if !s.terminate(0, control.Grace) {
		return
	}
	// The last output is still on its way.
	for deadline := time.Now().Add(outputGrace); s.limits.commands.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	if s.config.Daemon {
		time.Sleep(outputGrace / 2)
	}
}

// wakeToSave wakes a run that is suspended at its budget. It gets no network, so it spends no more.
func (s *Sandbox) wakeToSave() error {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	if s.alive.Err() != nil {
		return s.ending()
	}
	if !s.paused {
		return nil
	}
	s.cutNetwork()
	return s.unpause()
}

// terminate has the guest init end a command's process group or, with zero, the
// whole workload. It reports whether that was done, and does not wait for long.
func (s *Sandbox) terminate(leader int, grace time.Duration) bool {
	ctx, cancel := context.WithTimeout(s.alive, grace+outputGrace)
	defer cancel()
	return s.ask(ctx, &control.Request{Op: control.OpTerminate, Group: leader, Grace: grace}) == nil
}
