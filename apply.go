package glassroom

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/review"
)

// ApplyOptions chooses what Apply writes. The zero value is all that is not held back.
type ApplyOptions struct {
	// Paths is as in DiffOptions.
	Paths []string
	// Risky also applies files that could run on the host later, and the changes of a run that was contained.
	Risky bool
	// Markers writes conflicts into the files, as git does, and not beside them.
	Markers bool
	// Confirm, if set, is asked about each change first. After an error, nothing is applied.
	Confirm func(Proposal) (bool, error)
}

// Proposal is a file, a folder of installed packages or a repository that Apply is about to change.
type Proposal struct {
	// Name says what it is, in a line that is safe to show.
	Name string
	// Risky says that some of it is there only because of ApplyOptions.Risky.
	Risky bool
	print func(w io.Writer, printer *patch.Printer)
}

// Show writes the change for a terminal. It works only until Confirm returns.
func (p Proposal) Show(w io.Writer, color bool) error {
	printer := patch.New(w, patch.Style{Screen: true, Colour: color})
	p.print(w, printer)
	return printer.Flush()
}

// Applied is what Apply did. As JSON it is the report of `glassroom apply --json`.
type Applied struct {
	// Resumed says that it first finished an apply that had been interrupted.
	Resumed bool   `json:"resumed,omitempty"`
	Written Counts `json:"applied"`
	Commits int    `json:"commits"`
	// Left is what remains unapplied.
	Left Counts `json:"left"`

	Conflicts []Note `json:"conflicts,omitempty"` // the project's version stays
	Held      []Note `json:"held,omitempty"`      // applied only with Risky
	Refused   []Note `json:"refused,omitempty"`   // never applied
	Flagged   []Note `json:"flagged,omitempty"`   // applied, and worth a look
	Skipped   []Note `json:"skipped,omitempty"`   // FIFOs, sockets and devices
	Merged    []Note `json:"merged,omitempty"`    // with what the user changed meanwhile
	// Waiting is the files that are kept out of a checkout which the user has moved on.
	Waiting []Note `json:"waiting,omitempty"`
	// Finish is how to take up work that went to a branch.
	Finish []FinishStep `json:"finish,omitempty"`
}

// Counts sums up changes.
type Counts struct {
	Changed int `json:"changed"` // files, added or changed
	Deleted int `json:"deleted"`
	Held    int `json:"held"`  // how many of those are applied only with Risky
	Repos   int `json:"repos"` // git repositories
}

// Note says what happened to a path or a git ref.
type Note struct {
	Path string `json:"path"`
	Why  string `json:"why"`
	// Beside is where the sandbox's side of a conflict is.
	Beside string `json:"beside,omitempty"`
	// Markable says that Markers can show the conflict in the file, and Marked that it has.
	Markable bool `json:"markable,omitempty"`
	Marked   bool `json:"marked,omitempty"`
}

// FinishStep is a shell command for the user to run in Dir, once After, if set, is true.
type FinishStep struct {
	Dir     string `json:"dir"`
	Command string `json:"command"`
	After   string `json:"after,omitempty"`
}

// Clean reports whether all that was asked for could be applied. What is held back was not asked for.
func (a Applied) Clean() bool {
	return len(a.Conflicts)+len(a.Refused) == 0 && (len(a.Waiting) == 0 || len(a.Held) > 0)
}

// Apply writes the changes of a run to its project, as one transaction. Of a live run it
// takes those so far, from one moment. The run goes on, and the next Apply brings only what is new.
// What the user has changed meanwhile is merged. A conflict is no error: see Applied.Clean.
func (s State) Apply(run string, options ApplyOptions) (Applied, error) {
	found, err := s.find(run)
	if err != nil {
		return Applied{}, err
	}
	if found.Info().Evidence && !options.Risky {
		return Applied{}, errclass.Denied("run %s was contained; read `glassroom log %[1]s --kind alert` and its diff, "+
			"and add --risky if you still want its changes", found.ID)
	}
	how := workspace.ApplyOptions{Risky: options.Risky, Markers: options.Markers}
	if len(options.Paths) > 0 || options.Confirm != nil {
		chosen := &choice{ApplyOptions: options, changes: map[*workspace.Change]bool{}, repos: map[*workspace.Repo]bool{}}
		how.Choose = func(all *workspace.Review) error { return chosen.make(all, review.InProject(found, options.Paths)) }
		how.Pick = func(c *workspace.Change) bool { return chosen.changes[c] }
		how.PickRepo = func(r *workspace.Repo) bool { return chosen.repos[r] }
	}
	var result workspace.Result
	err = s.withLayer(found, func(layer *workspace.Workspace) (err error) {
		result, err = layer.Apply(how)
		return err
	})
	return appliedOf(result), err
}

