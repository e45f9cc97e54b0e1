package store

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// A layer is hostile input, and so is a tree. They are read by descriptor, and no link in them is followed.
// A tree has only folders that their owner can change, files that it can read, and symbolic links.

// stepsFile lists the paths that a merge changed, each ended by a NUL. What was at the nth is beside it, named n.
const stepsFile = "steps"

// treeMerge moves the entries of a layer into a tree. Its cost follows the layer's size, and not the tree's.
type treeMerge struct {
	upper, undo string
	// only is CacheFolder.Only.
	only string
	// seen is the tree that the layer lay over, if another run has changed the cache since. The merge then only adds.
	seen string

	added, displaced int64
	steps            []string
	undoDir          int
}

func openDir(parent int, name string) (int, error) {
	return unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func (m *treeMerge) into(tree string) (err error) {
	if err := errors.Join(os.MkdirAll(m.undo, 0o700), os.Chmod(m.upper, 0o700)); err != nil {
		return err
	}
	if m.undoDir, err = openDir(unix.AT_FDCWD, m.undo); err != nil {
		return err
	}
	defer unix.Close(m.undoDir)
	cwd := mergeDirs{unix.AT_FDCWD, unix.AT_FDCWD, unix.AT_FDCWD}
	if err := m.folder(cwd, m.upper, tree, m.seen, ""); err != nil {
		return err
	}
	return os.WriteFile(m.undo+"/"+stepsFile, []byte(strings.Join(append(m.steps, ""), "\x00")), 0o600)
}

// mergeDirs is one folder in the layer, the tree and treeMerge.seen. The last may be rawfs.None.
type mergeDirs struct{ upper, tree, seen int }

// folder merges a folder that both the layer and the tree have. Its names are relative to parents.
func (m *treeMerge) folder(parents mergeDirs, upper, tree, seen, at string) (err error) {
	var dirs mergeDirs
	if dirs.upper, err = openDir(parents.upper, upper); err != nil {
		return err
	}
	defer unix.Close(dirs.upper)
	if dirs.tree, err = openDir(parents.tree, tree); err != nil {
		return err
	}
	defer unix.Close(dirs.tree)
	if dirs.seen, err = openDir(parents.seen, seen); err != nil {
		dirs.seen = rawfs.None
	} else {
		defer unix.Close(dirs.seen)
	}
	if err := m.displaceCovered(dirs, at); err != nil {
		return err
	}
	return rawfs.EachEntry(dirs.upper, ".", func(_ int, name string) error { return m.entry(dirs, name, subpath.Join(at, name)) })
}

// displaceCovered takes out of the tree what the marks of the layer's folder kept from showing through.
func (m *treeMerge) displaceCovered(dirs mergeDirs, at string) error {
	marks, err := layer.ReadMarks(dirs.upper)
	if err != nil || m.seen != "" || at == "" || !marks.Opaque && !marks.OwnsGit {
		return err
	}
	return rawfs.EachEntry(dirs.tree, ".", func(_ int, name string) error {
		if !marks.Opaque && !layer.IsGitState(name) {
			return nil
		}
		return m.displace(dirs.tree, name, subpath.Join(at, name))
	})
}

func (m *treeMerge) entry(dirs mergeDirs, name, at string) error {
	if !layer.ValidPath(at) || m.only != "" && !subpath.Within(at, m.only) {
		return nil
	}
	st, keep, err := admit(dirs.upper, name)
	if err != nil {
		return err
	}
	old, err := rawfs.StatAt(dirs.tree, name)
	if ignoreMissing(err) != nil {
		return err
	}
	had := err == nil
	if had && rawfs.Kind(&st) == unix.S_IFDIR && rawfs.Kind(&old) == unix.S_IFDIR {
		return m.folder(dirs, name, name, name, at)
	}
	if m.seen != "" {
		// The layer may have only a part of what the other run has deleted.
		if _, err := rawfs.StatAt(dirs.seen, name); had || err == nil {
			return nil
		}
	}
	if had && st.Mode == old.Mode && st.Size == old.Size && rawfs.Kind(&st) == unix.S_IFREG && sameContent(dirs, name) {
		// Go stamps what it uses, every hour. To keep each such copy's original would double the cache.
		times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: st.Mtime.Sec, Nsec: int64(st.Mtime.Nsec)}}
		return unix.UtimesNanoAt(dirs.tree, name, times, unix.AT_SYMLINK_NOFOLLOW)
	}
	if had {
		if err := m.displace(dirs.tree, name, at); err != nil {
			return err
		}
	}
	if !keep {
		return nil
	}
	size, err := admitBelow(dirs.upper, name, at, &st)
	if err != nil {
		return err
	}
	m.added, m.steps = m.added+size, append(m.steps, at)
	return unix.Renameat(dirs.upper, name, dirs.tree, name)
}

