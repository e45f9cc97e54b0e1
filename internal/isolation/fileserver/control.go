package fileserver

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/lisafs"
)

// control is the kernel's handle on a node. Its exported methods implement
// lisafs.ControlFDImpl.
type control struct {
	lisafs.ControlFD
	node *node
	// position is in no tree. Within one, lisafs refuses a handle whose name was
	// removed, though gVisor goes on using it for the file's other links.
	position lisafs.Node
}

// newControl takes over a reference to n.
func newControl(conn *lisafs.Connection, n *node) *control {
	c := &control{node: n}
	c.position.InitLocked("", nil)
	c.Init(conn, &c.position, linux.FileMode(n.kind), c)
	return c
}

// lock takes the share's lock, and returns the function that gives it back.
func (c *control) lock() func() {
	c.node.share.mu.Lock()
	return c.node.share.mu.Unlock
}

// reply turns the outcome of finding or making a node into a handle.
func (c *control) reply(n *node, err error) (*lisafs.ControlFD, lisafs.Statx, error) {
	if err != nil {
		return nil, lisafs.Statx{}, err
	}
	stat, err := n.stat()
	if err != nil {
		n.release()
		return nil, stat, err
	}
	return newControl(c.Conn(), n).FD(), stat, nil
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
	n := c.node
	if n.kind != unix.S_IFREG && !n.isDir() {
		return nil, none, unix.EPERM
	}
	if flags&unix.O_TRUNC != 0 {
		if err := n.truncate(0); err != nil {
			return nil, none, err
		}
	}
	// A file of the source is copied up at the first write, not when opened for it.
	access := flags & unix.O_ACCMODE
	if access != unix.O_RDONLY && n.upper != none {
		if _, err := n.writer(); err != nil {
			return nil, none, err
		}
	}
	if access != unix.O_WRONLY || n.upper == none {
		if _, err := n.reader(); err != nil {
			return nil, none, err
		}
	}
	return newFile(c, flags).FD(), n.donation(), nil
}

// donation returns a descriptor that the kernel may use directly, or none. Even
// a read-only one lets its holder change modes and attributes, unless the mount
// is read-only, and gVisor would go on reading it after a copy-up.
func (n *node) donation() int {
	if n.share.Mode != ReadOnly || n.isDir() {
		return none
	}
	var fs unix.Statfs_t
	if unix.Fstatfs(n.lower, &fs) != nil || fs.Flags&unix.ST_RDONLY == 0 {
		return none
	}
	fd, err := unix.Dup(int(n.reading.Load()))
	if err != nil {
		return none
	}
	return fd
}

func (c *control) OpenCreate(mode linux.FileMode, _ lisafs.UID, _ lisafs.GID, name string, flags uint32) (*lisafs.ControlFD, lisafs.Statx, *lisafs.OpenFD, int, error) {
	defer c.lock()()
	n, err := c.node.createFile(name, uint32(mode))
	if err != nil {
		return nil, lisafs.Statx{}, nil, none, err
	}
	stat, err := n.stat()
	if err != nil {
		n.release()
		return nil, stat, nil, none, err
	}
	child := newControl(c.Conn(), n)
	return child.FD(), stat, newFile(child, flags).FD(), none, nil
}

func (c *control) Mkdir(mode linux.FileMode, _ lisafs.UID, _ lisafs.GID, name string) (*lisafs.ControlFD, lisafs.Statx, error) {
	defer c.lock()()
	return c.reply(c.node.create(name, makeFolder(uint32(mode)), true))
}

// Mknod makes only regular files. At EPERM, gVisor keeps a FIFO or a socket in
// its own memory, where the host cannot meet it.
func (c *control) Mknod(mode linux.FileMode, _ lisafs.UID, _ lisafs.GID, name string, _, _ uint32) (*lisafs.ControlFD, lisafs.Statx, error) {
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

// StatFS shows the quota as the size of the disk.
func (c *control) StatFS() (lisafs.StatFS, error) {
	defer c.lock()()
	s := c.node.share
	var fs unix.Statfs_t
	if err := unix.Fstatfs(s.root.top(), &fs); err != nil {
		return lisafs.StatFS{}, err
	}
	if s.Quota != "" && s.Mode != ReadOnly && fs.Bsize > 0 {
		if err := s.count(); err != nil {
			return lisafs.StatFS{}, err
		}
		fs.Blocks = min(fs.Blocks, uint64(s.quota.limit/fs.Bsize))
		fs.Bavail = min(fs.Bavail, uint64(s.quota.left()/fs.Bsize))
		fs.Bfree = fs.Bavail
	}
	return lisafs.StatFS{
		Type: uint64(fs.Type), BlockSize: fs.Bsize, Blocks: fs.Blocks, BlocksFree: fs.Bfree, BlocksAvailable: fs.Bavail,
		Files: fs.Files, FilesFree: fs.Ffree, NameLength: uint64(fs.Namelen),
	}, nil
}

func (c *control) Readlink(buffer func(uint32) []byte) (uint16, error) {
	defer c.lock()()
	target, err := readLink(c.node.top())
	return uint16(copy(buffer(uint32(len(target))), target)), err
}

func (*control) Connect(uint32) (int, error) { return none, unix.ECONNREFUSED }

func (*control) ConnectWithCreds(uint32, lisafs.UID, lisafs.GID) (int, error) {
	return none, unix.ECONNREFUSED
}

func (*control) ConnectWithGroups(uint32, lisafs.UID, lisafs.GID, []lisafs.GID) (int, error) {
	return none, unix.ECONNREFUSED
}

func (*control) BindAt(string, uint32, linux.FileMode, lisafs.UID, lisafs.GID) (*lisafs.ControlFD, lisafs.Statx, *lisafs.BoundSocketFD, int, error) {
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
