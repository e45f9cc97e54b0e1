package fileserver

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"

	"github.com/glassroom-sandbox/glassroom/internal/fault"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// SetStat implements lisafs.ControlFDImpl.
func (c *control) SetStat(req lisafs.SetStatReq) (failed uint32, failure error) {
	defer c.lock()()
	n, s := c.node, c.node.share
	try := func(mask uint32, change func() error) {
		if req.Mask&mask == 0 {
			return
		}
		if err := change(); err != nil {
			failed, failure = failed|req.Mask&mask, err
		}
	}
	try(unix.STATX_UID|unix.STATX_GID, func() error {
		if req.Mask&unix.STATX_UID != 0 && uint32(req.UID) != s.UID || req.Mask&unix.STATX_GID != 0 && uint32(req.GID) != s.GID {
			return unix.EPERM
		}
		return nil
	})
	try(unix.STATX_SIZE, func() error { return n.truncate(req.Size) })
	try(unix.STATX_MODE, func() error { return n.setMode(req.Mode & 0o7777) })
	try(unix.STATX_ATIME|unix.STATX_MTIME, func() error {
		atime, mtime := unix.Timespec{Nsec: unix.UTIME_OMIT}, unix.Timespec{Nsec: unix.UTIME_OMIT}
		if req.Mask&unix.STATX_ATIME != 0 {
			atime = unix.Timespec{Sec: req.Atime.Sec, Nsec: req.Atime.Nsec}
		}
		if req.Mask&unix.STATX_MTIME != 0 {
			mtime = unix.Timespec{Sec: req.Mtime.Sec, Nsec: req.Mtime.Nsec}
		}
		return n.setTimes(atime, mtime)
	})
	return failed, failure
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
	if size > 0 {
		if err := q.grow(n.account, int64(size)); err != nil {
			return err
		}
	}
	defer q.settle(n.account, fd)
	return unix.Ftruncate(fd, int64(size))
}

func (n *node) setMode(mode uint32) error {
	s := n.share
	st, err := statFD(n.top())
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
	if n.upper == none && n.share.layered() && strings.Contains("/"+n.origin, "/.git/objects/") {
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
	size, err := unix.Flistxattr(fd, nil)
	if size <= 0 {
		if errors.Is(err, unix.EOPNOTSUPP) {
			err = nil
		}
		return nil, err
	}
	buf := make([]byte, size)
	if size, err = unix.Flistxattr(fd, buf); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(strings.Split(string(buf[:size]), "\x00"), func(name string) bool { return !sandboxXattr(name) }), nil
}

// copyXattrs copies those attributes that fit and that the layer's disk can hold.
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

// GetXattr implements lisafs.ControlFDImpl.
func (c *control) GetXattr(name string, size uint32, buffer func(uint32) []byte) (uint16, error) {
	if strings.HasPrefix(name, "system.") {
		return 0, unix.EOPNOTSUPP
	} else if !sandboxXattr(name) || !c.node.hasXattrs() {
		return 0, unix.ENODATA
	}
	defer c.lock()()
	fd, err := c.node.reader()
	if err != nil {
		return 0, err
	}
	if size == 0 || size > maxXattrValue {
		size = maxXattrValue
	}
	n, err := unix.Fgetxattr(fd, name, buffer(size))
	return uint16(max(n, 0)), err
}

// ListXattr implements lisafs.ControlFDImpl.
func (c *control) ListXattr(uint64) (lisafs.StringArray, error) {
	if !c.node.hasXattrs() {
		return nil, nil
	}
	defer c.lock()()
	fd, err := c.node.reader()
	if err != nil {
		return nil, err
	}
	return listXattrs(fd)
}

// SetXattr implements lisafs.ControlFDImpl.
func (c *control) SetXattr(name, value string, flags uint32) error {
	defer c.lock()()
	fd, err := c.node.prepareXattr(name)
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
	return unix.Fsetxattr(fd, name, []byte(value), int(flags))
}

// RemoveXattr implements lisafs.ControlFDImpl.
func (c *control) RemoveXattr(name string) error {
	defer c.lock()()
	fd, err := c.node.prepareXattr(name)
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
