package fleet

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
)

// records bounds the ended runs that stay on disk. Each key has a count of its
// own, so that none can push out another's.
type records struct {
	mu   sync.Mutex
	kept map[string][]string // run ids by key, oldest first
	// strays says that a start has failed, which may leave a run whose id nobody knows.
	strays atomic.Bool
}

// load closes the runs of a server that died, and counts those that are kept. It returns all runs, oldest first.
func (rs *records) load(f *Fleet) []*store.Run {
	st := f.config.Store
	f.warn("cleaning up", errors.Join(supervisor.Recover(st), st.Sweep()))
	rs.kept = map[string][]string{}
	runs, err := st.List()
	f.warn("listing runs", err)
	slices.SortFunc(runs, func(a, b *store.Run) int { return a.Info().Started.Compare(b.Info().Started) })
	for _, run := range runs {
		if info := run.Info(); info.Owner != "" && !info.State.Live() {
			rs.add(f, run)
		}
	}
	return runs
}

// removeStrays removes the runs that failed to start. The cause has been logged.
func (rs *records) removeStrays(f *Fleet) {
	if !rs.strays.Swap(false) {
		return
	}
	runs, _ := f.config.Store.List() // a run that cannot be read is not known to be ours
	for _, run := range runs {
		if info := run.Info(); info.Owner == poolOwner && !info.State.Live() {
			rs.remove(f, run)
		}
	}
}

func (rs *records) ended(f *Fleet, id string) {
	if run, err := f.config.Store.Get(id); err == nil {
		rs.add(f, run)
	}
}

func (rs *records) add(f *Fleet, run *store.Run) {
	owner := run.Info().Owner
	if owner == poolOwner {
		rs.remove(f, run)
		return
	}
	if f.config.KeepRecords == 0 {
		return
	}
	rs.mu.Lock()
	kept, oldest := append(rs.kept[owner], run.ID), ""
	if len(kept) > f.config.KeepRecords {
		oldest, kept = kept[0], kept[1:]
	}
	rs.kept[owner] = kept
	rs.mu.Unlock()
	if oldest == "" {
		return
	}
	// It may have been removed by hand, and its id given to another run.
	if run, err := f.config.Store.Get(oldest); err == nil && run.Info().Owner == owner {
		rs.remove(f, run)
	}
}

// remove spares evidence, and changes that wait for review.
func (rs *records) remove(f *Fleet, run *store.Run) {
	if !run.Info().Evidence && !run.HasUnapplied() {
		f.warn("removing an old record", run.Remove())
	}
}
