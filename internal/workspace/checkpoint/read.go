package checkpoint

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// tick is more than the step of the clock that files get their times from. Two writes within one can leave the same stamp.
const tick = 20 * time.Millisecond

// copied is the object of a version of a file.
type copied struct {
	object uint64
	origin string
}

// read turns a scan into a state, and copies what no object has yet. steady says
// that there was nothing to copy, and otherwise the layer may have changed meanwhile.
func (l *Layer) read(ctx context.Context, s *scan) (state State, steady bool, err error) {
	folder, err := l.objects.open()
	if err != nil {
		return State{}, false, err
	}
	defer folder.Close()
	state, steady = State{Entries: maps.Clone(s.entries)}, true
	current := make(map[stamp]copied, len(s.stamps))
	for p, st := range s.stamps {
		c, known := l.copies[st]
		if !known {
			steady = false
			if c, st, err = l.copyFile(folder, p, st); tree.Missing(err) {
				delete(state.Entries, p)
				continue
			}
			if err = errors.Join(ctx.Err(), err); err != nil {
				return State{}, false, err
			}
		}
		e := state.Entries[p]
		e.Object, e.Origin = c.object, c.origin
		state.Entries[p], current[st] = e, c
	}
	delete(current, stamp{})
	l.copies = current
	// After the entries, as a base is written before its entry.
	for root := range l.uppers {
		grew, err := l.readBases(folder, root)
		if err != nil {
			return State{}, false, err
		}
		steady = steady && !grew
	}
	state.Bases = maps.Clone(l.bases)
	return state, steady, nil
}

// copyFile also returns the stamp of what it copied, which is zero if the file was being written.
func (l *Layer) copyFile(folder *tree.Tree, p Place, seen stamp) (c copied, _ stamp, err error) {
	upper := l.uppers[p.Root]
	if age := time.Since(time.Unix(0, seen.mtime)); age.Abs() < tick {
		time.Sleep(tick - age)
	}
	before, err := upper.Stat(p.Path)
	if err == nil && before.Kind != tree.File {
		err = &fs.PathError{Op: "copy", Path: p.Path, Err: unix.ENOENT}
	}
	if err != nil {
		return c, stamp{}, err
	}
	attrs := slices.DeleteFunc(upper.Xattrs(p.Path), func(attr tree.Xattr) bool {
		if attr.Name == layer.XattrOrigin {
			c.origin = layer.OriginPath(attr.Value)
		}
		return strings.HasPrefix(attr.Name, layer.XattrPrefix)
	})
	as := before
	as.UID, as.GID = tree.Anyone, tree.Anyone
	c.object, err = l.objects.add(before.Size, func(name string) error {
		return folder.Copy(name, as, upper, p.Path, func(f *os.File) error {
			tree.SetXattrs(int(f.Fd()), attrs)
			return nil
		})
	})
	after, _ := upper.Stat(p.Path)
	// To read a file that shuts its owner out, its mode is lifted for a moment, which changes its ctime.
	now := stampOf(after)
	if before.Mode&0o400 == 0 {
		seen.ctime = now.ctime
	}
	if err != nil || now != seen {
		return c, stamp{}, err
	}
	l.copies[now] = c
	return c, now, nil
}

func (l *Layer) basePath(root int) string {
	return filepath.Join(filepath.Dir(l.uppers[root].Path), layer.BaseFile)
}

// readBases copies the records that a root's base file has gained since the last call.
func (l *Layer) readBases(folder *tree.Tree, root int) (grew bool, err error) {
	dir := tree.Try(filepath.Dir(l.basePath(root)))
	defer dir.Close()
	file, err := dir.Open(layer.BaseFile)
	if tree.Missing(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return false, err
	}
	size := info.Size() - l.baseEnds[root]
	tail := io.NewSectionReader(file, l.baseEnds[root], max(size, 0))
	var records []layer.Base
	end, err := layer.ReadBases(tail, tail.Size(), func(record layer.Base) { records = append(records, record) })
	if err != nil || end == 0 {
		return false, err
	}
	if len(l.bases)+len(records) > 4*maxEntries {
		return false, ErrTooLarge
	}
	object, err := l.objects.add(end, func(name string) error {
		out, err := folder.Create(name)
		if err != nil {
			return err
		}
		_, err = io.CopyN(out, tail, end)
		return errors.Join(err, out.Close())
	})
	if err != nil {
		return false, err
	}
	for _, record := range records {
		base := Base{Mode: record.Mode, Size: record.Size, Inode: record.Inode, MTime: record.MTime, CTime: record.CTime}
		if record.Content != nil {
			base.Object = object
			_, base.Offset, _ = record.Content.Outer()
		}
		l.bases[Place{Root: root, Path: record.Path}] = base
	}
	l.baseEnds[root] += end
	return true, nil
}
