package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

func reviewCommands() []*cobra.Command {
	return []*cobra.Command{newDiffCommand(), newApplyCommand(), newUndoCommand(), newDiscardCommand()}
}

// withLayer holds and decrypts a run while work uses its layer.
func withLayer(run *store.Run, identityFiles []string, work func(*workspace.Workspace) error) (err error) {
	release, err := run.Hold()
	if err != nil {
		return err
	}
	defer release()
	reseal, err := unsealRun(run, identityFiles)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, reseal()) }()
	w, err := openLayer(run)
	if err != nil {
		return err
	}
	return work(w)
}

func openLayer(run *store.Run) (*workspace.Workspace, error) {
	w, err := workspace.Open(run)
	if !errors.Is(err, workspace.ErrNoLayer) {
		return w, err
	}
	if info := run.Info(); info.Changes.State == store.Continued {
		return nil, fmt.Errorf("a later run took over the changes of run %s; `glassroom ls` shows it", run.ID)
	} else if info.Workspace != "" && info.Workspace != "review" {
		return nil, fmt.Errorf("run %s kept no changes to review, since its workspace mode was %s%s", run.ID, info.Workspace, otherUnapplied(run))
	}
	return nil, fmt.Errorf("run %s kept no changes to review%s", run.ID, otherUnapplied(run))
}

// nothingLeft says why a run has no changes.
func nothingLeft(run *store.Run) string {
	what := "changed nothing"
	switch run.Info().Changes.State {
	case store.Applied:
		what = "has been applied"
	case store.Discarded:
		what = "has been discarded"
	case store.Continued:
		what = "was continued by a later run"
	case store.Unapplied:
		what = "has nothing left to apply"
	}
	return fmt.Sprintf("run %s %s%s", run.ID, what, otherUnapplied(run))
}

func otherUnapplied(run *store.Run) string {
	ids, _ := run.Store().Unapplied(run.Info().Project)
	if ids = slices.DeleteFunc(ids, func(id string) bool { return id == run.ID }); len(ids) == 0 {
		return ""
	}
	return fmt.Sprintf("; run %s has unapplied changes: glassroom diff %[1]s", ids[0])
}

// describeChanges puts a summary in words: "3 files, 1 deleted, 1 held back".
func describeChanges(s workspace.Summary) string {
	var parts []string
	if s.Changed > 0 {
		parts = append(parts, patch.Count(s.Changed, "file"))
	}
	if s.Deleted > 0 {
		parts = append(parts, fmt.Sprintf("%d deleted", s.Deleted))
	}
	if s.Repos > 0 {
		parts = append(parts, "git changes")
	}
	if s.Held > 0 {
		parts = append(parts, fmt.Sprintf("%d held back", s.Held))
	}
	if parts == nil {
		return "nothing"
	}
	return strings.Join(parts, ", ")
}

// runAndPaths reads the arguments [RUN] [--] [PATH...]. A first word that could
// be either is a run only if it is a whole id or name, or names no file.
func runAndPaths(cmd *cobra.Command, args []string) (*store.Run, pathFilter, error) {
	dash := cmd.ArgsLenAtDash()
	if dash > 1 {
		return nil, nil, errors.New("only a run can come before --")
	}
	ref := ""
	if dash == 1 || dash < 0 && len(args) > 0 && namesRun(args[0]) {
		ref, args = args[0], args[1:]
	}
	run, err := openTidyRun(cmd, ref)
	if err != nil {
		return nil, nil, err
	}
	var paths pathFilter
	for _, arg := range args {
		paths = append(paths, projectPath(run, arg))
	}
	return run, paths, nil
}

func namesRun(word string) bool {
	named, err := openRun(word)
	if err == nil && (word == named.ID || word == named.Info().Name) {
		return true
	}
	if _, err := os.Lstat(word); err == nil || strings.Contains(word, "/") {
		return false
	}
	if newest, err := openRun(""); err == nil {
		if w, err := workspace.Open(newest); err == nil && w.Has(projectPath(newest, word)) {
			return false
		}
	}
	return err == nil || !strings.Contains(word, ".")
}

// projectPath makes a path full. It is relative to the current folder if that
// is in the run's project, and to the project otherwise.
func projectPath(run *store.Run, path string) string {
	project := run.Info().Project
	if filepath.IsAbs(path) {
		if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
			return filepath.Join(dir, filepath.Base(path))
		}
		return filepath.Clean(path)
	}
	cwd, _ := os.Getwd()
	cwd, _ = filepath.EvalSymlinks(cwd)
	if _, inside := tree.Within(cwd, project); !inside {
		cwd = project
	}
	return filepath.Join(cwd, path)
}

// pathFilter chooses what lies at or below some full paths. With none, it
// chooses everything.
type pathFilter []string

func (f pathFilter) covers(path string) bool {
	return len(f) == 0 || slices.ContainsFunc(f, func(dir string) bool {
		_, ok := tree.Within(path, dir)
		return ok
	})
}

// choose returns the chosen part of a review. A path that chooses nothing is an error.
func (f pathFilter) choose(r *workspace.Review) ([]*workspace.Change, []*workspace.Repo, error) {
	changes := slices.DeleteFunc(slices.Clone(r.Changes), func(c *workspace.Change) bool {
		return !f.covers(c.Abs()) && (c.Partner == nil || !f.covers(c.Partner.Abs()))
	})
	repos := slices.DeleteFunc(slices.Clone(r.Repos), func(r *workspace.Repo) bool { return !f.covers(r.Abs()) })
	for _, path := range f {
		one := pathFilter{path}
		if !slices.ContainsFunc(changes, func(c *workspace.Change) bool { return one.covers(c.Abs()) }) &&
			!slices.ContainsFunc(repos, func(r *workspace.Repo) bool { return one.covers(r.Abs()) }) {
			return nil, nil, fmt.Errorf("the run has no unapplied change to %s; `glassroom diff --stat` lists what it has", path)
		}
	}
	return changes, repos, nil
}
