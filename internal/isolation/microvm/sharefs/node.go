package sharefs

import (
	"container/list"
	"errors"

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
		replaced.parent = nil
		f.orphan(replaced)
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
	for n != nil && n.tree != nil && n.lookups == 0 && n.opens == 0 && len(n.children) == 0 && (n.own == nil || n.parent == nil) {
		parent := n.parent
		f.letGo(n)
		n.detach()
		delete(f.nodes, n.id)
		n = parent
	}
}

// adopt makes what a server found or made at a name known to the machine.
func (f *FS) adopt(parent *node, name string, found *lisafs.Inode, out *fuse.EntryOut) *node {
	n := parent.children[name]
	if n == nil || n.own != nil || n.identity != identityOf(&found.Stat) || n.kind != kindOf(&found.Stat) {
		n = f.newNode(parent.tree, parent, name)
		n.identity, n.kind = identityOf(&found.Stat), kindOf(&found.Stat)
	}
	if n.handle.Ok() {
		n.tree.client.CloseFD(f.ctx, found.ControlFD, false)
	} else {
		n.handle = n.tree.client.NewFD(found.ControlFD)
	}
	f.rest(n)
	n.introduce(out)
	out.SetAttrTimeout(f.describe(n, &found.Stat, &out.Attr))
	return n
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
		if err == nil && identityOf(&found.Stat) != at.identity {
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
