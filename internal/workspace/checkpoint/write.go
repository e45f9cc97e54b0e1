package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// writer makes the folders of a layer that is in one state have another.
type writer struct {
	objects *tree.Tree
	uppers  []*tree.Tree
	// link says that nothing will change the files, so that they can be the objects themselves.
	link bool
	// evict, if set, is called before an entry that is no whiteout is removed, replaced or made.
	evict func(p Place, isFolder bool)
}

// stays reports whether an entry can be changed into another where it is.
func stays(was, now Entry) bool {
	was.Origin = now.Origin
	return was == now || was.Kind == tree.Dir && now.Kind == tree.Dir
}

func (w *writer) write(from, to State) error {
	// So that a checkpoint which a power cut has damaged changes nothing.
	for p, e := range to.Entries {
		if e.Kind != tree.File || stays(from.Entries[p], e) {
			continue
		}
		if object, _ := w.objects.Stat(objectName(e.Object)); object.Kind != tree.File || object.Size != e.Size {
			return fmt.Errorf("the checkpoint's copy of %s is damaged", p.Path)
		}
	}
	for _, p := range slices.Backward(sorted(from.Entries)) {
		if was := from.Entries[p]; p.Path != "" && !stays(was, to.Entries[p]) {
			if err := w.remove(p, was); err != nil {
				return err
			}
		}
	}
	places := sorted(to.Entries)
	for _, p := range places {
		if err := w.put(p, from.Entries[p], to.Entries[p]); err != nil {
			return err
		}
	}
	for _, p := range slices.Backward(places) {
		if e := to.Entries[p]; e.Kind == tree.Dir && e != from.Entries[p] {
			if err := w.uppers[p.Root].Chmod(p.Path, e.Mode); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *writer) remove(p Place, was Entry) error {
	if w.evict != nil && was.Kind != tree.Whiteout {
		w.evict(p, was.Kind == tree.Dir)
	}
	return removeAll(w.uppers[p.Root], p.Path)
}

// removeAll also takes what no state has, such as a socket or a lock.
func removeAll(upper *tree.Tree, path string) error {
	if upper.Kind(path) != tree.Dir {
		return upper.Remove(path)
	}
	names, err := upper.List(path)
	for _, name := range names {
		err = errors.Join(err, removeAll(upper, path+"/"+name))
	}
	if err != nil {
		return err
	}
	return upper.At(path, func(dir int, name string) error { return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) })
}

func (w *writer) put(p Place, was, e Entry) error {
	upper := w.uppers[p.Root]
	switch {
	case was == e:
		return nil
	case e.Kind == tree.Dir:
		return w.putFolder(p, e)
	case stays(was, e):
		return setOrigin(upper, p.Path, e)
	case w.evict != nil && was.Kind == tree.None:
		w.evict(p, false)
	}
	if !w.link {
		if err := removeAll(upper, p.Path); err != nil {
			return err
		}
	}
	name := objectName(e.Object)
	switch {
	case e.Kind == tree.Whiteout:
		return upper.At(p.Path, layer.MakeWhiteout)
	case e.Kind == tree.File && w.link && e.Origin == "":
		return upper.Link(p.Path, w.objects, name)
	}
	as := tree.Entry{Kind: e.Kind, Mode: e.Mode, UID: e.UID, GID: e.GID, Target: e.Target, MTime: e.MTime}
	return upper.Copy(p.Path, as, w.objects, name, func(f *os.File) error {
		tree.SetXattrs(int(f.Fd()), w.objects.Xattrs(name))
		if e.Origin == "" {
			return nil
		}
		return layer.SetOrigin(int(f.Fd()), e.Origin)
	})
}

// setOrigin lifts the mode for a moment, as only a file that can be written takes an attribute.
func setOrigin(upper *tree.Tree, path string, e Entry) error {
	change := func(fd int) error {
		if e.Origin != "" {
			return layer.SetOrigin(fd, e.Origin)
		}
		return unix.Fremovexattr(fd, layer.XattrOrigin)
	}
	return errors.Join(upper.Chmod(path, 0o600), upper.With(path, change), upper.Chmod(path, e.Mode))
}

// putFolder leaves it open to its owner. It gets its mode last.
func (w *writer) putFolder(p Place, e Entry) error {
	upper := w.uppers[p.Root]
	if upper.Kind(p.Path) != tree.Dir {
		if err := errors.Join(upper.Remove(p.Path), upper.Mkdir(p.Path, 0o700)); err != nil {
			return err
		}
	} else if err := upper.Chmod(p.Path, e.Mode|0o700); err != nil {
		return err
	}
	return upper.With(p.Path, func(fd int) error {
		_ = unix.Fchown(fd, int(int32(e.UID)), int(int32(e.GID))) // a sandbox that root started may own its layer under another id
		return layer.SetMarks(fd, e.Marks)
	})
}

// writeBases fills a root's base file anew, where it is, since a file server may have it open. It returns its length.
func (w *writer) writeBases(root int, bases map[Place]Base) (int64, error) {
	upper := w.uppers[root]
	file, err := os.OpenFile(filepath.Join(filepath.Dir(upper.Path), layer.BaseFile), os.O_RDWR|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if top, err := upper.Stat(""); err == nil {
		_ = file.Chown(int(top.UID), int(top.GID)) // as in putFolder
	}
	out, err := layer.NewBaseWriter(file, math.MaxInt64)
	for _, p := range sorted(bases) {
		if err == nil && p.Root == root {
			err = w.addBase(out, p.Path, bases[p])
		}
	}
	if err != nil {
		return 0, fmt.Errorf("keep the files that the changes started from: %w", err)
	}
	return file.Seek(0, io.SeekEnd)
}

func (w *writer) addBase(out *layer.BaseWriter, path string, b Base) error {
	record := layer.Base{Path: path, Mode: b.Mode, Size: b.Size, Inode: b.Inode, MTime: b.MTime, CTime: b.CTime}
	if b.Target != "" {
		record.Content = layer.ContentOf([]byte(b.Target))
	} else if b.Object != 0 {
		object, err := w.objects.Open(objectName(b.Object))
		if err != nil {
			return err
		}
		defer object.Close()
		record.Content = io.NewSectionReader(object, b.Offset, b.Size)
	}
	return out.Add(record)
}

func basesOf(s State, root int) map[Place]Base {
	bases := maps.Clone(s.Bases)
	maps.DeleteFunc(bases, func(p Place, _ Base) bool { return p.Root != root })
	return bases
}

// build writes a state into some upper folders, which are made if need be and have nothing in them.
func (h *History) build(s State, uppers []string, link bool) (err error) {
	w := &writer{objects: tree.Try(h.objects.dir), link: link}
	w.objects.Force = true
	defer w.objects.Close()
	for _, path := range uppers {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return err
		}
	}
	if w.uppers, err = openAll(uppers); err != nil {
		return err
	}
	defer closeAll(w.uppers)
	for p := range s.Entries {
		if p.Root >= len(uppers) {
			return errors.New("the checkpoint is of other folders than this run shares")
		}
	}
	err = w.write(newState(), s)
	for root := 0; root < len(uppers) && err == nil; root++ {
		_, err = w.writeBases(root, s.Bases)
	}
	return err
}

// Build writes a checkpoint into the empty upper folders of another run.
func (h *History) Build(number int, uppers []string) error {
	s := h.load(number, func(Place, Entry) bool { return true })
	for p, e := range s.Entries {
		e.UID, e.GID = tree.Anyone, tree.Anyone
		s.Entries[p] = e
	}
	return h.build(s, uppers, false)
}

func openAll(paths []string) (trees []*tree.Tree, err error) {
	for _, path := range paths {
		t, err := tree.Open(path)
		if err != nil {
			closeAll(trees)
			return nil, err
		}
		t.Force, trees = true, append(trees, t)
	}
	return trees, nil
}

func closeAll(trees []*tree.Tree) {
	for _, t := range trees {
		t.Close()
	}
}

// FrozenDir is where, in a history's folder, the layer that is being applied is.
const FrozenDir = "frozen"

func (h *History) removeFrozen() error { return store.RemoveTree(h.path(FrozenDir)) }
