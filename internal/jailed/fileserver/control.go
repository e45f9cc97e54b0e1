package fileserver

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/lisafs"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

// control is a lisafs client's handle on a node. Its exported methods implement
// lisafs.ControlFDImpl.
type control struct {
	lisafs.ControlFD
	share *share
	node  *node // share.mu guards it
	// position is in no tree. Within one, lisafs refuses a handle whose name was
	// removed, though gVisor goes on using it for the file's other links.
	position lisafs.Node
}

// newControl takes over a reference to n.
func newControl(conn *lisafs.Connection, n *node) *control {
	c := &control{share: n.share, node: n}
	c.position.InitLocked("", nil)
	c.Init(conn, &c.position, linux.FileMode(n.kind), c)
	return c
}

// lock takes the share's lock, and returns the function that gives it back. A
// handle of the root moves to the one that the host now has there.
func (c *control) lock() func() {
	s := c.share
	s.mu.Lock()
	if c.node.parent == nil && s.currentRoot() != c.node {
		c.node.release()
		c.node = s.root
		c.node.refs++
	}
	return c.share.mu.Unlock
}

// reply turns the outcome of finding or making a node into a handle.
func (c *control) reply(n *node, err error) (*lisafs.ControlFD, lisafs.Statx, error) {
	if err != nil {
		return nil, lisafs.Statx{}, err
	}
	stat, err := n.stat()
	if err == nil {
		err = n.pin()
	}
	if err != nil {
		n.release()
		return nil, stat, err
	}
	return newControl(c.Conn(), n).FD(), stat, nil
}

func (n *node) stat() (lisafs.Statx, error) {
	st, err := n.attributes()
	if err != nil {
		return lisafs.Statx{}, err
	}
	s := n.share
	at := func(t unix.StatxTimestamp) lisafs.StatxTimestamp {
		return lisafs.StatxTimestamp{Sec: t.Sec, Nsec: t.Nsec}
	}
	// A device's numbers are left out, so that gVisor opens none of its own for it.
	return lisafs.Statx{
		Mask: st.Mask & (unix.STATX_BASIC_STATS | unix.STATX_BTIME), Mode: st.Mode, Nlink: st.Nlink,
		UID: s.UID, GID: s.GID, Ino: n.inode, DevMajor: unix.Major(s.device), DevMinor: unix.Minor(s.device),
		Size: st.Size, Blocks: st.Blocks, Blksize: st.Blksize,
		Atime: at(st.Atime), Mtime: at(st.Mtime), Ctime: at(st.Ctime), Btime: at(st.Btime),
	}, nil
}

func (c *control) FD() *lisafs.ControlFD { return &c.ControlFD }

func (c *control) Close() {
	defer c.lock()()
	c.node.release()
}

func (c *control) Stat() (lisafs.Statx, error) {
	defer c.lock()()
	return c.node.stat()
}

func (c *control) Walk(name string) (*lisafs.ControlFD, lisafs.Statx, error) {
	defer c.lock()()
	return c.reply(c.node.lookup(name))
}

// WalkStat is never called: unless told otherwise, lisafs builds it from Walk.
func (*control) WalkStat(lisafs.StringArray, func(lisafs.Statx)) error { return unix.EOPNOTSUPP }

func (c *control) Open(flags uint32) (*lisafs.OpenFD, int, error) {
	defer c.lock()()
	if err := c.node.open(flags); err != nil {
		return nil, none, err
	}
	donated := none
	if c.node.share.Mode == ReadOnly { // gVisor would go on reading it after a copy-up
		donated = c.node.descriptorForKernel()
	}
	return newFile(c, flags).FD(), donated, nil
}

func (c *control) OpenCreate(
	mode linux.FileMode, _ lisafs.UID, _ lisafs.GID, name string, flags uint32,
) (*lisafs.ControlFD, lisafs.Statx, *lisafs.OpenFD, int, error) {
	defer c.lock()()
	n, err := c.node.createFile(name, uint32(mode))
	if err != nil {
		return nil, lisafs.Statx{}, nil, none, err
	}
	stat, err := n.stat()
	if err == nil {
		err = n.pin()
	}
	if err != nil {
		n.release()
		return nil, stat, nil, none, err
	}
	child := newControl(c.Conn(), n)
	return child.FD(), stat, newFile(child, flags).FD(), none, nil
}

