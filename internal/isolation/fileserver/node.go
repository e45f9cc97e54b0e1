package fileserver

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// node is a name that the kernel has looked up, and pins the file found there.
// All handles of one name share a node, so all of them follow a copy-up.
// share.mu guards it, but for the two atomic fields.
type node struct {
	share    *share
	parent   *node // held by one of refs; nil for the root
	name     string
	children map[string]*node
	refs     int
	gone     bool // no longer in parent

	kind  uint32
	inode uint64 // as shown
	id    fileID // of top
	// upper is the entry that may be changed and lower the one that may not.
	// Only a folder has both.
	upper, lower int
	origin       string   // the path of lower in the source
	account      *account // of upper

	reading, writing atomic.Int32 // open descriptors of top, or none
	retired          []int        // replaced ones, which a read may still be using
}

func (s *share) newNode(st *unix.Statx_t) *node {
	n := &node{share: s, kind: kindOf(st), id: idOf(st), upper: none, lower: none}
	n.reading.Store(none)
	n.writing.Store(none)
	return n
}

func (s *share) openRoot(source *unix.Statx_t) (*node, error) {
	n := s.newNode(source)
	n.refs, n.inode = 1, source.Ino
	switch s.Mode {
	case ReadOnly:
		n.lower = s.folders.Source
	case WriteThrough:
		n.upper, n.account = s.folders.Source, s.quota.hold(source)
	case CopyOnWrite:
		st, err := statFD(s.folders.Upper)
		if err != nil {
			return nil, err
		}
		n.lower, n.upper, n.id, n.account = s.folders.Source, s.folders.Upper, idOf(&st), s.quota.hold(&st)
	}
	return n, nil
}

func (n *node) isDir() bool { return n.kind == unix.S_IFDIR }

// top is the entry that the sandbox sees.
func (n *node) top() int {
	if n.upper != none {
		return n.upper
	}
	return n.lower
}

// path is where the sandbox sees n, relative to the share.
func (n *node) path() string {
	var names []string
	for ; n.parent != nil; n = n.parent {
		names = append(names, n.name)
	}
	slices.Reverse(names)
	return strings.Join(names, "/")
}

func (n *node) release() {
	for ; n != nil; n = n.parent {
		if n.refs--; n.refs > 0 {
			return
		}
		n.detach()
		n.close()
	}
}

func (n *node) close() {
	if n.account != nil {
		n.share.quota.release(n.account, n.upper)
	}
	fds := append(n.retired, n.upper, n.lower, int(n.reading.Load()), int(n.writing.Load()))
	slices.Sort(fds)
	closeAll(slices.Compact(fds)...)
}

func (n *node) detach() {
	if !n.gone {
		delete(n.parent.children, n.name)
		n.gone = true
	}
}

// attach puts n in dir, in place of any node of that name.
func (n *node) attach(dir *node, name string) {
	if old := dir.children[name]; old != nil {
		old.detach()
	}
	if dir.children == nil {
		dir.children = map[string]*node{}
	}
	dir.refs++
	n.parent.release()
	n.parent, n.name, n.gone = dir, name, false
	dir.children[name] = n
}

// lookup returns a child, which the caller releases.
func (n *node) lookup(name string) (*node, error) {
	switch {
	case !n.isDir():
		return nil, unix.ENOTDIR
	case n.gone:
		return nil, unix.ENOENT
	}
	found, err := n.resolve(name)
	if errors.Is(err, errHidden) {
		return nil, n.share.refuse(Hidden, join(n.path(), name))
	} else if err != nil {
		return nil, err
	}
	known := n.children[name]
	if known != nil && known.isDir() && found.isDir() && n.share.Mode != WriteThrough {
		// Even if the host has replaced the folder, changes below it belong here.
		known.lower, found.lower = found.lower, known.lower
		known.origin = found.origin
	} else if known == nil || known.id != found.id {
		found.attach(n, name)
		found.refs++
		return found, nil
	}
	found.close()
	known.refs++
	return known, nil
}

// current is lookup for an entry about to be moved or removed. In a layer that
// is the version which the kernel holds, even if the host has saved a newer one.
func (n *node) current(name string) (*node, error) {
	if known := n.children[name]; known != nil && n.share.layered() && !n.gone {
		known.refs++
		return known, nil
	}
	return n.lookup(name)
}

var errHidden = errors.New("hidden")

func isWhiteout(st *unix.Statx_t) bool {
	return layer.IsWhiteout(uint32(st.Mode), unix.Mkdev(st.Rdev_major, st.Rdev_minor))
}

// resolve finds a child on the host, and returns a node that is in no tree.
func (n *node) resolve(name string) (*node, error) {
	s := n.share
	fd, st, err := openEntry(n.upper, name)
	if errors.Is(err, unix.ENOENT) {
		return n.resolveLower(name)
	} else if err != nil {
		return nil, err
	}
	switch {
	case s.layered() && isWhiteout(&st):
		err = unix.ENOENT
	case n.hidesUpper(name, kindOf(&st)):
		err = errHidden
	}
	if err != nil {
		closeAll(fd)
		return nil, err
	}
	child := s.upperNode(fd, &st)
	if s.layered() && child.isDir() {
		if err := child.merge(n, name); err != nil {
			child.close()
			return nil, err
		}
	}
	return child, nil
}

func (s *share) upperNode(fd int, st *unix.Statx_t) *node {
	n := s.newNode(st)
	n.upper, n.account, n.inode = fd, s.quota.hold(st), s.upperInode(n.id)
	return n
}

