package sharefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	listingBatch = 128 << 10
	// direntKindShift turns the type in a listing into that of a mode.
	direntKindShift = 12
)

// ReadDir lists a folder once for each pass over it. An offset is a place in that list.
func (f *FS) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.on(in.NodeId, func(*node) (err error) {
		open := f.files[in.Fh]
		if open == nil || open.node.kind != unix.S_IFDIR {
			return unix.EBADF
		}
		if in.Offset == 0 || open.entries == nil {
			if open.entries, err = f.list(open); err != nil {
				return err
			}
		}
		for i := in.Offset; i < uint64(len(open.entries)); i++ {
			entry := open.entries[i]
			if entry.Off = i + 1; !out.AddDirEntry(entry) {
				break
			}
		}
		return nil
	})
}

func (f *FS) list(open *file) ([]fuse.DirEntry, error) {
	n, above := open.node, open.node.parent
	if above == nil || above.tree == nil {
		above = n
	}
	entries := []fuse.DirEntry{
		{Name: ".", Mode: unix.S_IFDIR, Ino: f.inode(n.tree, n.identity)},
		{Name: "..", Mode: unix.S_IFDIR, Ino: f.inode(n.tree, above.identity)},
	}
	for name, child := range n.children {
		if child.isOwn() {
			entries = append(entries, fuse.DirEntry{Name: name, Mode: child.kind, Ino: child.own.Ino})
		}
	}
	// A negative size starts from the beginning.
	for size := int32(-listingBatch); ; size = listingBatch {
		batch, err := open.handle.Getdents64(f.ctx, size)
		if err != nil {
			return nil, err
		} else if len(batch) == 0 {
			return entries, nil
		}
		for _, e := range batch {
			if name := string(e.Name); name != "." && name != ".." && !n.children[name].isOwn() {
				of := identity{uint32(e.DevMajor), uint32(e.DevMinor), uint64(e.Ino)}
				entries = append(entries, fuse.DirEntry{Name: name, Mode: uint32(e.Type) << direntKindShift, Ino: f.inode(n.tree, of)})
			}
		}
	}
}