func (c *control) Mkdir(mode linux.FileMode, _ lisafs.UID, _ lisafs.GID, name string) (*lisafs.ControlFD, lisafs.Statx, error) {
	defer c.lock()()
	return c.reply(c.node.createFolder(name, uint32(mode)))
}

// Mknod makes only regular files. At EPERM, gVisor keeps a FIFO or a socket in
// its own memory, where the host cannot meet it.
func (c *control) Mknod(
	mode linux.FileMode, _ lisafs.UID, _ lisafs.GID, name string, _, _ uint32,
) (*lisafs.ControlFD, lisafs.Statx, error) {
	if mode.FileType() != unix.S_IFREG {
		return nil, lisafs.Statx{}, unix.EPERM
	}
	defer c.lock()()
	return c.reply(c.node.createFile(name, uint32(mode)))
}

func (c *control) Symlink(name, target string, _ lisafs.UID, _ lisafs.GID) (*lisafs.ControlFD, lisafs.Statx, error) {
	defer c.lock()()
	return c.reply(c.node.create(name, makeSymlink(target), true))
}

func (c *control) Link(dir lisafs.ControlFDImpl, name string) (*lisafs.ControlFD, lisafs.Statx, error) {
	defer c.lock()()
	return c.reply(c.node.link(dir.(*control).node, name))
}

func (c *control) StatFS() (lisafs.StatFS, error) {
	defer c.lock()()
	fs, err := c.share.statFS()
	return lisafs.StatFS{
		Type: uint64(fs.Type), BlockSize: fs.Bsize, Blocks: fs.Blocks, BlocksFree: fs.Bfree, BlocksAvailable: fs.Bavail,
		Files: fs.Files, FilesFree: fs.Ffree, NameLength: uint64(fs.Namelen),
	}, err
}

func (c *control) Readlink(buffer func(uint32) []byte) (uint16, error) {
	defer c.lock()()
	target, err := rawfs.ReadLink(c.node.top(), "")
	return uint16(copy(buffer(uint32(len(target))), target)), err
}

func (*control) Connect(uint32) (int, error) { return none, unix.ECONNREFUSED }

func (*control) ConnectWithCreds(uint32, lisafs.UID, lisafs.GID) (int, error) {
	return none, unix.ECONNREFUSED
}

func (*control) ConnectWithGroups(uint32, lisafs.UID, lisafs.GID, []lisafs.GID) (int, error) {
	return none, unix.ECONNREFUSED
}

func (*control) BindAt(
	string, uint32, linux.FileMode, lisafs.UID, lisafs.GID,
) (*lisafs.ControlFD, lisafs.Statx, *lisafs.BoundSocketFD, int, error) {
	return nil, lisafs.Statx{}, nil, none, unix.EPERM
}

func (c *control) Unlink(name string, flags uint32) error {
	if flags&^unix.AT_REMOVEDIR != 0 {
		return unix.EINVAL
	}
	defer c.lock()()
	return c.node.remove(name, flags != 0)
}

func (c *control) RenameAt(name string, dir lisafs.ControlFDImpl, newName string) error {
	return c.RenameAt2(name, dir, newName, 0)
}

func (c *control) RenameAt2(name string, dir lisafs.ControlFDImpl, newName string, flags uint32) error {
	defer c.lock()()
	return c.node.rename(name, dir.(*control).node, newName, flags)
}

func (*control) Renamed() {}

func (c *control) SetStat(req lisafs.SetStatReq) (failed uint32, failure error) {
	defer c.lock()()
	n, s := c.node, c.share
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

func (c *control) GetXattr(name string, size uint32, buffer func(uint32) []byte) (uint16, error) {
	defer c.lock()()
	if size == 0 || size > maxXattrValue {
		size = maxXattrValue
	}
	n, err := c.node.getXattr(name, buffer(size))
	return uint16(n), err
}

func (c *control) ListXattr(uint64) (lisafs.StringArray, error) {
	defer c.lock()()
	return c.node.listXattrs()
}

func (c *control) SetXattr(name, value string, flags uint32) error {
	defer c.lock()()
	return c.node.setXattr(name, []byte(value), int(flags))
}

func (c *control) RemoveXattr(name string) error {
	defer c.lock()()
	return c.node.removeXattr(name)
}