func (n *node) resolveLower(name string) (*node, error) {
	s := n.share
	fd, st, err := openEntry(n.lower, name)
	if err != nil {
		return nil, err
	}
	origin := join(n.origin, name)
	if s.veil.covers(origin, kindOf(&st) == unix.S_IFDIR) {
		closeAll(fd)
		return nil, errHidden
	}
	child := s.newNode(&st)
	child.lower, child.origin, child.inode = fd, origin, s.lowerInode(child.id, origin)
	return child, nil
}

// merge finds the source's folder that the layer's folder n is laid over.
func (n *node) merge(parent *node, name string) error {
	s := n.share
	fd, err := n.reader()
	if err != nil {
		return err
	}
	marks, err := layer.ReadMarks(fd)
	if err != nil {
		return unix.EIO
	}
	var st unix.Statx_t
	origin := marks.Redirect
	switch {
	case marks.Opaque:
		return nil
	case origin != "":
		fd, st, err = openBeneath(s.folders.Source, origin)
	default:
		origin = join(parent.origin, name)
		fd, st, err = openEntry(parent.lower, name)
	}
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
		return nil
	case err != nil:
		return err
	case kindOf(&st) != unix.S_IFDIR || s.veil.covers(origin, true):
		closeAll(fd)
		return nil
	}
	n.lower, n.origin, n.inode = fd, origin, s.lowerInode(idOf(&st), origin)
	return nil
}

// lowerInode numbers a file of the source. gVisor takes equal numbers for one
// file, but names that are linked in the source part when one is written, so in
// a layer the path goes into the upper half. The lower half is the host's, which
// is all that git's index keeps.
func (s *share) lowerInode(id fileID, origin string) uint64 {
	if !s.layered() {
		return s.upperInode(id)
	}
	hash := uint32(2166136261) // FNV-1a
	for i := range len(origin) {
		hash = (hash ^ uint32(origin[i])) * 16777619
	}
	return (id.inode ^ uint64(hash)<<32) &^ (1 << 63)
}

// upperInode numbers a file that can be written. A share shows one device, so
// the numbers of mounts inside it are set apart.
func (s *share) upperInode(id fileID) uint64 {
	if alias, ok := s.aliases[id]; ok {
		return alias
	} else if s.layered() {
		return id.inode | 1<<63
	}
	return id.inode ^ ((id.device^s.device)*0x9e3779b1)<<32
}

func (n *node) stat() (lisafs.Statx, error) {
	s := n.share
	st, err := statFD(n.top())
	if err != nil {
		return lisafs.Statx{}, err
	}
	switch {
	case !s.layered() || n.lower == none:
	case n.gone:
		st.Nlink = 0
	case !n.isDir():
		st.Nlink = 1
	case n.upper != none:
		// Too many links to a folder only costs find some work; too few hides files.
		if lower, err := statFD(n.lower); err == nil {
			st.Nlink = max(st.Nlink+lower.Nlink, 3) - 2
		}
	}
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

// reader returns a descriptor that reads top, which the node keeps.
func (n *node) reader() (int, error) { return n.opened(&n.reading, unix.O_RDONLY) }

// writer returns a descriptor that writes the file, copying it up if need be.
func (n *node) writer() (int, error) {
	if err := n.prepareChange(keepData); err != nil {
		return none, err
	}
	return n.opened(&n.writing, unix.O_WRONLY)
}

func (n *node) opened(slot *atomic.Int32, access int) (int, error) {
	if fd := slot.Load(); fd != none {
		return int(fd), nil
	}
	if n.kind != unix.S_IFREG && !n.isDir() {
		return none, unix.EPERM
	}
	fd := n.openIndex()
	if fd == none {
		var err error
		if fd, err = reopen(n.share.proc, n.top(), access); err != nil {
			return none, err
		}
	}
	slot.Store(int32(fd))
	return fd, nil
}

// list returns a folder's entries as the sandbox sees them.
func (n *node) list() ([]entry, error) {
	s := n.share
	var listed []entry
	covered := map[string]bool{}
	if n.upper != none {
		entries, err := readFolder(n.upper)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if n.lower != none {
				covered[e.name] = true
			}
			if n.showsUpper(&e) {
				listed = append(listed, e)
			}
		}
	}
	if n.lower == none {
		return listed, nil
	}
	entries, err := readFolder(n.lower)
	if errors.Is(err, unix.ENOENT) { // the host has removed it
		return listed, nil
	} else if err != nil {
		return nil, err
	}
	for _, e := range entries {
		origin := join(n.origin, e.name)
		if covered[e.name] || s.veil.covers(origin, e.kind == unix.S_IFDIR) && !s.veil.tracked(origin, s.proc) {
			continue
		}
		e.inode = s.lowerInode(fileID{n.id.device, e.inode}, origin)
		listed = append(listed, e)
	}
	return listed, nil
}

// showsUpper reports whether an entry of n.upper is listed, and numbers it.
func (n *node) showsUpper(e *entry) bool {
	s := n.share
	e.inode = s.upperInode(fileID{n.id.device, e.inode})
	if s.layered() && e.kind == unix.S_IFCHR {
		return false
	}
	if n.hidesUpper(e.name, e.kind) {
		return s.veil.tracked(n.sourcePath(e.name), s.proc)
	}
	if known := n.children[e.name]; known != nil && s.layered() {
		e.inode = known.inode
	} else if s.layered() && e.kind == unix.S_IFDIR {
		if child, err := n.resolve(e.name); err == nil {
			e.inode = child.inode
			child.close()
		}
	}
	return true
}
