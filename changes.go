package glassroom

import (
	"context"
	"errors"
	"io"

	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
	"github.com/glassroom-sandbox/glassroom/internal/record/seal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/review"
)

// Change is a file, a link or a git repository that a run has changed.
// The workload chose its paths, so they may have any character in them.
type Change struct {
	// Path is relative to the project, or absolute if it is outside.
	Path string
	// Status is added, changed, deleted, renamed or refused, or git for a repository's commits, refs and index.
	Status string
	// From is the old path of a renamed file.
	From string

	// Held is why it is applied only with ApplyOptions.Risky, if so.
	Held string
	// Conflict is why the project's version would stay, if so.
	Conflict string
	// Refused is why it is never applied, if so.
	Refused string
}

// Changes lists what a run has changed and is not yet applied. The run may be live.
func (s State) Changes(run string) (changes []Change, err error) {
	err = s.read(run, nil, func(_ *workspace.Review, part workspace.Part) error {
		for _, e := range (patch.Style{Unfold: true}).Entries(part.Changes) {
			changes = append(changes, Change{
				Path: e.Path, Status: e.Status, From: e.From, Held: e.Held, Conflict: e.Conflict, Refused: e.Refused,
			})
		}
		for _, repo := range part.Repos {
			changes = append(changes, Change{Path: repo.Name(), Status: "git", Held: repo.Held, Refused: repo.Refused})
		}
		return nil
	})
	return changes, err
}

// DiffFormat is what Diff writes.
type DiffFormat int

const (
	// DiffPatch is a patch that `git apply` accepts.
	DiffPatch DiffFormat = iota
	// DiffStat is one line for each file.
	DiffStat
	// DiffJSON is the report of `glassroom diff --json`.
	DiffJSON
)

// DiffOptions changes what Diff writes. The zero value is an exact patch.
type DiffOptions struct {
	// Paths, if any, limits it to the changes at or below them. They are absolute, or
	// relative to the project. One that has no change is an error.
	Paths  []string
	Format DiffFormat
	// All also shows the files of installed packages and build output, and every commit in full.
	All bool
	// Terminal makes it safe to show, and so no longer exact: control characters are
	// spelt out, and binary files only named. Color adds colour.
	Terminal, Color bool
}

// Diff writes what a run has changed and is not yet applied. The run may be live.
// If there is no change it writes nothing, except as DiffJSON.
func (s State) Diff(w io.Writer, run string, options DiffOptions) error {
	return s.read(run, options.Paths, func(all *workspace.Review, part workspace.Part) error { return options.write(w, all, part) })
}

func (o DiffOptions) write(w io.Writer, all *workspace.Review, part workspace.Part) error {
	style := patch.Style{Screen: o.Terminal || o.Color, Colour: o.Color, Unfold: o.All || len(o.Paths) > 0}
	printer := patch.New(w, style)
	switch {
	case o.Format == DiffJSON:
		return chain.WriteInertJSON(w, style.Report(all.RunID(), all.Summary(), part))
	case len(part.Changes)+len(part.Repos)+len(part.Moved) == 0:
	case o.Format == DiffStat:
		printer.Stat(part)
	default:
		printer.Diff(part)
	}
	return printer.Flush()
}

// read gives show all of a run's changes, and those at paths.
func (s State) read(name string, paths []string, show func(*workspace.Review, workspace.Part) error) error {
	run, err := s.find(name)
	if err != nil {
		return err
	}
	read := func(layer *workspace.Workspace) error { return review.Read(layer, review.InProject(run, paths), show) }
	if run.Info().Sealed {
		return s.withLayer(run, read)
	}
	// Without the lock, so that a slow reader, such as a pager, does not block Apply.
	layer, err := review.Open(run)
	if err != nil {
		return err
	}
	return read(layer)
}

// withLayer locks and decrypts a run while work uses its changes.
func (s State) withLayer(run *store.Run, work func(*workspace.Workspace) error) (err error) {
	identities, err := seal.ReadIdentities(s.IdentityFiles)
	if err != nil {
		return err
	}
	release, err := run.Lock()
	if err != nil {
		return err
	}
	defer release()
	reseal, err := seal.Open(run, identities)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, reseal()) }()
	layer, err := review.Open(run)
	if err != nil {
		return err
	}
	layer.Supervisor = liveKeeper{context.Background(), run, s.Via}
	return work(layer)
}
