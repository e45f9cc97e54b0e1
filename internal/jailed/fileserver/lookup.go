package fileserver

import (
	"errors"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// lookup returns a child as the host has it now, which the caller releases.
func (n *node) lookup(name string) (*node, error) {
	child, err := n.find(name)
	if errors.Is(err, errHidden) {
		return nil, n.share.refuse(Hidden, subpath.Join(n.path(), name))
	}
	return child, err
}

var errHidden = errors.New("hidden")

// find is lookup for the server's own needs. A hidden name gives errHidden, and is not reported.
func (n *node) find(name string) (*node, error) {
	switch {
	case !n.isDir():
		return nil, unix.ENOTDIR
	case n.gone:
		return nil, unix.ENOENT
	}
	known := n.children[name]
	found, err := n.resolve(name)
	if known != nil && (errors.Is(err, unix.ENOENT) || errors.Is(err, errHidden)) {
		known.detach()
	}
	if err != nil {
		return nil, err
	}
	if known == nil || known.id != found.id {
		found.attach(n, name)
		found.refs++
		return found, nil
	}
	if known.isDir() && known.upper != none && n.share.layered() {
		// Even if the host has replaced the folder beneath, changes in it belong here.
		if known.inode != found.inode {
			known.markStale()
		}
		known.lower, found.lower = found.lower, known.lower
		known.inode, known.origin, known.implied = found.inode, found.origin, found.implied
	}
	known.git = found.git
	known.treatLike(found)
	found.close()
	known.refs++
	return known, nil
}

// findPath is find for a path from the root.
func (s *share) findPath(p string) (n *node, err error) {
	n = s.root
	n.refs++
	for name := range strings.SplitSeq(p, "/") {
		if name == "" {
			continue
		}
		parent := n
		n, err = parent.find(name)
		if parent.release(); err != nil {
			return nil, err
		}
	}
	return n, nil
}

// followHost is for an open file of the source that is about to be copied up. If
// the host has moved it, the copy belongs at its new place; if deleted, nowhere.
func (n *node) followHost() {
	s := n.share
	if n.deleted {
		return
	}
	here, _ := s.findPath(n.path())
	defer here.release()
	if here == n {
		return
	}
	n.detach()
	moved, known := s.pathOf(n.lower)
	if !known {
		return
	}
	there, err := s.findPath(moved)
	defer there.release()
	if err == nil && there.id == n.id && there != n {
		n.origin, n.git = there.origin, there.git
		n.attach(there.parent, path.Base(moved))
	}
}

// pathOf returns where the host has now what a descriptor pins, if that is in the source.
// For what is deleted, it is a path that leads to something else or nowhere.
func (s *share) pathOf(fd int) (string, bool) {
	top, errTop := rawfs.ReadLink(s.proc, strconv.Itoa(s.folders.Source))
	now, errNow := rawfs.ReadLink(s.proc, strconv.Itoa(fd))
	below, within := strings.CutPrefix(now, strings.TrimSuffix(top, "/")+"/")
	return below, errTop == nil && errNow == nil && within && layer.ValidPath(below)
}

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
	var verdict judge.Verdict
	if !s.layered() && !s.hider.empty() {
		verdict = s.hider.ofPinned(n.sourcePath(name), fd, &st)
	}
	switch {
	case s.layered() && isWhiteout(&st):
		err = unix.ENOENT
	case verdict.Treatment == judge.Hidden, s.layered() && n.hidesCopy(name, rawfs.Kind(&st)):
		err = errHidden
	}
	if err != nil {
		closeAll(fd)
		return nil, err
	}
	child := s.upperNode(fd, &st)
	child.treat(verdict, &st)
	if !s.layered() || !child.isDir() || n.lower == none {
		child.placeInGit(n, name, false)
		return child, nil
	}
	if err = child.merge(n, name); err == nil {
		return child, nil
	}
	child.close()
	if errors.Is(err, unix.ENOENT) && n.lowerHas(name) && n.dropEmptyFolder(name) == nil {
		return n.resolveLower(name)
	}
	return nil, err
}

