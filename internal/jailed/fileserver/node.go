package fileserver

import (
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// node is a name that is in use, and pins the file found there.
// All handles of one name share a node, so all of them follow a copy-up.
// share.mu guards it, but for the atomic fields.
type node struct {
	share    *share
	parent   *node // kept alive by one of refs; nil for the root
	name     string
	children map[string]*node
	refs     int
	gone     bool // no longer in parent
	deleted  bool // by the sandbox

	kind  uint32
	inode uint64   // as shown
	id    rawfs.ID // of top
	// upper is the entry that may be changed and lower the one that may not.
	// Only a folder has both.
	upper, lower int
	origin       string   // the path of lower in the source
	account      *account // of upper
	unpin        func()   // set once the ledger of a volume knows that it is in use
	implied      bool     // see layer.Marks
	git          gitPlace
	standIn      *standIn // if set, what is read in the place of top
	// mayTurn marks a file of a write-through share into which the host may yet write a credential.
	mayTurn atomic.Bool
	sessionNotes

	reading, writing, appending atomic.Int32 // open descriptors of top, or none
	retired                     []int        // replaced ones, which a read may still be using
}

func (s *share) newNode(st *unix.Statx_t) *node {
	n := &node{share: s, kind: rawfs.Kind(st), id: rawfs.IDOf(st), upper: none, lower: none}
	n.reading.Store(none)
	n.writing.Store(none)
	n.appending.Store(none)
	return n
}

func (s *share) openRoot(source *unix.Statx_t) (*node, error) {
	n := s.newNode(source)
	n.refs, n.inode = 1, source.Ino
	switch s.Mode {
	case ReadOnly:
		n.lower = s.folders.Source
	case WriteThrough:
		n.upper, n.account = s.folders.Source, s.quota.acquire(source)
	case CopyOnWrite:
		st, err := rawfs.Stat(s.folders.Upper)
		if err != nil {
			return nil, err
		}
		n.lower, n.upper, n.id, n.account = s.folders.Source, s.folders.Upper, rawfs.IDOf(&st), s.quota.acquire(&st)
		marks, err := n.marks()
		n.implied = marks.Implied
		n.placeInGit(nil, "", marks.OwnsGit)
		return n, err
	}
	return n, nil
}

func (n *node) marks() (layer.Marks, error) {
	fd, err := n.reader()
	if err != nil {
		return layer.Marks{}, err
	}
	marks, err := layer.ReadMarks(fd)
	if err != nil || marks.Redirect != "" {
		return marks, unix.EIO
	}
	return marks, nil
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
	if n.unpin != nil {
		n.unpin()
	}
	if n.account != nil {
		n.share.quota.release(n.account, n.upper)
	}
	fds := append(n.retired, n.upper, n.lower, int(n.reading.Load()), int(n.writing.Load()), int(n.appending.Load()))
	slices.Sort(fds)
	closeAll(slices.Compact(fds)...)
}

func (n *node) detach() {
	if !n.gone && n.parent != nil {
		delete(n.parent.children, n.name)
	}
	n.gone = true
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

// open checks that the host allows the access in flags, and carries out O_TRUNC.
func (n *node) open(flags uint32) (err error) {
	if n.kind != unix.S_IFREG && !n.isDir() {
		return unix.EPERM
	}
	if flags&unix.O_TRUNC != 0 {
		err = n.truncate(0)
	}
	// A file of the source is copied up at the first write, not when opened for it.
	access := flags & unix.O_ACCMODE
	if err == nil && access != unix.O_RDONLY && n.upper != none {
		_, err = n.writer()
	}
	if err == nil && (access != unix.O_WRONLY || n.upper == none) {
		_, err = n.reader()
	}
	n.noteIndexRead()
	return err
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
	var err error
	fd := n.openIndex()
	if n.standIn != nil && access == unix.O_RDONLY {
		fd, err = sealedFile("settings", n.standIn.Content)
	} else if fd == none {
		fd, err = reopen(n.share.proc, n.top(), access)
	}
	if err != nil {
		return none, err
	}
	slot.Store(int32(fd))
	return fd, nil
}