func appliedOf(r workspace.Result) Applied {
	notes := func(notices []workspace.Notice) (notes []Note) {
		for _, notice := range notices {
			notes = append(notes, Note(notice))
		}
		return notes
	}
	applied := Applied{
		Resumed: r.Resumed, Written: Counts(r.Applied), Commits: r.Commits, Left: Counts(r.Left),
		Conflicts: notes(r.Conflicts), Held: notes(r.Held), Refused: notes(r.Refused), Flagged: notes(r.Flagged),
		Skipped: notes(r.Skipped), Merged: notes(r.Merged), Waiting: notes(r.Waiting),
	}
	for _, step := range r.Finish {
		applied.Finish = append(applied.Finish, FinishStep(step))
	}
	return applied
}

// choice is the part of a run's changes that the caller wants.
type choice struct {
	ApplyOptions
	changes map[*workspace.Change]bool
	repos   map[*workspace.Repo]bool
	err     error // Confirm's, after which it is not asked again
}

func (c *choice) make(all *workspace.Review, paths review.Paths) error {
	part, err := paths.Choose(all)
	if err != nil {
		return err
	}
	var style patch.Style
	folds := map[string]bool{}
	for _, fold := range style.Folds(part.Changes) {
		folds[fold.Path] = c.ask(fold.Path+"/", false, func(w io.Writer, _ *patch.Printer) { fmt.Fprintln(w, plain.Line(fold.String())) })
	}
	for _, change := range part.Changes {
		switch {
		case change.Refused != "" || change.Held != "" && !c.Risky:
		case !style.Shown(change) || change.Partner != nil && change.Deleted():
			c.changes[change] = folds[change.Folded]
		default:
			risky := change.Held != "" || change.Partner != nil && change.Partner.Held != ""
			c.changes[change] = c.ask(change.Name(), risky, func(_ io.Writer, printer *patch.Printer) { printer.ProposeChange(change) })
		}
	}
	for _, repo := range part.Repos {
		if repo.Refused == "" && (repo.Held == "" || c.Risky) {
			c.repos[repo] = c.ask("the changes to "+repo.Name(), c.Risky && repo.HasHeld(), func(_ io.Writer, printer *patch.Printer) {
				printer.ProposeRepo(repo)
			})
		}
	}
	return c.err
}

func (c *choice) ask(name string, risky bool, print func(io.Writer, *patch.Printer)) (yes bool) {
	if c.Confirm == nil {
		return true
	}
	if c.err == nil {
		yes, c.err = c.Confirm(Proposal{Name: plain.Line(name), Risky: risky, print: print})
	}
	return yes
}

// Undone is what Undo did.
type Undone struct {
	// Restored counts files and git refs.
	Restored int `json:"restored"`
	// Kept is the paths that stay as the user has edited them.
	Kept []string `json:"kept,omitempty"`
}

// EditedError is Undo's error for paths that the user has edited since they were applied.
type EditedError struct{ Paths []string }

func (e *EditedError) Error() string {
	return "nothing is undone, since that would destroy later edits to " + plain.Line(strings.Join(e.Paths, ", "))
}

// Undo puts the project back as it was before a run was applied; the run's changes are
// then unapplied again. If the user has since edited an applied path, it undoes
// nothing and returns an *EditedError, unless keepEdits has it leave just those alone.
func (s State) Undo(run string, keepEdits bool) (Undone, error) {
	return s.undo(run, keepEdits, (*workspace.Workspace).Undo)
}

// UndoLast is Undo for the run's last apply alone.
func (s State) UndoLast(run string, keepEdits bool) (Undone, error) {
	return s.undo(run, keepEdits, (*workspace.Workspace).UndoLast)
}

func (s State) undo(run string, keepEdits bool, undo func(*workspace.Workspace, bool) (workspace.Undone, error)) (Undone, error) {
	found, err := s.find(run)
	if err != nil {
		return Undone{}, err
	}
	var undone workspace.Undone
	err = s.withLayer(found, func(layer *workspace.Workspace) (err error) {
		undone, err = undo(layer, keepEdits)
		return err
	})
	if edited, ok := errors.AsType[*workspace.EditedError](err); ok {
		err = &EditedError{edited.Paths}
	} else if errors.Is(err, workspace.ErrNothingApplied) {
		err = fmt.Errorf("nothing of run %s is applied; `glassroom ls` shows which runs are", found.ID)
	}
	return Undone(undone), err
}

// Discard drops the unapplied changes of a run that has ended, and what it added to the project's cache.
// It returns false if no changes were left.
func (s State) Discard(run string) (discarded bool, err error) {
	found, err := s.find(run)
	if err != nil {
		return false, err
	}
	if found.Info().Evidence {
		return false, errclass.Denied("run %s was contained, and its files are kept as evidence; "+
			"`glassroom rm --force %[1]s` removes it", found.ID)
	}
	// A run with nothing to review can still have added to the cache.
	if found.HasCached() && !found.Info().State.Live() && !found.HasUnapplied() {
		return false, found.DropCached()
	}
	err = s.withLayer(found, func(layer *workspace.Workspace) error {
		info := found.Info()
		if !info.State.Live() && info.Changes.State != "" && info.Changes.State != store.Unapplied {
			return nil
		}
		discarded = true
		return layer.Discard()
	})
	return discarded && err == nil, err
}
