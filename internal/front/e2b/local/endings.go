package local

import (
	"fmt"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const reasonServerDied = "the server died before it had saved it"

// maxEndings is how many sandboxes the server can still say the end of.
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
	e.byID[id], e.order = end, append(e.order, id)
	if len(e.order) > maxEndings {
		delete(e.byID, e.order[0])
		e.order = e.order[1:]
	}
}

// explain refuses a call to a sandbox that is gone. It gives the cause if that is
// known, and the sandbox was the owner's. Traffic has no key, and passes an empty owner.
func (e *endings) explain(id, owner string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if end, ok := e.byID[id]; ok && (owner == "" || end.owner == owner) {
		return fleet.Ended(id, end.cause)
	}
	return fleet.NotFound(id)
}

// loadEndings learns from the kept runs, oldest first, how the sandboxes of earlier servers ended.
func (b *Backend) loadEndings(runs []*store.Run) {
	last := map[string]*store.Run{}
	for _, run := range runs {
		last[run.Info().Sandbox] = run
	}
	for _, run := range runs {
		switch info := run.Info(); {
		case info.Sandbox == "" || last[info.Sandbox] != run || b.find(info.Sandbox) != nil:
		case info.State == store.Crashed:
			b.endings.add(info.Sandbox, ending{info.Owner, reasonServerDied})
			if info.Started.After(b.lastStart) {
				b.config.Notice(fmt.Sprintf("sandbox %s has ended: %s", info.Sandbox, reasonServerDied))
			}
		case info.Exit != nil && !strings.HasPrefix(info.Reason, store.ReasonPaused):
			b.endings.add(info.Sandbox, ending{info.Owner, runner.CauseForClient(*info.Exit, info.Reason)})
		}
	}
}

// noteInLastRun has `ls`, and a later server, tell what became of a sandbox that had no run.
func (s *sandbox) noteInLastRun(reason string) {
	run, err := s.backend.config.Store.Get(s.about.Run)
	if err != nil || run.Info().Sandbox != s.id || run.Info().State != store.Exited {
		return // its record has been removed, or has a crash to tell
	}
	s.backend.warn("noting the end of sandbox "+s.id, run.Update(func(info *store.Info) { info.Reason = reason }))
}
