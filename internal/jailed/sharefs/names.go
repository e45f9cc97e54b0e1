package sharefs

import (
	"errors"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/lisafs"
)

const permissions = 0o7777

func (f *FS) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return f.on(in.NodeId, func(parent *node) error {
		if known := parent.children[name]; known != nil && (known.own != nil || parent.tree == nil) {
			keep, err := f.stat(known, &out.Attr)
			if err == nil {
				known.introduce(out)
				out.SetAttrTimeout(keep)
			}
			return err
		}
		var found lisafs.Inode
		folder, err := f.handleOf(parent)
		if err == nil {
			found, err = folder.Walk(f.ctx, name)
		}
		switch known := parent.children[name]; {
		case known != nil && known.pinned != nil && (err != nil || kindOf(&found.Stat) != known.kind):
			if err == nil {
				known.tree.client.CloseFD(f.ctx, found.ControlFD, false)
			}
			known.introduce(out)
			out.Attr = *known.pinned
			return nil
		case err == nil:
			f.adopt(parent, name, &found, out)
		case errors.Is(err, unix.ENOENT) && !parent.tree.Volatile:
			out.SetEntryTimeout(parent.tree.keep()) // with no node, it is the absence that is kept
			return nil
		}
		return err
	})
}

// create has a server make something in a folder.
func (f *FS) create(folder uint64, name string, out *fuse.EntryOut, build func(*lisafs.ClientFD) (lisafs.Inode, error)) fuse.Status {
	return f.onServer(folder, func(parent *node, handle *lisafs.ClientFD) error {
		made, err := build(handle)
		if err == nil {
			f.adopt(parent, name, &made, out)
		}
		return err
	})
}

func (f *FS) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.create(in.NodeId, name, out, func(folder *lisafs.ClientFD) (lisafs.Inode, error) {
		return folder.MkdirAt(f.ctx, name, linux.FileMode(in.Mode&permissions), lisafs.NoUID, lisafs.NoGID)
	})
}

func (f *FS) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return f.create(in.NodeId, name, out, func(folder *lisafs.ClientFD) (lisafs.Inode, error) {
		return folder.SymlinkAt(f.ctx, name, target, lisafs.NoUID, lisafs.NoGID)
	})
}

func (f *FS) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.create(in.NodeId, name, out, func(folder *lisafs.ClientFD) (lisafs.Inode, error) {
		_, target, err := f.sibling(in.Oldnodeid, folder)
		if err != nil {
			return lisafs.Inode{}, err
		}
		return folder.LinkAt(f.ctx, target.ID(), name)
	})
}

// sibling returns the second node of a request, which must be of the same server.
func (f *FS) sibling(id uint64, first *lisafs.ClientFD) (*node, *lisafs.ClientFD, error) {
	n := f.nodes[id]
	if n == nil {
		return nil, nil, unix.ESTALE
	}
	handle, err := f.handleOf(n)
	if err == nil && handle.Client() != first.Client() {
		err = unix.EXDEV
	}
	return n, handle, err
}

func (f *FS) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	kind := in.Mode & unix.S_IFMT
	if kind != unix.S_IFSOCK && kind != unix.S_IFIFO {
		return f.create(in.NodeId, name, out, func(folder *lisafs.ClientFD) (lisafs.Inode, error) {
			return folder.MknodAt(f.ctx, name, linux.FileMode(in.Mode), lisafs.NoUID, lisafs.NoGID, 0, 0)
		})
	}
	return f.onServer(in.NodeId, func(parent *node, _ *lisafs.ClientFD) error {
		n, now := f.newNode(parent.tree, parent, name), time.Now()
		n.kind, n.own = kind, &fuse.Attr{Ino: ownInodes | n.id, Mode: in.Mode, Nlink: 1, Owner: in.Owner}
		n.own.SetTimes(&now, &now, &now)
		n.introduce(out)
		out.Attr = *n.own
		return nil
	})
}

func (f *FS) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, code fuse.Status) {
	code = f.onServer(in.NodeId, func(n *node, handle *lisafs.ClientFD) error {
		text, err := handle.ReadLinkAt(f.ctx)
		if target = []byte(text); n.target == "" {
			n.target = text
		}
		return err
	})
	return target, code
}

func (f *FS) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.onServer(in.NodeId, func(parent *node, folder *lisafs.ClientFD) error { return f.remove(parent, folder, name, 0) })
}

func (f *FS) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.onServer(in.NodeId, func(parent *node, folder *lisafs.ClientFD) error {
		return f.remove(parent, folder, name, unix.AT_REMOVEDIR)
	})
}

func (f *FS) remove(parent *node, folder *lisafs.ClientFD, name string, flags uint32) error {
	n := parent.children[name]
	if n.holdsOwn() {
		return unix.ENOTEMPTY
	}
	if !n.isOwn() {
		if err := folder.UnlinkAt(f.ctx, name, flags); err != nil {
			return err
		}
	}
	if n != nil {
		n.detach()
		f.orphan(n)
	}
	return nil
}

func (n *node) isOwn() bool { return n != nil && n.own != nil }

// holdsOwn reports whether a folder has entries that its server does not know.
func (n *node) holdsOwn() bool {
	if n == nil {
		return false
	}
	for _, child := range n.children {
		if child.isOwn() {
			return true
		}
	}
	return false
}

func (f *FS) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	return f.onServer(in.NodeId, func(from *node, fromFolder *lisafs.ClientFD) error {
		to, toFolder, err := f.sibling(in.Newdir, fromFolder)
		if err != nil {
			return err
		}
		moved, other := from.children[oldName], to.children[newName]
		exchange := in.Flags&unix.RENAME_EXCHANGE != 0
		switch {
		case moved != nil && moved == other:
			return nil
		case exchange && (moved.isOwn() || other.isOwn()):
			return unix.EINVAL
		case !exchange && other.holdsOwn():
			return unix.ENOTEMPTY
		case !moved.isOwn():
			err = fromFolder.RenameAt(f.ctx, oldName, toFolder.ID(), newName, in.Flags)
		case other != nil:
			err = f.remove(to, toFolder, newName, 0)
		}
		if err != nil {
			return err
		}
		for _, n := range []*node{moved, other} {
			if n != nil {
				n.detach()
			}
		}
		if moved != nil {
			f.attach(moved, to, newName)
		}
		if other != nil && exchange {
			f.attach(other, from, oldName)
		} else if other != nil {
			f.orphan(other)
		}
		return nil
	})
}
