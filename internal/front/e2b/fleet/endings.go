package fleet

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// Reasons for which a run ends, as its record, `ls`, the log and its client have them.
const (
	reasonPausedAtTimeout = store.ReasonPaused + " at its timeout"
	reasonInterrupted     = store.ReasonPaused + " until the server is back"
	reasonPodPaused       = store.ReasonPaused + ", as its pod was stopped"
	reasonRevoked         = "its key was revoked"
	reasonServerDied      = "the server died before it had saved it"
)

// maxEndings is how many sandboxes the fleet can still say the end of.
const maxEndings = 10_000

// endings remembers why the latest sandboxes ended, for clients that come late.
type endings struct {
	mu    sync.Mutex
	byID  map[string]ending
	order []string // oldest first
}

type ending struct{ owner, cause string }

func (e *endings) add(id string, end ending) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.byID == nil {
		e.byID = map[string]ending{}
	}
	e.byID[id], e.order = end, append(e.order, id)
	if len(e.order) > maxEndings {
		delete(e.byID, e.order[0])
		e.order = e.order[1:]
	}
}

func (e *endings) get(id string) (ending, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	end, ok := e.byID[id]
	return end, ok
}

// load learns from the kept runs, oldest first, how the sandboxes of earlier servers ended.
func (e *endings) load(f *Fleet, runs []*store.Run) {
	last := map[string]*store.Run{}
	for _, run := range runs {
		last[run.Info().Sandbox] = run
	}
	for _, run := range runs {
		switch info := run.Info(); {
		case info.Sandbox == "" || last[info.Sandbox] != run || f.Find(info.Sandbox) != nil:
		case info.State == store.Crashed:
			e.add(info.Sandbox, ending{info.Owner, reasonServerDied})
			if info.Started.After(f.lastStart) {
				f.config.Notice(fmt.Sprintf("sandbox %s has ended: %s", info.Sandbox, reasonServerDied))
			}
		case info.Exit != nil && !strings.HasPrefix(info.Reason, store.ReasonPaused):
			e.add(info.Sandbox, ending{info.Owner, causeForClient(*info.Exit, info.Reason)})
		}
	}
}

// causeForClient leaves out the text of a failure, which may hold details of the host.
func causeForClient(status int, reason string) string {
	if status == control.StatusFailed {
		return "it crashed, and the server's log has the cause"
	}
	return reason
}

// errEnded has the words "was not found", by which the SDKs know a dead sandbox.
func errEnded(id, cause string) error {
	return refusal.New(http.StatusNotFound, "sandbox %q was not found; it has ended: %s", id, cause)
}

// Gone refuses a call to any key's sandbox that is no more, with the cause if that is known.
func (f *Fleet) Gone(id string) error {
	if end, ok := f.endings.get(id); ok {
		return errEnded(id, end.cause)
	}
	return NotFound(id)
}

// Over returns why the run has ended, as a refusal, or nil if it has not before ctx ends.
func (r *Run) Over(ctx context.Context) error {
	select {
	case <-r.Ending():
	case <-ctx.Done():
	}
	if !r.Ended() {
		return nil
	}
	return r.errEnded()
}

// errEnded is for a run that has Ended.
func (r *Run) errEnded() error {
	switch cause := causeForClient(r.Cause()); {
	case strings.HasPrefix(cause, reasonInterrupted):
		return refusal.New(http.StatusServiceUnavailable, "sandbox %s is %s; try again then", r.sandbox, cause)
	case strings.HasPrefix(cause, store.ReasonPaused):
		return refusal.New(http.StatusNotFound, "sandbox %s is %s, so a running one was not found; connect to it first", r.sandbox, cause)
	default:
		return errEnded(r.sandbox, cause)
	}
}

// noteInLastRun has `ls`, and a later server, tell what became of a sandbox that had no run.
func (s *Sandbox) noteInLastRun(reason string) {
	run, err := s.fleet.config.Store.Get(s.about.Run)
	if err != nil || run.Info().Sandbox != s.id || run.Info().State != store.Exited {
		return // its record has been removed, or has a crash to tell
	}
	s.fleet.warn("noting the end of sandbox "+s.id, run.Update(func(info *store.Info) { info.Reason = reason }))
}
