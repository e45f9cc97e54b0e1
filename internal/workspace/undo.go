package workspace

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// ErrNothingApplied reports that a run has no apply to undo.
var ErrNothingApplied = errors.New("nothing of the run has been applied")

// EditedError reports that undoing would destroy edits made since the apply.
type EditedError struct{ Paths []string }

func (e *EditedError) Error() string {
	return fmt.Sprintf("%d of the applied paths have been changed since, such as %s", len(e.Paths), e.Paths[0])
}

// Undone is what an undo did.
type Undone struct {
	// Restored counts files and refs.
	Restored int `json:"restored"`
	// Kept are the paths that stay as the user has edited them.
	Kept []string `json:"kept,omitempty"`
}

// Undo reverses every apply of the run, whose changes are then unapplied again.
// If the user has since edited an applied path it does nothing and returns an
// *EditedError, unless keepEdits has it leave just those paths alone.
func (w *Workspace) Undo(keepEdits bool) (Undone, error) { return w.undo(math.MaxInt, keepEdits) }

// UndoLast is Undo for the last apply alone.
func (w *Workspace) UndoLast(keepEdits bool) (Undone, error) { return w.undo(1, keepEdits) }

func (w *Workspace) undo(count int, keepEdits bool) (undone Undone, err error) {
	journals, err := w.journals()
	if err != nil {
		return undone, err
	}
	if len(journals) == 0 {
		return undone, ErrNothingApplied
	}
	journals = journals[max(len(journals)-count, 0):]
	site, closeAll, err := w.site(false)
	if err != nil {
		return undone, err
	}
	defer closeAll()
	// A path that two applies wrote is judged by the later.
	seen, edited := map[journal.Place]bool{}, map[journal.Place]bool{}
	for _, j := range slices.Backward(journals) {
		steps, err := j.Edited(site, seen)
		if err != nil {
			return undone, err
		}
		for _, step := range steps {
			edited[unitOf(step)] = true
			undone.Kept = append(undone.Kept, w.name(step.Root, step.Path))
		}
		for group := range j.Refs {
			names, moved, err := editedRefs(j, site, group, seen)
			if err != nil {
				return undone, err
			}
			for _, name := range names {
				edited[group], undone.Kept = true, append(undone.Kept, w.name(group.Root, name))
			}
			if !edited[group] {
				undone.Restored += moved
			}
		}
		for _, step := range j.Steps {
			if step.Before.Kind == tree.None && step.After.Kind == tree.None {
				continue
			}
			seen[journal.Place{Root: step.Root, Path: step.Path}] = true
			folder := (&Change{Old: step.Before.Entry, New: step.After.Entry}).isFolder()
			if !folder && !step.Object && !step.Minor && !step.Ref && !edited[unitOf(step)] {
				undone.Restored++
			}
		}
	}
	if len(undone.Kept) > 0 && !keepEdits {
		return Undone{}, &EditedError{undone.Kept}
	}
	if !w.settled() && !w.run.Info().State.Live() {
		// On a full disk this waits until the undo has made room.
		_ = w.run.Update(func(info *store.Info) { info.Changes.State = store.Unapplied })
	}
	for _, j := range slices.Backward(journals) {
		// The layer comes first, so that the sandbox is never without its work.
		if j.Checkpoint != 0 && !w.isDropped() {
			err = w.withKeeper(Keeper.Unsettle)
		}
		if err == nil {
			err = w.undoJournal(j, site, edited)
		}
		if err != nil {
			return Undone{}, fmt.Errorf("%w; fix the cause, then run `glassroom undo %s` again", err, w.run.ID)
		}
	}
	return undone, errors.Join(w.settlePending(), w.recount())
}

func (w *Workspace) name(root int, path string) string {
	return (&view{Root: w.root(root), number: root}).name(path)
}

// keeper says which steps an undo leaves: those of edited groups, and the
// objects of a repository that has been used since, as they may be in use.
func (w *Workspace) keeper(j *journal.Journal, site journal.Site, edited map[journal.Place]bool) func(journal.Step) bool {
	known, _ := w.known()
	wrote, indexes := map[journal.Place]bool{}, map[journal.Place]bool{}
	for _, step := range j.Steps {
		place := journal.Place{Root: step.Root, Path: step.Path}
		wrote[place], indexes[place] = true, step.IndexHash != 0
	}
	used := map[journal.Place]bool{}
	for group := range j.Groups {
		v := &view{number: group.Root, project: site.Projects[group.Root], started: j.Started, known: known}
		used[group] = v.usedSince(strings.TrimSuffix(group.Path, repoGroup), func(path string) bool {
			// Even `git status` rewrites an index; one with other entries is in edited.
			return strings.Contains(path, j.Token) || indexes[journal.Place{Root: group.Root, Path: path}] ||
				// What an interrupted journal wrote is not yet known.
				j.Status != journal.Applied && wrote[journal.Place{Root: group.Root, Path: strings.TrimSuffix(path, ".lock")}]
		})
	}
	// A sandbox that has gone on from replayed commits has them only in the project, and they need the other objects.
	for _, step := range j.Steps {
		if j.Checkpoint != 0 && step.Object && step.Content != nil {
			used[unitOf(step)] = true
		}
	}
	return func(step journal.Step) bool { return edited[unitOf(step)] || step.Object && used[unitOf(step)] }
}

// unitOf returns what is undone or kept as one: a repository, or a path.
func unitOf(step journal.Step) journal.Place {
	if strings.HasSuffix(step.Group, repoGroup) {
		return journal.Place{Root: step.Root, Path: step.Group}
	}
	return journal.Place{Root: step.Root, Path: step.Path}
}

// usedSince reports whether git has written a ref, log or index below dir.
func (v *view) usedSince(dir string, ours func(path string) bool) bool {
	names, _ := v.project.List(dir)
	return slices.ContainsFunc(names, func(name string) bool {
		path := subpath.Join(dir, name)
		e, _ := v.project.Stat(path)
		if e.Kind == tree.Dir {
			return !slices.Contains([]string{"objects", "modules", "lfs", "hooks"}, name) && v.usedSince(path, ours)
		}
		return v.edited(path, e) && !ours(path)
	})
}
