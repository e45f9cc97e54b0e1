package workspace

import (
	"errors"
	"fmt"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// ApplyOptions choose what to apply. The zero value is all that is not held.
type ApplyOptions struct {
	// Risky also applies what would run on the host later.
	Risky bool
	// Markers has a conflict in a text file written into it, and not beside it. That
	// includes the conflicts of an earlier apply whose other side is still there.
	Markers bool
	// Choose, unless nil, sees the review first. Its error stops the apply.
	Choose func(*Review) error
	// Pick and PickRepo, unless nil, say what to apply.
	Pick     func(*Change) bool
	PickRepo func(*Repo) bool
}

func (o ApplyOptions) picks(r *Repo) bool { return o.PickRepo == nil || o.PickRepo(r) }

// Notice is something to tell the user about a path or ref.
type Notice struct {
	Path string `json:"path"`
	Why  string `json:"why"`
	// Beside is where the sandbox's side of a conflict now is.
	Beside string `json:"beside,omitempty"`
	// Markable says that ApplyOptions.Markers can show the conflict in the file, and Marked that it has.
	Markable bool `json:"markable,omitempty"`
	Marked   bool `json:"marked,omitempty"`
}

// Result is what an apply did.
type Result struct {
	// Resumed says that it first finished an apply that had been interrupted.
	Resumed bool    `json:"resumed,omitempty"`
	Applied Summary `json:"applied"`
	Commits int     `json:"commits"`
	// Left is what remains unapplied.
	Left      Summary  `json:"left"`
	Conflicts []Notice `json:"conflicts,omitempty"`
	Held      []Notice `json:"held,omitempty"`
	Refused   []Notice `json:"refused,omitempty"`
	Flagged   []Notice `json:"flagged,omitempty"`
	Skipped   []Notice `json:"skipped,omitempty"` // FIFOs, sockets and devices
	// Merged is the files and branches that have both the user's changes and the run's.
	Merged []Notice `json:"merged,omitempty"`
	// Waiting is the files that are kept out of a checkout that is not the run's, and Finish is how to make it so.
	Waiting []Notice `json:"waiting,omitempty"`
	Finish  []Finish `json:"finish,omitempty"`
}

func errBlocked(name string) error {
	return fmt.Errorf("%s cannot be written, since the project has a file where it needs a folder; move that file away", name)
}

// site opens the roots for a journal.
func (w *Workspace) site(withLayers bool) (site journal.Site, closeAll func(), err error) {
	if _, err := w.checkProject(); err != nil {
		return site, nil, err
	}
	closeAll = func() {
		for _, t := range slices.Concat(site.Projects, site.Layers) {
			t.Close()
		}
	}
	for _, root := range w.Roots() {
		t, err := openProject(root.Path)
		if err == nil {
			t.Force, site.Projects = true, append(site.Projects, t)
		}
		if err == nil && withLayers {
			if t, err = tree.Open(root.Upper); err == nil {
				t.Force, site.Layers = true, append(site.Layers, t)
			}
		}
		if err != nil {
			closeAll()
			return site, nil, err
		}
	}
	site.Wrote = func(places []journal.Place) error { return w.remember(site.Projects, places) }
	if site.BetweenWrites = w.betweenWrites; w.betweenWrites == nil {
		site.BetweenWrites = func() error { return nil }
	}
	return site, closeAll, nil
}

// Apply writes changes to the project, as one transaction: if it fails it is
// reversed, and if it is interrupted the next Apply or Undo picks it up. It
// keeps run.json true. Of a live run it applies a checkpoint that it takes now.
func (w *Workspace) Apply(o ApplyOptions) (result Result, err error) {
	live := w.run.Info().State.Live()
	if live && w.Supervisor == nil || w.settled() {
		return result, w.finished()
	}
	if err := w.noteWorktreesOfCrash(); err != nil {
		return result, err
	}
	resumed, err := w.resume()
	if err = errors.Join(err, w.settlePending()); err != nil {
		return result, err
	}
	if live {
		result, err = w.applyLive(o)
	} else if result, err = w.apply(o); err == nil {
		err = w.noteState(result.Left)
	}
	result.Resumed = resumed
	return result, err
}

func (w *Workspace) applyLive(o ApplyOptions) (result Result, err error) {
	var number int
	err = w.withKeeper(func(k Keeper) (err error) {
		number, err = k.Freeze()
		return err
	})
	if err == nil {
		result, err = w.frozenAt(number).apply(o)
	}
	if failed := w.settlePending(); failed != nil && err == nil {
		err = fmt.Errorf("the changes are applied, but the sandbox could not go on from them: %w; apply again", failed)
	}
	if err != nil {
		return result, err
	}
	return result, w.recount()
}

func (w *Workspace) apply(o ApplyOptions) (result Result, err error) {
	w.reopenConflicts = o.Markers
	r, err := w.reviewFlat()
	w.reopenConflicts = false
	if err != nil {
		return result, err
	}
	defer r.Close()
	if o.Choose != nil {
		if err := o.Choose(r); err != nil {
			return result, err
		}
	}
	record, result, err := w.plan(r, o)
	if err != nil {
		return Result{}, err
	}
	if len(record.Steps) > 0 || len(result.Conflicts) > 0 || !result.Applied.Empty() {
		skipped, err := w.transact(record)
		if err != nil {
			return Result{}, err
		}
		for _, step := range skipped {
			result.Conflicts = append(result.Conflicts, Notice{
				Path: r.views[step.Root].name(step.Path), Why: "it changed during the apply; apply again",
			})
		}
		if len(skipped) > 0 {
			if result.Left, err = w.Summary(); err != nil {
				return result, err
			}
		}
	}
	return result, nil
}

// recount records in run.json what is left, if the run has ended.
func (w *Workspace) recount() error {
	if err := w.run.Reload(); err != nil || w.settled() || w.run.Info().State.Live() {
		return err
	}
	left, err := w.Summary()
	if err != nil {
		return err
	}
	return w.noteState(left)
}

// noteState records in run.json what is left.
func (w *Workspace) noteState(left Summary) error {
	changes, err := w.Changes(left)
	if err != nil {
		return err
	}
	return w.setChanges(changes)
}

// Changes returns what run.json is to say of a run that has this left to apply.
func (w *Workspace) Changes(left Summary) (store.Changes, error) {
	journals, err := w.journals()
	changes := left.Changes()
	if left.Empty() && len(journals) > 0 {
		changes = w.run.Info().Changes
		changes.State = store.Applied
		if !slices.ContainsFunc(journals, func(j *journal.Journal) bool { return !j.OnlyConflicts }) {
			changes.State = store.Conflicted
		}
	}
	return changes, err
}

// resume finishes the journal that a crash left, in the direction it was going.
func (w *Workspace) resume() (resumed bool, err error) {
	journals, err := w.journals()
	if err != nil || w.unfinished(journals) == nil {
		return false, err
	}
	j := journals[len(journals)-1]
	site, closeAll, err := w.frozenAt(j.Checkpoint).site(j.Status == journal.Applying)
	if err != nil {
		return false, err
	}
	defer closeAll()
	if j.Status == journal.Undoing {
		return false, w.undoJournal(j, site, nil)
	}
	if _, err := j.Apply(site); err != nil {
		return false, fmt.Errorf("%w; %w", err, w.unfinished(journals))
	}
	return true, nil
}

func (w *Workspace) transact(record journal.Record) (skipped []journal.Step, err error) {
	site, closeAll, err := w.site(true)
	if err != nil {
		return nil, err
	}
	defer closeAll()
	// So that nothing prunes the run while its journal is open.
	if w.run.Info().Changes.State != store.Unapplied {
		if err := w.setChanges(store.Changes{State: store.Unapplied}); err != nil {
			return nil, err
		}
	}
	j, err := journal.Begin(w.run.UndoDir(), record)
	if err != nil {
		return nil, err
	}
	if skipped, err = j.Apply(site); err == nil {
		return skipped, nil
	}
	if undoErr := j.Undo(site, func(journal.Step) bool { return false }); undoErr != nil {
		return nil, fmt.Errorf("%w; putting the project back failed too (%w); "+
			"fix the cause, then run `glassroom apply %s` or `glassroom undo %[3]s`", err, undoErr, w.run.ID)
	}
	return nil, fmt.Errorf("%w; the project is as it was", err)
}