// sameContent compares a regular file of the layer with the tree's.
func sameContent(dirs mergeDirs, name string) bool {
	var sums [2][]byte
	for i, dir := range []int{dirs.upper, dirs.tree} {
		fd, err := rawfs.Open(dir, name, unix.O_RDONLY, rawfs.Beneath)
		if err != nil {
			return false
		}
		hash := sha256.New()
		_, err = io.Copy(hash, rawfs.File(fd).Content())
		if unix.Close(fd); err != nil {
			return false
		}
		sums[i] = hash.Sum(nil)
	}
	return bytes.Equal(sums[0], sums[1])
}

func (m *treeMerge) displace(tree int, name, at string) error {
	st, err := rawfs.StatAt(tree, name)
	if err != nil {
		return err
	}
	size, err := admitBelow(tree, name, at, &st)
	if err != nil {
		return err
	}
	kept := strconv.Itoa(len(m.steps))
	m.displaced, m.steps = m.displaced+size, append(m.steps, at)
	return unix.Renameat(tree, name, m.undoDir, kept)
}

// admit reports whether a tree can have an entry, and gives that a mode which it can have.
// It cannot have whiteouts, pipes, sockets or devices.
func admit(dir int, name string) (st unix.Statx_t, keep bool, err error) {
	if st, err = rawfs.StatAt(dir, name); err != nil {
		return st, false, err
	}
	needs := map[uint32]uint32{unix.S_IFDIR: 0o700, unix.S_IFREG: 0o400}[rawfs.Kind(&st)]
	if needs == 0 {
		return st, rawfs.Kind(&st) == unix.S_IFLNK, nil
	}
	if mode := uint32(st.Mode)&0o777 | needs; mode != uint32(st.Mode)&^unix.S_IFMT {
		err = unix.Fchmodat(dir, name, mode, 0)
	}
	return st, true, err
}

// admitBelow deletes what a tree cannot have below an admitted entry, and returns the size of the entry with all the rest.
func admitBelow(parent int, name, at string, st *unix.Statx_t) (size int64, err error) {
	const block, largest = 4096, 1 << 40 // no sum of holes can overflow
	if rawfs.Kind(st) != unix.S_IFDIR {
		return max(int64(min(st.Size, largest)+block-1)&^(block-1), block), nil
	}
	size = block
	err = rawfs.EachEntry(parent, name, func(dir int, name string) error {
		st, keep, err := admit(dir, name)
		if err != nil {
			return err
		}
		if !keep || !layer.ValidPath(at+"/"+name) {
			return RemoveTree(rawfs.ProcPath(dir) + "/" + name)
		}
		below, err := admitBelow(dir, name, at+"/"+name, &st)
		size = min(size+below, largest)
		return err
	})
	return size, err
}

// undoMerge reverses the last merge into a tree. What that had added is left in undo.
func undoMerge(treePath, undoPath string) error {
	steps, err := os.ReadFile(undoPath + "/" + stepsFile)
	if err != nil {
		return err
	}
	tree, err := openDir(unix.AT_FDCWD, treePath)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	paths := strings.Split(string(steps), "\x00")
	for i, at := range slices.Backward(paths[:len(paths)-1]) {
		dir, err := rawfs.Open(tree, path.Dir(at), unix.O_PATH|unix.O_DIRECTORY, rawfs.Beneath)
		if err != nil {
			return err
		}
		// A step either displaced an entry or added one.
		kept := undoPath + "/" + strconv.Itoa(i)
		if err = unix.Renameat(unix.AT_FDCWD, kept, dir, path.Base(at)); errors.Is(err, unix.ENOENT) {
			err = unix.Renameat(dir, path.Base(at), unix.AT_FDCWD, kept)
		}
		unix.Close(dir)
		if err != nil {
			return err
		}
	}
	return nil
}

// linkTree makes a copy of a tree that shares its files. Those are replaced, and never written to.
func linkTree(from, to string) error { return linkFolder(unix.AT_FDCWD, from, unix.AT_FDCWD, to) }

func linkFolder(fromParent int, fromName string, toParent int, toName string) error {
	from, err := openDir(fromParent, fromName)
	if err != nil {
		return err
	}
	defer unix.Close(from)
	st, err := rawfs.Stat(from)
	if err != nil {
		return err
	}
	if err := unix.Mkdirat(toParent, toName, uint32(st.Mode)&0o777); err != nil {
		return err
	}
	to, err := openDir(toParent, toName)
	if err != nil {
		return err
	}
	defer unix.Close(to)
	var linkErr error
	err = rawfs.ReadDir(from, func(e rawfs.Entry) bool {
		if e.Kind == unix.S_IFDIR {
			linkErr = linkFolder(from, e.Name, to, e.Name)
		} else {
			linkErr = unix.Linkat(from, e.Name, to, e.Name, 0)
		}
		return linkErr == nil
	})
	return errors.Join(err, linkErr)
}
