package workspace

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// flatten restates the layer as its unapplied changes, path by path, with no
// redirects or opaque folders. Unless always is set, it does so only where
// there are redirects: a kernel overlay cannot follow them, and applying a
// rename takes away what they point to.
func (w *Workspace) flatten(journals []*journal.Journal, always bool) error {
	r, err := w.scan(journals)
	if err != nil {
		return err
	}
	defer r.Close()
	for _, v := range r.views {
		if !always && len(v.redirects) == 0 {
			continue
		}
		next := v.Upper + ".next"
		err := errors.Join(store.RemoveTree(next), os.Mkdir(next, 0o700))
		if err == nil {
			err = v.restate(next)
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

func (v *view) restate(path string) error {
	next, err := tree.Open(path)
	if err != nil {
		return err
	}
	defer next.Close()
	next.Force = true
	top, err := v.upper.Stat("")
	if err != nil {
		return err
	}
	// A sandbox that root started may own its layer under another id.
	own := func(fd int) error { return unix.Fchown(fd, int(top.UID), int(top.GID)) }
	_ = next.With("", own)
	made := map[string]bool{"": true}
	var makeFolder func(dir string) error
	makeFolder = func(dir string) error {
		if made[dir] {
			return nil
		}
		made[dir] = true
		if err := makeFolder(tree.Parent(dir)); err != nil {
			return err
		}
		err := next.Mkdir(dir, v.now(dir).Mode)
		_ = next.With(dir, own)
		return err
	}
	covered, copied := "", false // covered is the last path that stands for all below it
	for _, c := range v.changes {
		if c.Path == "" || c.Skipped() || covered != "" && within(c.Path, covered) || !layer.ValidPath(c.Path) {
			continue
		}
		if err := makeFolder(tree.Parent(c.Path)); err != nil {
			return err
		}
		switch {
		case c.New.Kind == tree.Dir:
			if err := makeFolder(c.Path); err != nil {
				return err
			}
			continue
		case c.unread:
			// It stays refused, but a file is not lost.
			if v.upper.Kind(c.Path) == tree.File {
				err = next.Link(c.Path, v.upper, c.Path)
			}
		case c.Deleted():
			err = next.At(c.Path, layer.MakeWhiteout)
		case c.from == "":
			err = next.Link(c.Path, v.upper, c.Path)
		default:
			as := c.New
			as.UID, as.GID = top.UID, top.GID
			err, copied = next.Copy(c.Path, as, v.project, c.from, nil), true
		}
		if covered = c.Path; err != nil {
			return err
		}
	}
	if copied {
		err = next.With("", unix.Syncfs)
	}
	return errors.Join(err, next.Chmod("", top.Mode))
}
