package sharefs

import (
	"container/list"
	"errors"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"
)

// node is a name that the machine has looked up. Two links to one file are two
// nodes, since a layer parts them at the first write.
type node struct {
	id       uint64
	tree     *tree // nil for the top folder and the program
	kind     uint32
	identity identity

	parent   *node // nil once the name is gone
	name     string
	children map[string]*node

	lookups uint64 // that the machine has not forgotten
	opens   int
	handle  lisafs.ClientFD // not Ok while it is let go
	resting *list.Element   // in FS.idle

	// target is that of a link, once the machine has read it.
	target string
	// version is the newest that the machine was told of.
	version version
	// cached counts, for each file that the node has stood for, the opens that use the machine's pages.
	// Only the top of a tree can stand for more than one.
	cached map[identity]int
	mirror mirror

	// pinned is set for a mount point and the folders above it, and has their last attributes.
	pinned *fuse.Attr
	// mountsBelow are the mount points beneath a folder that have not been looked up yet.
	mountsBelow []string

	// own is set for what no server knows: those two, and the sandbox's
	// sockets and pipes, which the host must never meet.
	own *fuse.Attr
}

type identity struct {
	major, minor uint32
	inode        uint64
}

func identityOf(stat *lisafs.Statx) identity { return identity{stat.DevMajor, stat.DevMinor, stat.Ino} }
func kindOf(stat *lisafs.Statx) uint32       { return uint32(stat.Mode) & unix.S_IFMT }

func (f *FS) newNode(t *tree, parent *node, name string) *node {
	f.lastID++
	n := &node{id: f.lastID, tree: t}
	f.nodes[n.id] = n
	f.attach(n, parent, name)
	return n
}

// attach gives n a name, which any other node loses.
func (f *FS) attach(n, parent *node, name string) {
	replaced := parent.children[name]
	if parent.children == nil {
		parent.children = map[string]*node{}
	}
	n.parent, n.name, parent.children[name] = parent, name, n
	if replaced != nil {
		// It keeps its handle until it is forgotten, for a call that has found it and not yet opened it.
		replaced.parent = nil
		f.prune(replaced)
	}
}

func (n *node) detach() {
	if n.parent != nil {
		delete(n.parent.children, n.name)
		n.parent = nil
	}
}

// orphan is for a node that has lost its name. A deleted file counts against the
// quota while it has a handle, and the machine takes its time to forget one.
func (f *FS) orphan(n *node) {
	if n.kind == unix.S_IFREG && n.opens == 0 {
		f.letGo(n)
	}
	f.prune(n)
}

// prune drops a node that nothing needs, and so on upwards.
func (f *FS) prune(n *node) {
	for n != nil && n.tree != nil && n.lookups == 0 && n.opens == 0 && len(n.children) == 0 {
		if n.parent != nil && (n.own != nil || n.pinned != nil) {
			return
		}
		parent := n.parent
		f.letGo(n)
		n.detach()
		delete(f.nodes, n.id)
		n = parent
	}
}

// adopt makes what a server found or made at a name known to the machine.
func (f *FS) adopt(parent *node, name string, found *lisafs.Inode, out *fuse.EntryOut) *node {
	n, handle := parent.children[name], parent.tree.client.NewFD(found.ControlFD)
	if n == nil || !f.sameFile(n, &handle, &found.Stat) {
		n = f.newNode(parent.tree, parent, name)
		n.kind = kindOf(&found.Stat)
		n.takePins()
	}
	// The new handle is the one to keep: the host may have given a deleted file's number to this one.
	f.letGo(n)
	n.identity, n.handle = identityOf(&found.Stat), handle
	f.rest(n)
	n.introduce(out)
	out.SetAttrTimeout(f.describe(n, &found.Stat, &out.Attr))
	return n
}

// sameFile reports whether a node can go on standing for what was found at its name.
func (f *FS) sameFile(n *node, found *lisafs.ClientFD, stat *lisafs.Statx) bool {
	switch {
	case n.own != nil || n.kind != kindOf(stat):
		return false
	case n.pinned != nil:
		return true
	case n.identity != identityOf(stat):
		return false
	case n.target != "" && n.tree.Volatile:
		target, err := found.ReadLinkAt(f.ctx)
		return err == nil && target == n.target
	}
	return true
}

// takePins pins a new node if a mount point is at or beneath it. Linux drops a mount when a name on
// the way to it leads to another node, and what the mount covered would show, with the outer tree's rights.
func (n *node) takePins() {
	var others []string
	for _, path := range n.parent.mountsBelow {
		first, rest, deeper := strings.Cut(path, "/")
		if first != n.name {
			others = append(others, path)
			continue
		}
		n.pinned = &fuse.Attr{}
		if deeper {
			n.mountsBelow = append(n.mountsBelow, rest)
		}
	}
	n.parent.mountsBelow = others
}

func (n *node) introduce(out *fuse.EntryOut) {
	n.lookups++
	out.NodeId = n.id
	out.SetEntryTimeout(n.tree.keep())
}

// maxDepth bounds the walk that finds a node again.
const maxDepth = 4096

// handleOf returns a node's handle, and finds it again by name if it was let go.
// It stays good until the lock is released.
func (f *FS) handleOf(n *node) (*lisafs.ClientFD, error) {
	if n.own != nil {
		return nil, unix.EPERM
	}
	var lost []*node
	for at := n; !at.handle.Ok(); at = at.parent {
		if at.parent == nil || len(lost) == maxDepth {
			return nil, unix.ESTALE
		}
		lost = append(lost, at)
	}
	for i := len(lost) - 1; i >= 0; i-- {
		at := lost[i]
		found, err := at.parent.handle.Walk(f.ctx, at.name)
		if err == nil && identityOf(&found.Stat) != at.identity && at.pinned == nil {
			at.tree.client.CloseFD(f.ctx, found.ControlFD, false)
			err = unix.ENOENT
		}
		if errors.Is(err, unix.ENOENT) {
			return nil, unix.ESTALE // at which the machine looks the path up afresh
		} else if err != nil {
			return nil, err
		}
		at.handle = at.tree.client.NewFD(found.ControlFD)
		f.rest(at)
	}
	f.rest(n)
	return &n.handle, nil
}

// rest notes that a node's handle was just used.
func (f *FS) rest(n *node) {
	f.wake(n)
	if n.opens == 0 && n.handle.Ok() {
		n.resting = f.idle.PushBack(n)
	}
}

func (f *FS) wake(n *node) {
	if n.resting != nil {
		f.idle.Remove(n.resting)
		n.resting = nil
	}
}

func (f *FS) letGo(n *node) {
	f.wake(n)
	if n.handle.Ok() {
		n.handle.Close(f.ctx, n.parent == nil)
	}
}

func (f *FS) trim() {
	for f.idle.Len() > f.maxIdle {
		f.letGo(f.idle.Front().Value.(*node))
	}
}

// Forget implements fuse.RawFileSystem, as do the exported methods in the other files.
func (f *FS) Forget(id, lookups uint64) {
	f.on(id, func(n *node) error {
		n.lookups -= min(lookups, n.lookups)
		f.prune(n)
		return nil
	})
}
