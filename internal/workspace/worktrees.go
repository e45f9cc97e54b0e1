package workspace

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// maxWorktrees bounds the worktrees of one root that are looked at.
const maxWorktrees = 256

// OutsideWorktrees returns the paths, in the sandbox, of the git worktrees that
// the run has added outside the roots. They may have been removed by hand since.
func (w *Workspace) OutsideWorktrees() (paths []string) {
	roots := w.Roots()
	for _, root := range roots {
		for _, path := range root.addedWorktrees() {
			if !slices.ContainsFunc(roots, func(r Root) bool { return subpath.Within(path, r.Path) }) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func (r Root) addedWorktrees() (paths []string) {
	upper := tree.Try(r.Upper)
	defer upper.Close()
	for _, dir := range []string{".git/worktrees", "worktrees"} {
		names, _ := upper.List(dir) // most runs have no such folder
		for _, name := range names[:min(len(names), maxWorktrees)] {
			member := subpath.Join(dir, name)
			data, _ := upper.Read(member+"/gitdir", gitfile.MaxRefFile)
			path := filepath.Clean(under(subpath.Join(r.Path, member), string(bytes.TrimSpace(data))))
			if filepath.Base(path) == ".git" && !bytes.Contains(data, []byte{0}) {
				paths = append(paths, filepath.Dir(path))
			}
		}
	}
	return paths
}

// NoteWorktrees lists in run.json the worktrees that the run left in its home,
// which is then not thrown away, and those that the caller has found elsewhere.
func (w *Workspace) NoteWorktrees(elsewhere []store.Worktree) error {
	info := w.run.Info()
	found := slices.Concat(info.Worktrees, elsewhere)
	for _, path := range w.OutsideWorktrees() {
		if rel, inside := subpath.Rel(path, w.meta.Home); inside && w.meta.Home != "" {
			if worktree := (store.Worktree{Path: path, Kept: cmp.Or(rel, "."), Home: info.Home}); !slices.Contains(found, worktree) {
				found = append(found, worktree)
			}
		}
	}
	found = slices.DeleteFunc(found, func(worktree store.Worktree) bool {
		return worktree.Kept != "" && entryIn(w.run.HomeOf(worktree), worktree.Kept+"/.git").Kind == tree.None
	})
	if slices.Equal(found, info.Worktrees) {
		return nil
	}
	return w.run.Update(func(info *store.Info) { info.Worktrees = found })
}

// noteWorktreesOfCrash does what the supervisor did not live to, before the home would be dropped.
func (w *Workspace) noteWorktreesOfCrash() error {
	if w.run.Info().State != store.Crashed {
		return nil
	}
	return w.NoteWorktrees(nil)
}

// takeWorktrees has the worktrees of a throw-away home follow it to the run that continues.
func takeWorktrees(run, earlier *store.Run) error {
	var taken, left []store.Worktree
	for _, worktree := range earlier.Info().Worktrees {
		if worktree.InOwnHome() {
			taken = append(taken, worktree)
		} else {
			left = append(left, worktree)
		}
	}
	if len(taken) == 0 {
		return nil
	}
	if err := run.Update(func(info *store.Info) { info.Worktrees = taken }); err != nil {
		return err
	}
	return earlier.Update(func(info *store.Info) { info.Worktrees = left })
}
