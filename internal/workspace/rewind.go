package workspace

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/checkpoint"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Rewind puts the layer back to a checkpoint. What it has until then becomes one first.
func (w *Workspace) Rewind(number int) error {
	if err := errors.Join(w.checkNotDropped(), w.settlePending()); err != nil {
		return err
	}
	err := w.withKeeper(func(k Keeper) error { return k.Rewind(number) })
	if err != nil || w.run.Info().State.Live() {
		return err
	}
	w.meta.Reverts = nil
	if err := errors.Join(w.saveMeta(), w.setChanges(store.Changes{State: store.Unapplied})); err != nil {
		return err
	}
	return w.recount()
}

func (w *Workspace) checkNotDropped() error {
	if w.isDropped() {
		return fmt.Errorf("the changes of run %s are %s", w.run.ID, w.run.Info().Changes.State)
	}
	return nil
}

// Checkpoint takes a checkpoint of the layer as it is, unless the newest is just so, and returns its number.
func (w *Workspace) Checkpoint() (number int, err error) {
	if err := w.checkNotDropped(); err != nil {
		return 0, err
	}
	err = w.withKeeper(func(k Keeper) (err error) {
		number, err = k.Keep()
		return err
	})
	return number, err
}

// ReviewCheckpoints lists what the sandbox of a run changed from one checkpoint to another. It needs no layer.
func ReviewCheckpoints(run *store.Run, from, to int) (*Review, error) {
	history, err := checkpoint.Open(run.CheckpointDir())
	if err != nil {
		return nil, err
	}
	w := &Workspace{run: run}
	if err := errors.Join(w.checkKept(history, from), w.checkKept(history, to)); err != nil {
		return nil, err
	}
	r, project := &Review{runID: run.ID}, &view{Root: Root{Path: run.Info().Project}}
	for _, d := range history.Compare(from, to) {
		c := &Change{Path: d.Path, Old: d.Before.Entry, New: d.After.Entry, view: project, before: d.Before.Read, after: d.After.Read}
		switch _, ref, isRef := strings.Cut("/"+d.Path, "/refs/"); {
		case checkpoint.InGit(d.Place):
			if why := movedRef(c); isRef && why != "" && !strings.Contains("/"+d.Path, "/logs/") {
				r.Moved = append(r.Moved, Notice{Path: "refs/" + ref, Why: why})
			}
		case !risk.IsCache(d.Path) && !c.hasSameContent():
			c.Folded = packagesAround(d.Path)
			c.InBulk = c.Folded != ""
			r.Changes = append(r.Changes, c)
		}
	}
	return r, nil
}

// movedRef words the change to the file of a ref.
func movedRef(c *Change) string {
	const short = 7
	old, _ := c.readOld(maxSmallFile) // what cannot be read is like no ref
	now, _ := c.readNew(maxSmallFile)
	if len(now) == 0 || slices.Equal(old, now) {
		return ""
	} else if len(old) == 0 {
		return fmt.Sprintf("it is made, at %.*s", short, now)
	}
	return fmt.Sprintf("it moves from %.*s to %.*s", short, old, short, now)
}

func (c *Change) hasSameContent() bool {
	if c.Old.Kind != tree.File || c.New.Kind != tree.File || c.Old.Mode != c.New.Mode || c.Old.Size != c.New.Size {
		return false
	}
	old, errOld := c.readOld(maxCompared)
	now, errNow := c.readNew(maxCompared)
	return errOld == nil && errNow == nil && slices.Equal(old, now)
}

// packagesAround returns the outermost folder of installed packages that a path is in, if any.
func packagesAround(path string) (top string) {
	for ; risk.InPackage(path); path = subpath.Parent(path) {
		top = path
	}
	return top
}

// Branch gives a new run a layer that starts as a checkpoint of another. That one keeps all that it has, and may be live.
func Branch(run, earlier *store.Run, number int, o Options) (*Workspace, error) {
	if earlier.Info().Evidence {
		return nil, fmt.Errorf("run %s was contained, and its files are kept as evidence; start afresh", earlier.ID)
	}
	if len(o.Roots) == 0 || o.Roots[0] != earlier.Info().Project {
		return nil, fmt.Errorf("a checkpoint of run %s can be continued only in %s, in the workspace mode review", earlier.ID, earlier.Info().Project)
	}
	history, err := checkpoint.Open(earlier.CheckpointDir())
	if err == nil {
		err = (&Workspace{run: earlier}).checkReachable(history, number)
	}
	if err != nil {
		return nil, err
	}
	w, err := Create(run, o)
	if err != nil {
		return nil, err
	}
	w.meta.Started = earlier.Info().Started
	if old, err := Open(earlier); err == nil {
		// What was hidden from that run must not be taken for deleted.
		w.meta.Started, w.meta.Hide, w.meta.Show = old.meta.Started, old.meta.Hide, old.meta.Show
	}
	if err = history.Build(number, w.uppersIn(run.LayerDir())); err == nil {
		err = w.ready(true)
	}
	w.meta.Hide, w.meta.Show = o.Hide, o.Show
	return w, errors.Join(err, w.saveMeta())
}