func (s *share) upperNode(fd int, st *unix.Statx_t) *node {
	n := s.newNode(st)
	n.upper, n.account, n.inode = fd, s.quota.acquire(st), s.upperInode(n.id)
	return n
}

func (n *node) resolveLower(name string) (*node, error) {
	s := n.share
	fd, st, err := n.openLower(name)
	if err != nil {
		return nil, err
	}
	origin := subpath.Join(n.origin, name)
	verdict := s.hider.ofPinned(origin, fd, &st)
	if verdict.Treatment == judge.Hidden {
		closeAll(fd)
		return nil, errHidden
	}
	child := s.newNode(&st)
	child.lower, child.origin, child.inode = fd, origin, s.lowerInode(child.id, origin)
	child.treat(verdict, &st)
	child.placeInGit(n, name, false)
	return child, nil
}

// merge finds the source's folder that the layer's folder n is laid over. It
// gives ENOENT if the host has removed that, and n has nothing of its own.
func (n *node) merge(parent *node, name string) error {
	s := n.share
	marks, err := n.marks()
	if err != nil {
		return err
	}
	defer func() { n.placeInGit(parent, name, marks.OwnsGit) }()
	if marks.Opaque {
		return nil
	}
	origin := subpath.Join(parent.origin, name)
	fd, st, err := parent.openLower(name)
	switch {
	case err == nil && rawfs.Kind(&st) == unix.S_IFDIR && !s.hider.hidesFolder(origin):
		n.lower, n.origin, n.inode, n.implied = fd, origin, s.lowerInode(rawfs.IDOf(&st), origin), marks.Implied
		return nil
	case err != nil && !errors.Is(err, unix.ENOENT):
		return err
	}
	closeAll(fd)
	if n.implied = marks.Implied; n.implied && s.isEffectivelyEmpty(n.upper) {
		return unix.ENOENT
	}
	return n.makeExplicit()
}

// isEffectivelyEmpty reports whether a folder of the layer contains only whiteouts and implied folders like it.
func (s *share) isEffectivelyEmpty(dir int) bool {
	entries, err := readFolder(dir)
	for _, e := range entries {
		if e.kind != unix.S_IFCHR && (e.kind != unix.S_IFDIR || !s.isImpliedAndEmpty(dir, e.name)) {
			return false
		}
	}
	return err == nil
}

func (s *share) isImpliedAndEmpty(dir int, name string) bool {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeAll(fd)
	marks, err := layer.ReadMarks(fd)
	return err == nil && marks.Implied && s.isEffectivelyEmpty(fd)
}

// dropEmptyFolder lets the file through that the host has put in the place of a folder.
func (n *node) dropEmptyFolder(name string) error {
	s := n.share
	temp := s.tempName()
	defer s.discard(temp)
	return unix.Renameat2(n.upper, name, s.folders.Work, temp, 0)
}

// lowerInode numbers a file of the source. gVisor takes equal numbers for one
// file, but names that are linked in the source part when one is written, so in
// a layer the path goes into the upper half. The lower half is the host's, which
// is all that git's index keeps.
func (s *share) lowerInode(id rawfs.ID, origin string) uint64 {
	if !s.layered() {
		return s.upperInode(id)
	}
	hash := uint32(2166136261) // FNV-1a
	for i := range len(origin) {
		hash = (hash ^ uint32(origin[i])) * 16777619
	}
	return (id.Inode ^ uint64(hash)<<32) &^ (1 << 63)
}

// upperInode numbers a file that can be written. A share shows one device, so
// the numbers of mounts inside it are set apart.
func (s *share) upperInode(id rawfs.ID) uint64 {
	if alias, ok := s.aliases[id]; ok {
		return alias
	} else if s.layered() {
		return id.Inode | 1<<63
	}
	return id.Inode ^ ((id.Device^s.device)*0x9e3779b1)<<32
}
