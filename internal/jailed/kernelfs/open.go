package kernelfs

import (
	"errors"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// errRaced says that the host changed a name between its lookup and the open.
var errRaced = errors.New("the name has changed")

func (fs *filesystem) OpenAt(ctx context.Context, rp *vfs.ResolvingPath, options vfs.OpenOptions) (*vfs.FileDescription, error) {
	if options.Flags&linux.O_TMPFILE != 0 {
		return nil, linuxerr.EOPNOTSUPP
	}
	fs.begin()
	file, waits, err := openAt(ctx, rp, &options)
	if waits != nil {
		waits.IncRef()
		defer waits.DecRef(ctx)
	}
	fs.end(ctx)
	if waits != nil {
		return waits.local.pipe.Open(ctx, rp.Mount(), &waits.vfsd, options.Flags, &waits.local.locks)
	}
	return file, err
}

// openAt returns the dentry of a named pipe in place of a file, as opening that may wait.
func openAt(ctx context.Context, rp *vfs.ResolvingPath, options *vfs.OpenOptions) (*vfs.FileDescription, *dentry, error) {
	creates := options.Flags&linux.O_CREAT != 0
	exclusive := creates && options.Flags&linux.O_EXCL != 0
	if rp.Done() {
		s, err := resolveSubject(ctx, rp)
		if err == nil && exclusive {
			err = linuxerr.EEXIST
		}
		if err != nil {
			return nil, nil, err
		}
		file, pipe, err := s.openExisting(ctx, rp, options)
		if errors.Is(err, errRaced) {
			err = linuxerr.ENOENT
		}
		return file, pipe, err
	}
	for at, races := startOf(rp), 0; races < 1000; {
		parent, err := at.resolveParent(ctx, rp)
		if err != nil {
			return nil, nil, err
		} else if creates && rp.MustBeDir() {
			return nil, nil, linuxerr.EISDIR
		}
		var d *dentry
		name := rp.Component()
		if at = parent; name == "." || name == ".." {
			d, err = parent.step(ctx, rp)
		} else if d, err = parent.child(name, nil); err == nil && !exclusive {
			err = rp.CheckMount(ctx, &d.vfsd)
		}
		var file *vfs.FileDescription
		var pipe *dentry
		switch {
		case creates && isMissing(err):
			file, err = parent.openNew(ctx, rp, name, options)
		case err != nil:
		case exclusive:
			err = linuxerr.EEXIST
		case d.kind() == unix.S_IFLNK && rp.ShouldFollowSymlink():
			if _, err = rp.HandleSymlink(d.target); err == nil {
				continue
			}
		case rp.MustBeDir() && d.folder == nil:
			err = linuxerr.ENOTDIR
		default:
			file, pipe, err = subject{dentry: d}.openExisting(ctx, rp, options)
		}
		if !errors.Is(err, errRaced) {
			return file, pipe, err
		}
		races++
	}
	return nil, nil, linuxerr.ESTALE
}

func (d *dentry) openNew(ctx context.Context, rp *vfs.ResolvingPath, name string, options *vfs.OpenOptions) (*vfs.FileDescription, error) {
	if d.gone.Load() {
		return nil, linuxerr.ENOENT
	}
	if err := rp.Mount().CheckBeginWrite(); err != nil {
		return nil, err
	}
	defer rp.Mount().EndWrite()
	if err := d.permits(rp.Credentials(), vfs.MayWrite); err != nil {
		return nil, err
	}
	if err := rp.CheckLandlockCreateOpen(ctx, &d.vfsd, options); err != nil {
		return nil, err
	}
	child, err := d.create(name, &filewire.Request{Op: filewire.Create, Path: d.pathOf(name), Mode: uint32(options.Mode)})
	if linuxerr.Equals(linuxerr.EEXIST, err) && options.Flags&linux.O_EXCL == 0 {
		d.markChanged(filewire.Change{Name: name, Mask: unix.IN_CREATE})
		return nil, errRaced
	} else if err != nil {
		return nil, err
	}
	d.notify(name, unix.IN_CREATE)
	file, err := child.newRegularFile(rp, options.Flags, child.attr.Inode, d.fs.reply.Handle)
	if err != nil {
		return nil, err
	}
	file.vfsfd.SetCreated()
	return &file.vfsfd, nil
}

func (s subject) openExisting(ctx context.Context, rp *vfs.ResolvingPath, options *vfs.OpenOptions) (*vfs.FileDescription, *dentry, error) {
	access := vfs.AccessTypesForOpenFlags(options)
	err := s.permits(rp.Credentials(), access)
	if err != nil && s.traits.Linked && s.open == nil && !s.attrCurrent() {
		s.seen = 0 // its mode may have changed under the other name
		return nil, nil, errRaced
	}
	if err == nil {
		err = rp.CheckOpenExistingFile(ctx, &s.vfsd, s.mode(), false, options)
	}
	var file *vfs.FileDescription
	switch {
	case err != nil:
	case s.kind() == unix.S_IFREG:
		file, err = s.openRegular(rp, options)
	case s.folder != nil:
		file, err = s.openFolder(rp, options.Flags)
	case s.kind() == unix.S_IFLNK:
		err = linuxerr.ELOOP
	case s.kind() == unix.S_IFSOCK:
		err = linuxerr.ENXIO
	case s.local != nil && !options.FileExec:
		return nil, s.dentry, nil
	default:
		err = linuxerr.EPERM // the host's pipes and devices
	}
	return file, nil, err
}

func (s subject) openRegular(rp *vfs.ResolvingPath, options *vfs.OpenOptions) (*vfs.FileDescription, error) {
	fs, d := s.fs, s.dentry
	if options.Flags&(linux.O_ACCMODE|linux.O_TRUNC) == linux.O_RDONLY {
		if file, err := s.openBorrowed(rp, options.Flags); file != nil || err != nil {
			return file, err
		}
	}
	request, err := s.request(filewire.Open)
	if err != nil {
		return nil, err
	}
	request.Flags = options.Flags & (linux.O_ACCMODE | linux.O_TRUNC)
	truncates := request.Flags&linux.O_TRUNC != 0
	if truncates {
		d.markTouched()
	}
	ahead := readAhead{}
	if request.Flags == linux.O_RDONLY && d.tellsOfChanges() {
		ahead = fs.startReadAhead(fs.inodes[d.attr.Inode], d.traits.Own)
		request.Length = aheadSize
	}
	lane := fs.client.Take()
	if err = fs.callOn(lane, request); err == nil && request.Length > 0 && fs.reply.Length >= 0 {
		ahead.fill(0, lane.Data[:fs.reply.Length])
	}
	fs.client.Give(lane)
	if isMissing(err) && s.open == nil && d.parent != nil && d.pins == 0 {
		d.parent.vanish(d.name)
		return nil, errRaced
	} else if err != nil {
		return nil, err
	}
	e, handle := &fs.reply.Entries[0], fs.reply.Handle
	if s.open == nil {
		d = d.retake(e)
	}
	if handle == 0 {
		return nil, errRaced
	}
	if e.Linked && !e.Own || e.Inode != s.attr.Inode {
		ahead.drop()
	}
	file, err := d.newRegularFile(rp, options.Flags, e.Inode, handle)
	if err != nil {
		return nil, err
	}
	if file.ahead = ahead; truncates {
		file.inode.beginChange()
		file.inode.truncated(0)
	}
	return &file.vfsfd, nil
}

// openBorrowed returns neither a file nor an error if the server must be asked for a handle.
func (s subject) openBorrowed(rp *vfs.ResolvingPath, flags uint32) (*vfs.FileDescription, error) {
	d, in, fd := s.dentry, s.open, noDescriptor
	if in == nil && d.mayBorrow() {
		if in = s.fs.inodes[d.attr.Inode]; in == nil && !d.gone.Load() {
			d, fd = d.borrow()
		}
	}
	number := d.attr.Inode
	if in != nil {
		if _, ok := in.borrowed(); !ok {
			return nil, nil
		}
		number = in.number
	} else if fd == noDescriptor {
		return nil, nil
	} else if d != s.dentry {
		s.fs.giveBack(fd)
		return nil, errRaced
	}
	file, err := d.newRegularFile(rp, flags, number, 0)
	if fd != noDescriptor && err != nil {
		s.fs.giveBack(fd)
	} else if fd != noDescriptor {
		file.inode.lent = fd
	}
	if err != nil {
		return nil, err
	}
	return &file.vfsfd, nil
}

// tellsOfChanges reports whether the kernel learns of a change to a file that is current.
func (d *dentry) tellsOfChanges() bool {
	return d.traits.Own || d.parent != nil && !d.gone.Load() && d.parent.folder.since != never && !d.traits.Linked
}
