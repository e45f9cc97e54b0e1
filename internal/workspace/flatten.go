package workspace

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// hasRedirects reports whether the layer takes files from the project's folders, as one of version 1 can.
func (r *Review) hasRedirects() bool {
	return slices.ContainsFunc(r.views, func(v *view) bool { return len(v.redirects) > 0 })
}

// flatten restates each root as its unapplied changes, path by path, with no
// redirects, and no opaque folders but those of git's state. The review is
// then out of date.
func (w *Workspace) flatten(r *Review) error {
	for _, v := range r.views {
		next := v.Upper + ".next"
		err := errors.Join(store.RemoveTree(next), os.Mkdir(next, 0o700))
		if err == nil {
			err = v.flattenInto(next)
		}
		if err == nil {
			err = unix.Renameat2(unix.AT_FDCWD, next, unix.AT_FDCWD, v.Upper, unix.RENAME_EXCHANGE)
		}
		if err := errors.Join(err, store.RemoveTree(next)); err != nil {
			return fmt.Errorf("rewrite the layer of run %s: %w", w.run.ID, err)
		}
	}
	return nil
}

// flattener builds the upper folder that is to replace a view's.
type flattener struct {
	*view
	next *tree.Tree
	top  tree.Entry
	// modes has the folders that are made. They get their modes last.
	modes  map[string]uint32
	copied bool
}

func (v *view) flattenInto(path string) (err error) {
	s := &flattener{view: v}
	if s.next, err = tree.Open(path); err != nil {
		return err
	}
	defer s.next.Close()
	s.next.Force = true
	if s.top, err = v.upper.Stat(""); err != nil {
		return err
	}
	s.modes = map[string]uint32{"": s.top.Mode}
	if err := s.mark("", layer.Marks{Implied: s.top.Mode == v.startMode}); err != nil {
		return err
	}
	if err := s.addChanges(); err != nil {
		return err
	}
	for _, state := range v.gitStates {
		if state.needed {
			if err := s.addGitState(state); err != nil {
				return err
			}
		}
	}
	if s.copied {
		err = s.next.With("", unix.Syncfs)
	}
	for dir, mode := range s.modes {
		err = errors.Join(err, s.next.Chmod(dir, mode))
	}
	return err
}

func (s *flattener) addChanges() (err error) {
	covered := "" // the last path that stands for all below it
	for _, c := range s.changes {
		if c.Path == "" || c.Skipped() || c.idle || covered != "" && subpath.Within(c.Path, covered) ||
			!layer.ValidPath(c.Path) || s.inGitState(c.Path) {
			continue
		}
		if err := s.folder(subpath.Parent(c.Path)); err != nil {
			return err
		}
		switch {
		case c.New.Kind == tree.Dir:
			if err := s.folder(c.Path); err != nil {
				return err
			}
			continue
		case c.unread:
			// It stays refused, but what it contains is not lost.
			if s.upper.Kind(c.Path) == tree.File || slices.Contains(s.orphans, c) {
				err = s.linkAll(c.Path)
			}
		case c.Deleted():
			err = s.next.At(c.Path, layer.MakeWhiteout)
		case c.from == "":
			err = s.next.Link(c.Path, s.upper, c.Path)
		default:
			as := c.New
			as.UID, as.GID = s.top.UID, s.top.GID
			err, s.copied = s.next.Copy(c.Path, as, s.project, c.from, nil), true
		}
		if covered = c.Path; err != nil {
			return err
		}
	}
	return nil
}

func (s *flattener) addGitState(state *gitUnit) error {
	paths, err := s.entriesOf(state)
	for _, dir := range state.dirs {
		marks, markErr := s.marks(dir)
		err = errors.Join(err, markErr, s.folder(dir), s.mark(dir, layer.Marks{OwnsGit: marks.OwnsGit}))
	}
	for _, path := range paths {
		err = errors.Join(err, s.linkAll(path))
	}
	return err
}

// folder makes a folder and those above it.
func (s *flattener) folder(dir string) error {
	if _, made := s.modes[dir]; made {
		return nil
	}
	if err := s.folder(subpath.Parent(dir)); err != nil {
		return err
	}
	c, base, now := s.byPath[dir], s.bases[dir], s.now(dir)
	switch {
	case c != nil && c.New.Kind == tree.Dir:
		return s.mkdir(dir, now.Mode, layer.Marks{})
	case base.is(tree.Dir):
		now.Mode = base.Mode
	case now.Kind != tree.Dir:
		now.Mode = 0o755
	}
	return s.mkdir(dir, now.Mode, layer.Marks{Implied: true})
}

func (s *flattener) mkdir(dir string, mode uint32, marks layer.Marks) error {
	s.modes[dir] = mode
	if err := s.next.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return s.mark(dir, marks)
}

func (s *flattener) mark(dir string, marks layer.Marks) error {
	return s.next.With(dir, func(fd int) (err error) {
		// A sandbox that root started may own its layer under another id.
		_ = unix.Fchown(fd, int(s.top.UID), int(s.top.GID))
		switch {
		case marks.Opaque:
			return layer.SetOpaque(fd)
		case marks.Redirect != "":
			return layer.SetRedirect(fd, marks.Redirect)
		case marks.OwnsGit:
			return layer.SetOwnsGit(fd)
		case marks.Implied:
			return layer.SetImplied(fd)
		}
		return nil
	})
}

// linkAll carries over an entry of the layer, and all below it, as it is.
func (s *flattener) linkAll(path string) error {
	e, err := s.upper.Stat(path)
	switch {
	case err != nil || e.Kind == tree.Special || !layer.ValidPath(path):
		return err
	case e.Kind == tree.Whiteout:
		return s.next.At(path, layer.MakeWhiteout)
	case e.Kind != tree.Dir:
		return s.next.Link(path, s.upper, path)
	}
	marks, err := s.marks(path)
	if err != nil {
		return err
	}
	if err := s.mkdir(path, e.Mode, marks); err != nil {
		return err
	}
	names, err := s.upper.List(path)
	for _, name := range names {
		err = errors.Join(err, s.linkAll(subpath.Join(path, name)))
	}
	return err
}
