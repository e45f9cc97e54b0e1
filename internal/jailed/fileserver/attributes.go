package fileserver

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// attributes are what the sandbox is shown of n, but for its owner and numbers.
func (n *node) attributes() (unix.Statx_t, error) {
	st, err := rawfs.Stat(n.top())
	n.resize(&st)
	switch {
	case err != nil, !n.share.layered(), n.lower == none:
	case n.gone:
		st.Nlink = 0
	case !n.isDir():
		st.Nlink = 1
	case n.upper != none:
		if lower, err := rawfs.Stat(n.lower); err == nil {
			n.mergeAttributes(&st, &lower)
		}
	}
	return st, err
}

func (n *node) mergeAttributes(st, lower *unix.Statx_t) {
	// Too many links to a folder only costs find some work; too few hides files.
	st.Nlink, st.Btime = max(st.Nlink+lower.Nlink, 3)-2, lower.Btime
	if n.implied {
		st.Mode = lower.Mode
	}
	// Programs that cache a listing go by these times.
	hostWasLast := layer.Nanos(lower.Ctime) > layer.Nanos(st.Ctime)
	if hostWasLast {
		st.Ctime = lower.Ctime
	}
	if layer.Nanos(lower.Mtime) > layer.Nanos(st.Mtime) && (n.implied || hostWasLast) {
		st.Mtime = lower.Mtime
	}
}

func (n *node) truncate(size uint64) error {
	if n.kind != unix.S_IFREG {
		return unix.EINVAL
	} else if size > maxFileSize {
		return unix.EFBIG
	}
	if err := n.prepareChange(int64(size)); err != nil {
		return err
	}
	fd, err := n.writer()
	if err != nil {
		return err
	}
	q := n.share.quota
	n.account.io.Lock()
	defer n.account.io.Unlock()
	if _, err := n.noteOthersWrites(fd); err != nil {
		return err
	}
	if size > 0 {
		if err := q.grow(n.account, int64(size)); err != nil {
			return err
		}
	}
	defer q.settle(n.account, fd)
	length := func(int64) int64 { return int64(size) }
	return n.share.writeCounted(fd, length, func() error { return unix.Ftruncate(fd, int64(size)) })
}

func (n *node) setMode(mode uint32) error {
	s := n.share
	mode = s.hostMode(n.kind, mode)
	st, err := n.attributes()
	switch {
	case err != nil:
		return err
	case n.kind == unix.S_IFLNK:
		return unix.EOPNOTSUPP
	case uint32(st.Mode)&0o7777 == mode:
		return nil
	case n.kind != unix.S_IFREG && !n.isDir() && !s.layered():
		return unix.EPERM // a socket's mode is who may connect to it
	case mode&setID != 0 && !n.isDir() && !s.layered() && !fault.Off("set-id"):
		return unix.EPERM
	}
	if err := n.prepareChange(keepData); err != nil {
		return err
	}
	return s.chmod(n.upper, mode)
}

func (n *node) setTimes(atime, mtime unix.Timespec) error {
	// Git touches a pack whenever it would write an object that is in it. Only
	// its own pruning reads that time, and a pack may be gigabytes.
	if n.upper == none && n.share.layered() && (n.isGitObject() || n.git.repo != nil && strings.HasPrefix(n.name, "sharedindex.")) {
		return nil
	}
	if err := n.prepareChange(keepData); err != nil {
		return err
	}
	return n.share.setTimes(n.upper, atime, mtime)
}

const (
	// maxXattrs bounds a file's names and values together, to the block that
	// the quota charges for them.
	maxXattrs = block
	// maxXattrValue is the most that lisafs can carry.
	maxXattrValue = 1<<16 - 1
)

// sandboxXattr reports whether the sandbox may see and set an attribute. The
// rest carry privileges, access lists and the layer's own marks.
func sandboxXattr(name string) bool {
	return strings.HasPrefix(name, "user.") && !strings.HasPrefix(strings.ToLower(name), layer.XattrPrefix)
}

func listXattrs(fd int) ([]string, error) {
	names, err := rawfs.Xattrs(fd)
	return slices.DeleteFunc(names, func(name string) bool { return !sandboxXattr(name) }), err
}

// copyXattrs copies those attributes that fit and that the layer's disk can store.
func copyXattrs(to, from int) {
	names, _ := listXattrs(from)
	room := maxXattrs / 2 // the origin needs some
	for _, name := range names {
		value := make([]byte, max(room-len(name), 1))
		if size, err := unix.Fgetxattr(from, name, value); err == nil && unix.Fsetxattr(to, name, value[:size], 0) == nil {
			room -= len(name) + size
		}
	}
}

func (n *node) hasXattrs() bool { return n.kind == unix.S_IFREG || n.isDir() }

func (n *node) getXattr(name string, value []byte) (int, error) {
	if strings.HasPrefix(name, "system.") {
		return 0, unix.EOPNOTSUPP
	} else if !sandboxXattr(name) || !n.hasXattrs() {
		return 0, unix.ENODATA
	}
	fd, err := n.reader()
	if err != nil {
		return 0, err
	}
	size, err := unix.Fgetxattr(fd, name, value)
	return max(size, 0), err
}

func (n *node) listXattrs() ([]string, error) {
	if !n.hasXattrs() {
		return nil, nil
	}
	fd, err := n.reader()
	if err != nil {
		return nil, err
	}
	return listXattrs(fd)
}

func (n *node) setXattr(name string, value []byte, flags int) error {
	fd, err := n.prepareXattr(name)
	if err != nil {
		return err
	}
	names, err := listXattrs(fd)
	if err != nil {
		return err
	}
	total := len(name) + len(value)
	for _, other := range names {
		if size, err := unix.Fgetxattr(fd, other, nil); err == nil && other != name {
			total += len(other) + size
		}
	}
	if total > maxXattrs {
		return unix.ENOSPC
	}
	return unix.Fsetxattr(fd, name, value, flags)
}

func (n *node) removeXattr(name string) error {
	fd, err := n.prepareXattr(name)
	if err != nil {
		return err
	}
	return unix.Fremovexattr(fd, name)
}

func (n *node) prepareXattr(name string) (int, error) {
	if strings.HasPrefix(name, "system.") {
		return none, unix.EOPNOTSUPP // which makes cp and tar fall back to modes
	} else if !sandboxXattr(name) || !n.hasXattrs() {
		return none, unix.EPERM
	}
	if err := n.prepareChange(keepData); err != nil {
		return none, err
	}
	return n.reader()
}
