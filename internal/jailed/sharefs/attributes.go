package sharefs

import (
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/lisafs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/owners"
)

// The machine sees one device, so the top bits of an inode number say which of
// the host's it is on. The low bits, which git's index keeps, stay as they are.
const (
	deviceShift = 48
	ownInodes   = 1 << 62
)

type device struct {
	tree         *tree
	major, minor uint32
}

func (f *FS) inode(t *tree, of identity) uint64 {
	key := device{t, of.major, of.minor}
	if f.devices[key] == 0 {
		f.devices[key] = uint64(len(f.devices) + 1)
	}
	return of.inode ^ f.devices[key]<<deviceShift
}

// describe fills in attributes, and returns for how long they may be kept.
func (f *FS) describe(n *node, stat *lisafs.Statx, out *fuse.Attr) time.Duration {
	ids := n.tree.Owners
	*out = fuse.Attr{
		Ino: f.inode(n.tree, identityOf(stat)), Size: stat.Size, Blocks: stat.Blocks, Blksize: stat.Blksize,
		Mode: uint32(stat.Mode), Nlink: stat.Nlink, Owner: fuse.Owner{Uid: ids.Show(stat.UID), Gid: ids.Show(stat.GID)},
		Atime: uint64(stat.Atime.Sec), Mtime: uint64(stat.Mtime.Sec), Ctime: uint64(stat.Ctime.Sec),
		Atimensec: stat.Atime.Nsec, Mtimensec: stat.Mtime.Nsec, Ctimensec: stat.Ctime.Nsec,
	}
	if n.tree.Image != nil {
		n.showImage(out)
	}
	n.version = versionOf(stat, time.Now())
	if n.pinned != nil {
		*n.pinned = *out
	}
	if !n.tree.Fixed && n.kind != unix.S_IFDIR && stat.Nlink > 1 {
		return 0 // it can change under its other name
	}
	return n.tree.keep()
}

func (f *FS) stat(n *node, out *fuse.Attr) (time.Duration, error) {
	if n.own != nil {
		*out = *n.own
		return n.tree.keep(), nil
	}
	var stat lisafs.Statx
	handle, err := f.handleOf(n)
	if err == nil {
		err = handle.StatTo(f.ctx, &stat)
	}
	if err != nil && n.pinned != nil {
		*out = *n.pinned
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return f.describe(n, &stat, out), nil
}

func (f *FS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return f.on(in.NodeId, func(n *node) error {
		if open := f.files[in.Fh()]; in.Flags()&fuse.FUSE_GETATTR_FH != 0 && open != nil && open.followsHost() {
			return f.statBeforeRead(open, &out.Attr)
		}
		keep, err := f.stat(n, &out.Attr)
		out.SetTimeout(keep)
		return err
	})
}

func (f *FS) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return f.on(in.NodeId, func(n *node) error {
		if n.tree == nil {
			return unix.EPERM
		}
		if n.own != nil {
			n.changeOwn(in)
		} else if err := f.change(n, in); err != nil {
			return err
		}
		keep, err := f.stat(n, &out.Attr)
		out.SetTimeout(keep)
		return err
	})
}

func (n *node) changeOwn(in *fuse.SetAttrIn) {
	if mode, ok := in.GetMode(); ok {
		n.own.Mode = n.kind | mode
	}
	if at, ok := in.GetMTime(); ok {
		n.own.SetTimes(nil, &at, nil)
	}
}

