package workspace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// ErrBaseNotKept reports a base of which the layer has no more than the size and times.
var ErrBaseNotKept = errors.New("the content that the change started from was not kept")

// Base is what the project had at a path when the sandbox first changed it. It
// can be read until its review is closed.
type Base struct {
	Kind   tree.Kind
	Mode   uint32 // as in a tree.Entry
	record layer.Base
}

func newBase(record layer.Base) *Base {
	return &Base{tree.KindOf(record.Mode), record.Mode & 0o7777, record}
}

// baseFrom makes a base that is not in the layer.
func baseFrom(path string, b journal.Base) *Base {
	return newBase(layer.Base{Path: path, Mode: b.Mode, Size: int64(len(b.Content)), Content: layer.ContentOf(b.Content)})
}

// Kept reports whether the content of the file, or the target of the link, is known.
func (b *Base) Kept() bool { return b.record.Content != nil }

// Read returns the content or the target, if it is at most limit bytes long.
func (b *Base) Read(limit int64) ([]byte, error) {
	switch {
	case !b.Kept():
		return nil, ErrBaseNotKept
	case b.record.Size > limit:
		return nil, tree.ErrTooLarge
	}
	data := make([]byte, b.record.Size)
	_, err := io.ReadFull(b.content(), data)
	return data, err
}

func (b *Base) content() io.Reader { return io.NewSectionReader(b.record.Content, 0, b.record.Size) }

func (b *Base) is(kind tree.Kind) bool { return b != nil && b.Kind == kind }

// stamps reports whether e is the very entry that b was taken from, untouched.
func (b *Base) stamps(e tree.Entry) bool {
	r := b.record
	return b.Kind == e.Kind && b.Mode == e.Mode && r.Inode == e.Inode && r.MTime == e.MTime && r.CTime == e.CTime &&
		(e.Kind != tree.File || r.Size == e.Size)
}

// equals reports whether e, at path in t, is known to have the mode and content of b.
func (b *Base) equals(t *tree.Tree, path string, e tree.Entry) bool {
	switch {
	case !b.is(e.Kind):
		return false
	case e.Kind == tree.Link:
		target, err := b.Read(unix.PathMax)
		return err == nil && string(target) == e.Target
	case e.Kind != tree.File || b.Mode != e.Mode:
		return b.Mode == e.Mode
	case !b.Kept() || b.record.Size != e.Size:
		return false
	}
	f, err := t.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return sameBytes(b.content(), f, e.Size)
}

func sameBytes(a, b io.Reader, size int64) bool {
	step := min(size, 64<<10)
	buf := make([]byte, 2*step)
	for ; size > 0; size -= step {
		step = min(step, size)
		x, y := buf[:step], buf[step:2*step]
		_, errA := io.ReadFull(a, x)
		_, errB := io.ReadFull(b, y)
		if errA != nil || errB != nil || !bytes.Equal(x, y) {
			return false
		}
	}
	return true
}

func (r Root) basePath() string { return filepath.Join(filepath.Dir(r.Upper), layer.BaseFile) }

// readBases reads the root's base file, which may not exist, and keeps it open.
func (v *view) readBases() error {
	dir, err := tree.Open(filepath.Dir(v.Upper))
	if err != nil {
		return err
	}
	defer dir.Close()
	v.bases = map[string]*Base{}
	if v.baseFile, err = dir.Open(layer.BaseFile); tree.Missing(err) {
		return nil
	} else if err != nil {
		return err
	}
	info, err := v.baseFile.Stat()
	if err != nil {
		return err
	}
	_, err = layer.ReadBases(v.baseFile, info.Size(), func(record layer.Base) {
		if v.baseRecords++; len(v.bases) <= maxChanges {
			v.bases[record.Path] = newBase(record)
		}
	})
	if err == nil && len(v.bases) > maxChanges {
		return v.tooMany()
	}
	return err
}

// resumeAfter picks up what earlier applies have left over.
func (v *view) resumeAfter(journals []*journal.Journal, reopenConflicts bool) {
	v.restarted, v.reopened, v.undecided = map[string]bool{}, map[string]string{}, map[string]bool{}
	recent := sinceGitSettled(journals)
	for _, j := range journals {
		if j.Checkpoint != 0 {
			v.resumeAfterLive(j, reopenConflicts, slices.Contains(recent, j))
			continue
		}
		v.left = map[string]bool{}
		for _, place := range j.Left {
			v.left[place.Path] = v.left[place.Path] || place.Root == v.number
		}
		for place, base := range j.Bases {
			if place.Root == v.number {
				v.restart(place.Path, base)
			}
		}
		for place, beside := range j.Aside {
			if reopenConflicts && place.Root == v.number && v.project.Kind(beside) == tree.File {
				v.reopened[place.Path] = beside
			}
		}
	}
	for path := range v.reopened {
		if v.left != nil {
			v.left[path] = true
		}
	}
}

// restart replaces the base of a path.
func (v *view) restart(path string, base journal.Base) {
	if v.restarted[path] = true; base.Mode == 0 {
		delete(v.bases, path)
	} else {
		v.bases[path] = baseFrom(path, base)
	}
}

func (r Root) removeBases() error {
	if err := os.Remove(r.basePath()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("remove the files that the changes started from: %w", err)
	}
	return nil
}

// conflicts reports whether the user has changed old, the project's entry at
// path, since the sandbox started from it. With no base, only times can tell.
func (v *view) conflicts(path string, old tree.Entry, movedIn bool) bool {
	switch base := v.bases[path]; {
	case old.Kind == tree.None:
		return false
	case v.served(path, old.Kind).Differs():
		return true
	case base == nil:
		return movedIn || v.edited(path, old) || v.reopened[path] != ""
	case !base.Kept() && old.Kind != tree.Dir:
		return !base.stamps(old) && !v.ours(path, old)
	case base.stamps(old) && !v.later(old.CTime):
		// During the run, two writes can fall in one tick of the clock.
		return false
	default:
		return !base.equals(v.project, path, old)
	}
}

// cameLater reports whether the sandbox never had old, the project's entry at
// path, so that its absence is no deletion.
func (v *view) cameLater(path string, old tree.Entry, movedIn bool) bool {
	if v.bases[path] != nil {
		return false
	}
	if v.inGitState(path) {
		return true
	}
	dir := subpath.Parent(path)
	folder := v.bases[dir]
	if folder == nil {
		return false
	}
	// A kernel overlay may have missed the deletion of what was there all along.
	now, _ := v.project.Stat(dir)
	return folder.Kind != tree.Dir || folder.record.Inode != now.Inode || movedIn || v.edited(path, old)
}

// asBase reports whether the sandbox has left a file or link as it found it.
func (c *Change) asBase() bool {
	t, path := c.source()
	return c.Base.equals(t, path, c.New) || c.view.sameIndex(c)
}
