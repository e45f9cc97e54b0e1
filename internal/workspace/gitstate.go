package workspace

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// gitUnit is the HEAD, refs, index and logs of a repository, once the layer has
// all of them (layer.Marks.OwnsGit). They are kept or dropped as one.
type gitUnit struct {
	// dirs is the git folder, then those of its linked worktrees.
	dirs []string
	// needed says that some of it is an unapplied change, or tells of a conflict.
	needed bool
}

// noteGitState takes note of an upper folder that stands over the project's of the same path.
func (v *view) noteGitState(dir string, marks layer.Marks) {
	parent, name := subpath.Split(subpath.Parent(dir))
	state := v.gitDirs[parent]
	switch {
	case name == "worktrees" && state != nil && state.dirs[0] == parent:
	case marks.OwnsGit:
		state = &gitUnit{}
		v.gitStates = append(v.gitStates, state)
	default:
		return
	}
	state.dirs, v.gitDirs[dir] = append(state.dirs, dir), state
}

// gitStateOf returns the state that a path is part of, or nil.
func (v *view) gitStateOf(path string) *gitUnit {
	for len(v.gitDirs) > 0 && path != "" {
		dir, name := subpath.Split(path)
		if state := v.gitDirs[dir]; state != nil && layer.IsGitState(name) {
			return state
		}
		path = dir
	}
	return nil
}

func (v *view) inGitState(path string) bool { return v.gitStateOf(path) != nil }

// gitStateNames returns the project's names of git's state in a folder whose state the layer has.
// None of them shows through, so the sandbox needs no whiteout to remove one.
func (v *view) gitStateNames(dir string) []string {
	if v.gitDirs[dir] == nil {
		return nil
	}
	names, _ := v.project.List(dir) // a worktree's folder may be new
	return slices.DeleteFunc(names, func(name string) bool { return !layer.IsGitState(name) })
}

// sameIndex reports whether c is an index that stages the same as its base.
func (v *view) sameIndex(c *Change) bool {
	dir, name := subpath.Split(c.Path)
	state := v.gitDirs[dir]
	if name != "index" || state == nil || !c.Base.is(tree.File) || c.New.Kind != tree.File {
		return false
	}
	hash := readConfig(v.project, subpath.Join(state.dirs[0], "config")).Hash()
	data, err := c.Base.Read(gitfile.MaxIndex)
	base, baseErr := parseIndex(data, err, hash)
	data, err = c.readNew(gitfile.MaxIndex)
	now, err := parseIndex(data, err, hash)
	return baseErr == nil && err == nil && base.Equal(now)
}

// entriesOf returns the paths of the state's own entries in the upper folder.
func (v *view) entriesOf(state *gitUnit) (paths []string, err error) {
	for _, dir := range state.dirs {
		names, err := v.upper.List(dir)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if layer.IsGitState(name) {
				paths = append(paths, subpath.Join(dir, name))
			}
		}
	}
	return paths, nil
}

// dropGitStates lets each state that is not needed follow the project again.
func (v *view) dropGitStates() error {
	for _, state := range v.gitStates {
		if !state.needed {
			if err := v.dropGitState(state); err != nil {
				return err
			}
		}
	}
	return nil
}

// dropGitState removes the mark first, and each folder in one step, so that
// what a crash leaves does not read as deleted refs.
func (v *view) dropGitState(state *gitUnit) error {
	paths, err := v.entriesOf(state)
	if err != nil {
		return err
	}
	for _, dir := range state.dirs {
		if err := v.unmark(dir, layer.XattrOwnsGit); err != nil {
			return err
		}
	}
	trash := v.Upper + ".dropped"
	for _, path := range paths {
		if v.upper.Kind(path) != tree.Dir {
			err = errors.Join(err, v.upper.Remove(path))
			continue
		}
		// Moving a folder writes to it.
		err = errors.Join(err, store.RemoveTree(trash), v.upper.Chmod(path, 0o700),
			v.upper.At(path, func(dir int, name string) error { return unix.Renameat(dir, name, unix.AT_FDCWD, trash) }))
	}
	return errors.Join(err, store.RemoveTree(trash))
}

// unmark removes a mark from an upper folder of any mode.
func (v *view) unmark(dir, mark string) error {
	remove := func(fd int) error { return unix.Fremovexattr(fd, mark) }
	err := v.upper.With(dir, remove)
	if errors.Is(err, os.ErrPermission) {
		e, _ := v.upper.Stat(dir)
		err = errors.Join(v.upper.Chmod(dir, 0o700), v.upper.With(dir, remove), v.upper.Chmod(dir, e.Mode))
	}
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) {
		return nil
	}
	return err
}

// marker stands for the repository among the paths that an apply leaves over.
// The run may have moved a ref although no file of the layer differs from the project's.
func (r *Repo) marker() string { return r.Dir + repoGroup }

// partMarker stands for one ref or checkout, where an apply has left only some. With no name, it says that there are such.
func (r *Repo) partMarker(name string) string { return r.marker() + "\x00" + name }

// wants reports whether a ref or checkout is yet to be applied.
func (r *Repo) wants(name string) bool {
	v := r.view
	if v.left[r.partMarker("")] {
		return v.left[r.partMarker(name)]
	}
	// A journal of version 1 may list only the files.
	return v.wanted(r.marker()) || r.state == nil && len(r.all) > 0
}

// isState reports whether a path of the repository is one of git's state, whoever has that.
func (r *Repo) isState(path string) bool {
	rel, _ := subpath.Rel(path, r.Dir)
	_, rest := gitfile.SplitWorktree(rel)
	top, _, _ := strings.Cut(rest, "/")
	return layer.IsGitState(top)
}