func (f *FS) change(n *node, in *fuse.SetAttrIn) error {
	base := n.tree.Owners.Base
	change := linux.Statx{
		Mode: uint16(in.Mode & permissions), UID: in.Uid - base, GID: in.Gid - base, Size: in.Size,
		Atime: timestamp(in.Atime, in.Atimensec, in.Valid&fuse.FATTR_ATIME_NOW != 0),
		Mtime: timestamp(in.Mtime, in.Mtimensec, in.Valid&fuse.FATTR_MTIME_NOW != 0),
	}
	for theirs, ours := range map[uint32]uint32{
		fuse.FATTR_MODE: linux.STATX_MODE, fuse.FATTR_UID: linux.STATX_UID, fuse.FATTR_GID: linux.STATX_GID,
		fuse.FATTR_SIZE: linux.STATX_SIZE, fuse.FATTR_ATIME: linux.STATX_ATIME, fuse.FATTR_MTIME: linux.STATX_MTIME,
	} {
		if in.Valid&theirs != 0 {
			change.Mask |= ours
		}
	}
	handle, err := f.handleOf(n)
	if err != nil || change.Mask == 0 {
		return err
	}
	_, refusal, err := handle.SetStat(f.ctx, &change)
	if err != nil {
		return err
	}
	return refusal
}

// timestamp leaves "now" to the host, whose clock stamps the writes too.
func timestamp(seconds uint64, nanoseconds uint32, now bool) linux.StatxTimestamp {
	if now {
		return linux.StatxTimestamp{Nsec: unix.UTIME_NOW}
	}
	return linux.StatxTimestamp{Sec: int64(seconds), Nsec: nanoseconds}
}

func (f *FS) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	return f.on(in.NodeId, func(n *node) error {
		if n.own != nil {
			return nil
		}
		handle, err := f.handleOf(n)
		if err != nil {
			return err
		}
		var fs lisafs.StatFS
		err = handle.StatFSTo(f.ctx, &fs)
		*out = fuse.StatfsOut{
			Blocks: fs.Blocks, Bfree: fs.BlocksFree, Bavail: fs.BlocksAvailable, Files: fs.Files, Ffree: fs.FilesFree,
			Bsize: uint32(fs.BlockSize), Frsize: uint32(fs.BlockSize), NameLen: uint32(fs.NameLength),
		}
		return err
	})
}

// readXattr answers a request for a value or a list, of which the machine may want only the size.
func (f *FS) readXattr(
	id uint64, into []byte, none error, ofImage func(owners.Xattrs) (string, error), read func(*lisafs.ClientFD) (string, error),
) (size uint32, code fuse.Status) {
	code = f.on(id, func(n *node) error {
		var text string
		var err error
		switch {
		case n.own == nil && n.tree.Image != nil:
			text, err = ofImage(n.inImage(n.kind).Xattrs)
		case n.own != nil || n.tree.Fixed:
			return none
		default:
			var handle *lisafs.ClientFD
			if handle, err = f.handleOf(n); err == nil {
				text, err = read(handle)
			}
		}
		if size = uint32(len(text)); err == nil && copy(into, text) < len(text) {
			return unix.ERANGE
		}
		return err
	})
	return size, code
}

const maxXattr = 1<<16 - 1

func (f *FS) GetXAttr(_ <-chan struct{}, in *fuse.InHeader, name string, into []byte) (uint32, fuse.Status) {
	var none error = unix.ENODATA
	if strings.HasPrefix(name, "system.") {
		none = unix.EOPNOTSUPP // as the servers say of access lists
	}
	return f.readXattr(in.NodeId, into, none, valueOf(name, none), func(handle *lisafs.ClientFD) (string, error) {
		return handle.GetXattr(f.ctx, name, maxXattr)
	})
}

func (f *FS) ListXAttr(_ <-chan struct{}, in *fuse.InHeader, into []byte) (uint32, fuse.Status) {
	return f.readXattr(in.NodeId, into, nil, namesOf, func(handle *lisafs.ClientFD) (string, error) {
		names, err := handle.ListXattr(f.ctx, maxXattr)
		return strings.Join(append(names, ""), "\x00"), err
	})
}

func (f *FS) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	return f.onServer(in.NodeId, func(_ *node, handle *lisafs.ClientFD) error {
		if len(value) > maxXattr {
			return unix.E2BIG
		}
		return handle.SetXattr(f.ctx, name, string(value), in.Flags)
	})
}

func (f *FS) RemoveXAttr(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.onServer(in.NodeId, func(_ *node, handle *lisafs.ClientFD) error { return handle.RemoveXattr(f.ctx, name) })
}
