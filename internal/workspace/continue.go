package workspace

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// Continue gives a new run the unapplied changes and the throw-away home of an
// earlier one, which the caller must not have locked. If there are no such changes,
// the layer is a fresh one.
// With no roots, there is no layer and only the home is taken.
//
// From here on the new run has the only copy: finish it, never remove it.
func Continue(run, earlier *store.Run, o Options) (*Workspace, error) {
	release, err := earlier.Lock()
	if err != nil {
		return nil, err
	}
	defer release()
	old := &Workspace{run: earlier}
	if err := old.finished(); err != nil {
		return nil, err
	}
	if earlier.Info().Sealed {
		return nil, fmt.Errorf("run %s is encrypted; apply its changes first", earlier.ID)
	}
	if earlier.Info().Evidence {
		return nil, fmt.Errorf("run %s was contained, and its files are kept as evidence; start afresh", earlier.ID)
	}
	if earlier.Info().Changes.State == store.Continued {
		return nil, fmt.Errorf("a later run has taken over the changes of run %s; continue from that one", earlier.ID)
	}
	var w *Workspace
	switch unapplied := earlier.HasUnapplied(); {
	case unapplied && len(o.Roots) == 0:
		err = fmt.Errorf("run %s has unapplied changes, which only a run in the workspace mode review can start from", earlier.ID)
	case unapplied:
		if old, err = Open(earlier); err == nil {
			w, err = old.handOver(run, o)
		}
	case len(o.Roots) > 0:
		w, err = Create(run, o)
	}
	if err != nil {
		return nil, err
	}
	if err := unix.Rename(earlier.HomeDir(), run.HomeDir()); err != nil && !errors.Is(err, unix.ENOENT) {
		return w, fmt.Errorf("take over the home of run %s: %w", earlier.ID, err)
	}
	if err := takeWorktrees(run, earlier); err != nil {
		return w, err
	}
	if old.meta.V != 0 {
		err = old.setChanges(store.Changes{State: store.Continued})
	}
	return w, err
}

func (w *Workspace) handOver(run *store.Run, o Options) (*Workspace, error) {
	original, err := w.checkProject()
	if err == nil && !original {
		err = distrustTimes(run)
	}
	if err != nil {
		return nil, err
	}
	if !slices.EqualFunc(w.Roots(), o.Roots, func(r Root, path string) bool { return r.Path == path }) {
		return nil, fmt.Errorf("run %s shared other folders (its workspace is %s), so it cannot be continued here",
			w.run.ID, w.root(0).Path)
	}
	journals, err := w.journals()
	if err == nil {
		err = w.unfinished(journals)
	}
	if err != nil {
		return nil, err
	}
	// What was applied must show through from the project again, and what was
	// hidden must not be taken for deleted.
	flattenInto := len(journals) > 0 || !slices.Equal(o.Hide, w.meta.Hide) || !slices.Equal(o.Show, w.meta.Show)
	if err := w.ready(flattenInto); err != nil {
		return nil, err
	}
	for _, root := range w.Roots() {
		if err := errors.Join(store.RemoveTree(root.Work), os.Mkdir(root.Work, 0o700)); err != nil {
			return nil, err
		}
	}
	if err := store.RemoveTree(w.path(baseIndexFile)); err != nil {
		return nil, err
	}
	if err := os.Rename(w.run.LayerDir(), run.LayerDir()); err != nil {
		return nil, err
	}
	next := &Workspace{run: run, meta: w.meta}
	next.meta.V, next.meta.Hide, next.meta.Show, next.meta.Home = metaVersion, o.Hide, o.Show, o.Home
	next.meta.Reverts = nil
	if len(journals) > 0 {
		// Undo needs to know the roots.
		err = w.saveMeta()
	}
	return next, errors.Join(err, next.saveMeta())
}

// ready leaves the layer with no more than its unapplied changes and their
// bases, in the present format. flattenInto rewrites it whatever its format.
func (w *Workspace) ready(flattenInto bool) error {
	r, err := w.look()
	if err != nil {
		return err
	}
	defer r.Close()
	for _, v := range r.views {
		if len(v.orphans) > 0 {
			return fmt.Errorf("run %s cannot be continued because of %s: %s", w.run.ID, v.orphans[0].Name(), v.orphans[0].Refused)
		}
		flattenInto = flattenInto || slices.ContainsFunc(v.changes, func(c *Change) bool { return c.idle })
	}
	if i := slices.IndexFunc(r.Changes, func(c *Change) bool { return c.Waits != "" }); i >= 0 {
		return fmt.Errorf("run %s cannot be continued yet, since %s", w.run.ID, r.Changes[i].Waits)
	}
	for _, v := range r.views {
		if err := v.renewBases(r.allRepos); err != nil {
			return err
		}
	}
	if flattenInto || w.meta.V < metaVersion || r.hasRedirects() {
		err = w.flatten(r)
	} else {
		err = r.dropUnchanged()
	}
	for _, v := range r.views {
		if err == nil {
			err = v.compactBases()
		}
	}
	return err
}
