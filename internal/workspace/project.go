package workspace

import (
	"fmt"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// projectPath is where the project is now. A run of format 1 cannot have
// followed a move, and only its layer has the path exactly.
func (w *Workspace) projectPath() string {
	if info := w.run.Info(); info.Identity != (store.Identity{}) {
		return info.Project
	}
	return string(w.meta.Roots[0].Path)
}

// checkProject refuses a project that has gone, or that another folder has
// replaced. original is false if the folder is accepted but may not be the very
// one that the changes began in, so that the times of its files say nothing.
func (w *Workspace) checkProject() (original bool, err error) {
	info, match := w.run.Info(), store.Unknown
	if info.Identity != (store.Identity{}) || w.projectPath() == info.Project {
		if match, err = w.run.CheckProject(); err != nil {
			return false, err
		}
	}
	if err := w.findGitFolder(); err != nil {
		return false, err
	}
	return !info.Adopted && (match == store.Same || match == store.Unknown && !w.projectCameLater()), nil
}

// projectCameLater reports whether the project's folder was made, or renamed
// into place, after the layer. A rename changes the folder and its parent, but
// not its entries.
func (w *Workspace) projectCameLater() bool {
	top, parent := entryIn(w.projectPath(), ""), entryIn(filepath.Dir(w.projectPath()), "")
	started := w.meta.Started.UnixNano()
	parentChanged := parent.Kind == tree.None || parent.MTime > started
	return top.Kind == tree.None || top.Born > started || top.CTime > started && top.CTime != top.MTime && parentChanged
}

// entryIn describes a path in a folder. What cannot be seen is not there.
func entryIn(dir, path string) tree.Entry {
	t := tree.Try(dir)
	defer t.Close()
	e, _ := t.Stat(path)
	return e
}

// findGitFolder updates the path of the second root, the git folder of a linked
// worktree or a submodule, which can move with the project or without it.
func (w *Workspace) findGitFolder() error {
	if len(w.meta.Roots) < 2 {
		return nil
	}
	roots, _, err := Roots(w.projectPath())
	if err != nil {
		return err
	}
	if len(roots) > 1 {
		w.meta.Roots[1].Path = []byte(roots[1])
		return nil
	}
	project, err := tree.Open(roots[0])
	if err != nil {
		return err
	}
	defer project.Close()
	// A worktree that was moved by hand still points into the folder that the run shared.
	shared := string(w.meta.Roots[1].Path)
	if own, err := ownGitDir(project); err == nil && subpath.Within(own, shared) {
		return nil
	}
	return fmt.Errorf("run %s shared the git folder %s, to which %s/.git no longer leads; "+
		"if the repository has moved, run `git worktree repair %[3]s` in it", w.run.ID, shared, roots[0])
}

// distrustTimes has a run that takes over changes go on doubting their project.
func distrustTimes(run *store.Run) error {
	return run.Update(func(info *store.Info) { info.Adopted = true })
}
