package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// Exit statuses of a run that Glassroom ended.
const (
	StatusTimedOut = 124
	StatusKilled   = 137
)

// Result is how a run ended. The root package documents each field.
type Result struct {
	ID       string
	Status   int
	Reason   string
	Duration time.Duration

	Blocked      []audit.Event
	BlockedCount int64
	Alerts       []audit.Event

	Changed, Deleted, HeldBack int
	Repos                      int
}

// End is why a run ends. The first one counts.
type End struct {
	Status int
	Reason string // empty if the main command exited, or the caller closed the sandbox
	err    error  // set if Glassroom failed
}

func (e *End) Error() string {
	return "the sandbox has ended: " + cmp.Or(e.Reason, "its work is done")
}

func (s *Sandbox) end(status int, reason string) { s.cancel(&End{Status: status, Reason: reason}) }

// ending is for after s.alive has ended.
func (s *Sandbox) ending() *End { return context.Cause(s.alive).(*End) } //nolint:errorlint // nothing else cancels it

// fail ends the run because Glassroom cannot go on.
func (s *Sandbox) fail(err error) {
	status := control.StatusFailed
	if refusal, ok := errors.AsType[*control.Refusal](err); ok {
		status = refusal.Status
	}
	s.cancel(&End{Status: status, Reason: err.Error(), err: err})
}

// startError prefers the reason that came first, of which err may be only an effect.
func (s *Sandbox) startError(err error) error {
	if end := s.ending(); end.err == nil {
		return &control.Refusal{Status: end.Status, Reason: end.Reason}
	}
	return cmp.Or(s.ending().err, err)
}

// exceed ends the run at a limit.
func (s *Sandbox) exceed(limit string, status int, reason string) {
	s.recordLimit(limit, reason)
	s.end(status, reason)
}

func (s *Sandbox) recordLimit(limit, reason string) {
	if s.alive.Err() == nil {
		s.events.Record(audit.Event{Kind: audit.Limit, Verdict: audit.Blocked, Target: limit, Rule: "limits." + limit, Reason: reason})
	}
}

// Kill ends the run at once. It does not wait.
func (s *Sandbox) Kill(reason string) { s.end(StatusKilled, reason) }

// Close ends the run as finished. It does not wait for the sandbox to be gone.
func (s *Sandbox) Close() { s.finish(0) }

// finish ends a run whose work is done. Past the time limit, that ends it, when all have had their time to save.
func (s *Sandbox) finish(status int) {
	if !s.closing.CompareAndSwap(nil, &End{Status: status}) {
		return
	}
	// A process that is killed outright leaves its lock files in the shared folders.
	// The run has not ended yet, so every limit still applies to what it does now.
	noneLeft := s.main != nil && s.main.exited() && control.WasLast(s.main.Process) && s.limits.commands.Load() == 0
	if !noneLeft && s.alive.Err() == nil && !s.config.Daemon && !s.isPaused() {
		s.terminate(0, leftoverGrace)
	}
	s.end(status, "")
}

// contain ends a run that has done what it may not. Nothing in it runs or
// sends again, and its files stay as they are.
func (s *Sandbox) contain(reason string) {
	s.cutNetwork()
	s.revokeSecrets()
	_ = s.pause() // a wall that will not pause is killed all the same
	if !fault.Off("kill-on-breach") {
		s.end(StatusKilled, reason)
	}
}

// Wait returns when the sandbox is gone. The error says what Glassroom failed
// to do; a Result comes with it all the same.
func (s *Sandbox) Wait() (Result, error) {
	<-s.done
	return s.result, s.err
}

func (s *Sandbox) supervise() {
	if s.awaitTimeLimit() {
		s.timeUp()
	}
	s.takeDown()
}

// watchWall comes before the first command. A kernel whose file server has ended would wait for ever to start it.
func (s *Sandbox) watchWall() error {
	s.wallWatched = true
	var watching sync.WaitGroup
	watching.Go(func() {
		select {
		case <-s.alive.Done():
		case err := <-s.wall.Broken():
			s.wallBroken.Store(true)
			s.wallFailed(err)
		}
	})
	s.onClose(func() error { watching.Wait(); return nil })
	return nil
}

// wallFailed ends a run whose wall has stopped by itself.
func (s *Sandbox) wallFailed(err error) {
	if errors.Is(err, isolation.ErrOutOfMemory) {
		s.limits.group.Load().OutOfMemory()
	}
	if !s.checkMemory() {
		s.fail(fmt.Errorf("the sandbox stopped: %w", err))
	}
}

func (s *Sandbox) takeDown() {
	end := s.ending()
	s.result.Status, s.result.Reason = end.Status, end.Reason
	s.countKills()
	ended := time.Now()
	errs := []error{end.err, s.stopWall(end)}
	s.endSteering()
	// Only now have all of the wall's reports arrived.
	if end.Status == StatusKilled && end.Reason == "" {
		s.result.Reason = s.killedSince(ended.Add(-killWindow)).reason
	}
	for _, step := range slices.Backward(s.undo) {
		errs = append(errs, step())
	}
	s.err = errors.Join(errs...)
	close(s.done)
}

const (
	// leftoverGrace is how long the processes that a finished run has left have between SIGTERM and SIGKILL.
	leftoverGrace = time.Second
	// outputGrace is how long killed commands have to deliver their output.
	outputGrace = time.Second
	// flushTimeout is how long a kernel has to write out the files that it has cached.
	flushTimeout = 30 * time.Second
)

func (s *Sandbox) stopWall(end *End) (err error) {
	if s.wall == nil {
		return nil
	}
	paused := s.isPaused() // for good, now that the run has ended
	s.saveWorktrees(s.session != nil && !paused && end.Reason == "")
	grace := time.Duration(0)
	if s.session != nil && !paused && !s.wallBroken.Load() {
		grace = flushTimeout
		saveRoot := s.spec.Ephemeral && end.Status == 0
		if saveRoot || s.main != nil && !s.main.exited() {
			s.killWorkload()
		}
		if saveRoot {
			err = s.saveRoot()
		}
	}
	if s.session != nil {
		s.session.Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	s.wall.Destroy(ctx)
	return err
}

// killWorkload has the guest init kill everything else. If it will not, the
// wall's own destruction does.
func (s *Sandbox) killWorkload() {
	ctx, cancel := context.WithTimeout(context.Background(), outputGrace)
	defer cancel()
	if s.ask(ctx, &control.Request{Op: control.OpShutdown}) == nil && s.main != nil {
		select {
		case <-s.main.done:
		case <-ctx.Done():
		}
	}
}

// saveRoot keeps the changes to an ephemeral root, for `image commit`.
func (s *Sandbox) saveRoot() error {
	path := s.run.Path("root.tar")
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		err = errors.Join(s.wall.SaveRoot(f), f.Close())
	}
	if err != nil {
		s.notice(fmt.Sprintf("the root's changes could not be kept for `image commit`: %v", err))
		if err := os.Remove(path); !os.IsNotExist(err) {
			return err
		}
	}
	return nil
}
