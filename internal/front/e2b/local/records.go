package local

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// records bounds the ended runs that stay on disk. Each key has a count of its
// own, so that none can push out another's.
type records struct {
	mu   sync.Mutex
	kept map[string][]string // run ids by key, oldest first
	// startFailed says that a start has failed, which may leave a run whose id nobody knows.
	startFailed atomic.Bool
}

// loadRecords closes the runs of a server that died, and counts those that are kept. It returns all runs, oldest first.
func (b *Backend) loadRecords() []*store.Run {
	st := b.config.Store
	b.warn("cleaning up", errors.Join(glassroom.State{Dir: st.Dir()}.Recover(), st.Sweep()))
	b.records.kept = map[string][]string{}
	runs, err := st.List()
	b.warn("listing runs", err)
	slices.SortFunc(runs, func(a, b *store.Run) int { return a.Info().Started.Compare(b.Info().Started) })
	for _, run := range runs {
		if info := run.Info(); info.Owner != "" && !info.State.Live() {
			b.addRecord(run)
		}
	}
	return runs
}

// removeFailedStarts removes the runs that failed to start. The cause has been logged.
func (b *Backend) removeFailedStarts() {
	if !b.records.startFailed.Swap(false) {
		return
	}
	runs, _ := b.config.Store.List() // a run that cannot be read is not known to be ours
	for _, run := range runs {
		if info := run.Info(); info.Owner == runner.Unassigned && !info.State.Live() {
			b.removeRecord(run)
		}
	}
}

// keepRecordOf waits until a run is gone.
func (b *Backend) keepRecordOf(r *runner.Run) {
	_, err := r.Wait()
	b.warn("run "+r.ID(), err)
	b.keepRecord(r.ID())
}

// keepRecord is for a run that has ended.
func (b *Backend) keepRecord(id string) {
	if run, err := b.config.Store.Get(id); err == nil {
		b.addRecord(run)
	}
}

func (b *Backend) addRecord(run *store.Run) {
	owner := run.Info().Owner
	if owner == runner.Unassigned {
		b.removeRecord(run)
		return
	}
	if b.config.KeepRecords == 0 {
		return
	}
	b.records.mu.Lock()
	kept, oldest := append(b.records.kept[owner], run.ID), ""
	if len(kept) > b.config.KeepRecords {
		oldest, kept = kept[0], kept[1:]
	}
	b.records.kept[owner] = kept
	b.records.mu.Unlock()
	if oldest == "" {
		return
	}
	// It may have been removed by hand, and its id given to another run.
	if run, err := b.config.Store.Get(oldest); err == nil && run.Info().Owner == owner {
		b.removeRecord(run)
	}
}

// removeRecord keeps evidence, and changes that wait for review.
func (b *Backend) removeRecord(run *store.Run) {
	if !run.Info().Evidence && !run.HasUnapplied() {
		b.warn("removing an old record", run.Remove())
	}
}
