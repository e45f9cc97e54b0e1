package tree

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// Kind is what stands at a path. The zero value is nothing.
type Kind string

// The kinds of entry.
const (
	None     Kind = ""
	File     Kind = "file"
	Dir      Kind = "folder"
	Link     Kind = "link"
	Whiteout Kind = "whiteout"
	Special  Kind = "special" // a FIFO, socket or device
)

// Entry describes what stands at a path. Times are Unix nanoseconds.
type Entry struct {
	Kind     Kind
	Mode     uint32 // permissions, set-id and sticky bits
	Size     int64  // of a file
	Target   string // of a link
	UID, GID uint32
	Links    uint32
	Inode    uint64
	MTime    int64
	CTime    int64
	Born     int64 // zero where the file system does not say
}

// Stat describes path. A path that is [Missing] gives the zero Entry.
func (t *Tree) Stat(path string) (Entry, error) {
	handle, err := t.handle(path)
	if Missing(err) {
		return Entry{}, nil
	}
	if err != nil {
		return Entry{}, t.wrap(path, err)
	}
	defer unix.Close(handle)
	stat, err := rawfs.Stat(handle)
	if err != nil {
		return Entry{}, t.wrap(path, err)
	}
	e := entryOf(&stat)
	if e.Kind == Link {
		if e.Target, err = rawfs.ReadLink(handle, ""); err != nil {
			return Entry{}, t.wrap(path, err)
		}
	}
	return e, nil
}

const statxMask = unix.STATX_BASIC_STATS | unix.STATX_BTIME

// entryOf leaves out the target of a link.
func entryOf(stat *unix.Statx_t) Entry {
	e := Entry{
		Kind: KindOf(uint32(stat.Mode)), Mode: uint32(stat.Mode) & 0o7777, UID: stat.Uid, GID: stat.Gid, Links: stat.Nlink,
		Inode: stat.Ino, MTime: layer.Nanos(stat.Mtime), CTime: layer.Nanos(stat.Ctime),
	}
	if stat.Mask&unix.STATX_BTIME != 0 {
		e.Born = layer.Nanos(stat.Btime)
	}
	if e.Kind == File {
		e.Size = int64(stat.Size)
	} else if layer.IsWhiteout(uint32(stat.Mode), unix.Mkdev(stat.Rdev_major, stat.Rdev_minor)) {
		e.Kind = Whiteout
	}
	return e
}

// Folder is an open folder of a tree, whose entries it describes more quickly than the tree can.
type Folder struct {
	tree *Tree
	path string
	fd   int // -1 leaves the work to the tree
}

// Folder opens a folder, which must be closed. If it cannot, Stat says why.
func (t *Tree) Folder(path string) Folder {
	fd, err := t.handle(path)
	if err != nil {
		fd = -1
	}
	return Folder{t, path, fd}
}

// Close releases the folder.
func (f Folder) Close() {
	if f.fd >= 0 {
		unix.Close(f.fd)
	}
}

// Stat is Tree.Stat for a name that a listing gave.
func (f Folder) Stat(name string) (Entry, error) {
	var stat unix.Statx_t
	if f.fd >= 0 && name != ".." && !strings.Contains(name, "/") {
		err := unix.Statx(f.fd, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, statxMask, &stat)
		if errors.Is(err, unix.ENOENT) {
			return Entry{}, nil
		}
		if err == nil && stat.Mode&unix.S_IFMT != unix.S_IFLNK {
			return entryOf(&stat), nil
		}
	}
	return f.tree.Stat(subpath.Join(f.path, name))
}

// Kind is Stat for callers to whom what cannot be seen is not there.
func (t *Tree) Kind(path string) Kind {
	e, _ := t.Stat(path)
	return e.Kind
}

// KindOf is the reverse of Mode.
func KindOf(mode uint32) Kind {
	for _, kind := range [...]Kind{File, Dir, Link} {
		if kind.Mode() == mode&unix.S_IFMT {
			return kind
		}
	}
	return Special
}

// Mode returns the kind as the bits of a file's mode. Those that are rarely told apart give a FIFO's.
func (k Kind) Mode() uint32 {
	switch k {
	case File:
		return unix.S_IFREG
	case Dir:
		return unix.S_IFDIR
	case Link:
		return unix.S_IFLNK
	}
	return unix.S_IFIFO
}
