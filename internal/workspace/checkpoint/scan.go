package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// maxEntries bounds the entries of a layer that can be checkpointed.
const maxEntries = 500_000

// ErrTooLarge reports a layer of which no checkpoint can be kept.
var ErrTooLarge = errors.New("the run's changes are too large for a checkpoint")

// stamp tells one version of a file from another.
type stamp struct {
	inode              uint64
	size, mtime, ctime int64
}

func stampOf(e tree.Entry) stamp { return stamp{e.Inode, e.Size, e.MTime, e.CTime} }

// scan is one look at a layer, which reads no file.
type scan struct {
	// entries lack their Object and Origin.
	entries map[Place]Entry
	stamps  map[Place]stamp // of the files
	size    int64
	// changed is the latest change of any work, in Unix nanoseconds. locked says that git is changing its state.
	changed int64
	locked  bool
	anyLock bool // however old
	// pinned is an index.lock for which the file server has lent the layer git's state, if there is one.
	pinned string
}

func (l *Layer) scan(ctx context.Context) (*scan, error) {
	s := &scan{entries: map[Place]Entry{}, stamps: map[Place]stamp{}}
	for root, upper := range l.uppers {
		top, err := upper.Stat("")
		if err == nil {
			err = s.addFolder(ctx, upper, Place{Root: root}, top)
		}
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

func entryOf(e tree.Entry) Entry {
	switch e.Kind {
	case tree.Whiteout:
		return Entry{Kind: e.Kind}
	case tree.Dir:
		e.MTime = 0
	}
	return Entry{Kind: e.Kind, Mode: e.Mode, UID: e.UID, GID: e.GID, Size: e.Size, Target: e.Target, MTime: e.MTime}
}

func (s *scan) addFolder(ctx context.Context, upper *tree.Tree, dir Place, self tree.Entry) error {
	entry := entryOf(self)
	err := upper.With(dir.Path, func(fd int) (err error) {
		entry.Marks, err = layer.ReadMarks(fd)
		return err
	})
	names, listErr := upper.List(dir.Path)
	if err = errors.Join(ctx.Err(), err, listErr); tree.Missing(err) {
		return nil // the sandbox has just removed it
	} else if err != nil {
		return err
	}
	if s.entries[dir] = entry; len(s.entries)+len(names) > maxEntries {
		return fmt.Errorf("%w: they have over %d paths", ErrTooLarge, maxEntries)
	}
	folder := upper.Folder(dir.Path)
	defer folder.Close()
	pinned := s.isPinned(folder, dir, entry)
	for _, name := range names {
		p := Place{Root: dir.Root, Path: subpath.Join(dir.Path, name)}
		e, err := folder.Stat(name)
		switch {
		case err != nil:
			return err
		case InGit(p) && layer.IsGitLock(name):
			// A lock that came back with a checkpoint would have no owner. A stale one must not put checkpoints off for good.
			s.anyLock = s.anyLock || e.Kind == tree.File
			s.locked = s.locked || e.Kind == tree.File && time.Since(time.Unix(0, e.CTime)) < lockPatience
		case e.Kind == tree.None || e.Kind == tree.Special || !layer.ValidPath(p.Path) || pinned && layer.IsGitState(name):
		case e.Kind == tree.Dir:
			s.size += blockSize
			if err := s.addFolder(ctx, upper, p, e); err != nil {
				return err
			}
		default:
			s.add(p, e)
		}
	}
	return nil
}

// lockPatience is how long a lock of git's counts as a change in progress.
const lockPatience = 5 * time.Second

// isPinned reports whether the git state in a folder is only there while the index is locked, and has no bases.
func (s *scan) isPinned(folder tree.Folder, dir Place, self Entry) bool {
	if !InGit(dir) || self.Marks.OwnsGit || !self.Marks.Implied || s.entries[parentOf(parentOf(dir))].Marks.OwnsGit {
		return false
	}
	lock, _ := folder.Stat("index.lock") // what cannot be seen fails the scan of its own name
	if lock.Kind == tree.File {
		s.pinned = subpath.Join(dir.Path, "index.lock")
	}
	return lock.Kind == tree.File
}

func (s *scan) add(p Place, e tree.Entry) {
	s.entries[p] = entryOf(e)
	if e.Kind == tree.File {
		s.stamps[p], s.size = stampOf(e), s.size+cost(e.Size)
	}
	if isWork(p) {
		s.changed = max(s.changed, e.CTime)
	}
}
