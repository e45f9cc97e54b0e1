package tree

import (
	"golang.org/x/sys/unix"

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
	var stat unix.Statx_t
	if err := unix.Statx(handle, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat); err != nil {
		return Entry{}, t.wrap(path, err)
	}
	e := Entry{
		Kind: Special, Mode: uint32(stat.Mode) & 0o7777, UID: stat.Uid, GID: stat.Gid, Links: stat.Nlink,
		Inode: stat.Ino, MTime: nanos(stat.Mtime), CTime: nanos(stat.Ctime),
	}
	if stat.Mask&unix.STATX_BTIME != 0 {
		e.Born = nanos(stat.Btime)
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		e.Kind, e.Size = File, int64(stat.Size)
	case unix.S_IFDIR:
		e.Kind = Dir
	case unix.S_IFLNK:
		var buf [unix.PathMax]byte
		n, err := unix.Readlinkat(handle, "", buf[:])
		if err != nil {
			return Entry{}, t.wrap(path, err)
		}
		e.Kind, e.Target = Link, string(buf[:n])
	default:
		if layer.IsWhiteout(uint32(stat.Mode), unix.Mkdev(stat.Rdev_major, stat.Rdev_minor)) {
			e.Kind = Whiteout
		}
	}
	return e, nil
}

// Kind is Stat for callers to whom what cannot be seen is not there.
func (t *Tree) Kind(path string) Kind {
	e, _ := t.Stat(path)
	return e.Kind
}

func nanos(t unix.StatxTimestamp) int64 {
	const most = 1 << 33 // seconds; a little more overflows
	return min(max(t.Sec, -most), most)*1e9 + int64(t.Nsec)
}
