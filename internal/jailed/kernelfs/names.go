package kernelfs

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/refs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// createAt checks that the last name of a path may be made, and has build make it.
func (fs *filesystem) createAt(ctx context.Context, rp *vfs.ResolvingPath, isDir bool, build func(parent *dentry, name string) error) error {
	fs.begin()
	defer fs.end(ctx)
	parent, err := startOf(rp).resolveParent(ctx, rp)
	if err != nil {
		return err
	}
	name := rp.Component()
	if name == "." || name == ".." {
		return linuxerr.EEXIST
	}
	switch _, err := parent.child(name, nil); {
	case err == nil:
		return linuxerr.EEXIST
	case !isMissing(err):
		return err
	case !isDir && rp.MustBeDir(), parent.gone.Load():
		return linuxerr.ENOENT
	}
	if err := rp.Mount().CheckBeginWrite(); err != nil {
		return err
	}
	defer rp.Mount().EndWrite()
	if err := parent.permits(rp.Credentials(), vfs.MayWrite); err != nil {
		return err
	}
	if err := build(parent, name); err != nil {
		return err
	}
	parent.notify(name, unix.IN_CREATE|parent.folder.children[name].dirBit())
	return nil
}

// create has the server make a name in d.
func (d *dentry) create(name string, request *filewire.Request) (*dentry, error) {
	if d.local != nil {
		return nil, linuxerr.EPERM
	}
	if err := d.fs.call(request); err != nil {
		return nil, err
	}
	e := &d.fs.reply.Entries[0]
	e.Name, d.fetched = name, 0
	if entries := d.fs.reply.Entries; len(entries) > 1 && d.folder.watch == filewire.Exclusive {
		d.take(&entries[1])
	}
	child := d.fs.newDentry(d, e)
	if child.folder != nil && e.Watch == filewire.Exclusive {
		child.folder.listed = d.fs.clock
	}
	return child, nil
}

func (fs *filesystem) MkdirAt(ctx context.Context, rp *vfs.ResolvingPath, options vfs.MkdirOptions) error {
	return fs.createAt(ctx, rp, true, func(parent *dentry, name string) error {
		if err := rp.CheckLandlockCreate(ctx, &parent.vfsd, linux.ModeDirectory); err != nil {
			return err
		}
		_, err := parent.create(name, &filewire.Request{Op: filewire.Mkdir, Path: parent.pathOf(name), Mode: uint32(options.Mode)})
		if err != nil && options.ForSyntheticMountpoint {
			parent.addLocal(name, linux.ModeDirectory|options.Mode, rp.Credentials(), nil)
			return nil
		}
		return err
	})
}

func (fs *filesystem) MknodAt(ctx context.Context, rp *vfs.ResolvingPath, options vfs.MknodOptions) error {
	return fs.createAt(ctx, rp, false, func(parent *dentry, name string) (err error) {
		if err := rp.CheckLandlockMknod(ctx, &parent.vfsd, &options); err != nil {
			return err
		}
		switch options.Mode.FileType() {
		case linux.ModeRegular:
			request := filewire.Request{Op: filewire.Create, Path: parent.pathOf(name), Mode: uint32(options.Mode), Flags: unix.O_PATH}
			_, err = parent.create(name, &request)
		case linux.ModeNamedPipe, linux.ModeSocket:
			parent.addLocal(name, options.Mode, rp.Credentials(), options.Endpoint)
		default:
			err = linuxerr.EPERM
		}
		return err
	})
}

func (fs *filesystem) SymlinkAt(ctx context.Context, rp *vfs.ResolvingPath, target string) error {
	return fs.createAt(ctx, rp, false, func(parent *dentry, name string) error {
		if err := rp.CheckLandlockCreate(ctx, &parent.vfsd, linux.ModeSymlink); err != nil {
			return err
		}
		_, err := parent.create(name, &filewire.Request{Op: filewire.Symlink, Path: parent.pathOf(name), Other: target})
		return err
	})
}

func (fs *filesystem) LinkAt(ctx context.Context, rp *vfs.ResolvingPath, existing vfs.VirtualDentry) error {
	return fs.createAt(ctx, rp, false, func(parent *dentry, name string) error {
		if rp.Mount() != existing.Mount() {
			return linuxerr.EXDEV
		}
		d := dentryOf(existing.Dentry())
		uid, gid := d.owner(rp.Credentials())
		if err := vfs.MayLink(rp.Credentials(), d.mode(), nil, uid, gid); err != nil {
			return err
		}
		if err := rp.CheckLandlockLink(ctx, &parent.vfsd, d.mode().FileType(), d.parent == parent); err != nil {
			return err
		}
		if d.folder != nil || d.local != nil {
			return linuxerr.EPERM
		} else if d.gone.Load() {
			return linuxerr.ENOENT
		}
		d.returnLoans()
		_, err := parent.create(name, &filewire.Request{Op: filewire.Link, Path: d.path(), Other: parent.pathOf(name)})
		if err == nil {
			d.markTouched()
			d.notify("", unix.IN_ATTRIB)
		}
		return err
	})
}

func (d *dentry) markTouched() { d.fetched, d.touched = 0, true }

func (d *dentry) mayDelete(creds *auth.Credentials, child *dentry) error {
	if err := d.permits(creds, vfs.MayWrite|vfs.MayExec); err != nil {
		return err
	}
	folderUID, _ := d.owner(creds)
	uid, gid := child.owner(creds)
	return vfs.CheckDeleteSticky(creds, d.mode(), folderUID, uid, gid)
}

func (fs *filesystem) UnlinkAt(ctx context.Context, rp *vfs.ResolvingPath) error {
	return fs.removeAt(ctx, rp, false)
}

func (fs *filesystem) RmdirAt(ctx context.Context, rp *vfs.ResolvingPath) error {
	return fs.removeAt(ctx, rp, true)
}

func (fs *filesystem) removeAt(ctx context.Context, rp *vfs.ResolvingPath, isDir bool) error {
	fs.begin()
	defer fs.end(ctx)
	parent, err := startOf(rp).resolveParent(ctx, rp)
	if err != nil {
		return err
	}
	name := rp.Component()
	switch {
	case !isDir && (name == "." || name == ".."):
		return linuxerr.EISDIR
	case name == ".":
		return linuxerr.EINVAL
	case name == "..":
		return linuxerr.ENOTEMPTY
	}
	if err := rp.Mount().CheckBeginWrite(); err != nil {
		return err
	}
	defer rp.Mount().EndWrite()
	child, err := parent.child(name, nil)
	if err != nil {
		return err
	}
	request, right := filewire.Request{Op: filewire.Remove, Path: child.path()}, uint64(linux.LANDLOCK_ACCESS_FS_REMOVE_FILE)
	if isDir {
		request.Flags, right = unix.AT_REMOVEDIR, linux.LANDLOCK_ACCESS_FS_REMOVE_DIR
	}
	if err := rp.CheckLandlock(ctx, &parent.vfsd, right); err != nil {
		return err
	}
	switch err := parent.mayDelete(rp.Credentials(), child); {
	case err != nil:
		return err
	case child.folder == nil && (isDir || rp.MustBeDir()):
		return linuxerr.ENOTDIR
	case child.folder != nil && !isDir:
		return linuxerr.EISDIR
	case child.holdsLocal():
		return linuxerr.ENOTEMPTY
	}
	system, mounts := rp.VirtualFilesystem(), fs.mountsOf(ctx)
	if err := system.PrepareDeleteDentry(mounts, &child.vfsd); err != nil {
		return err
	}
	if err = child.mayLoseName(); err == nil && child.local == nil {
		child.returnLoans()
		err = fs.call(&request)
	}
	if err != nil {
		system.AbortDeleteDentry(&child.vfsd)
		return err
	}
	fs.releaseLater(system.CommitDeleteDentry(ctx, &child.vfsd))
	child.deleted()
	parent.markAbsent(name)
	parent.notify(name, unix.IN_DELETE|child.dirBit())
	return nil
}

// mayLoseName keeps a share's mount point from a task that has other mounts.
func (d *dentry) mayLoseName() error {
	if d != nil && d.pins > 0 && d.folder != nil && len(d.folder.children) > 0 {
		return linuxerr.ENOTEMPTY
	} else if d != nil && d.pins > 0 {
		return linuxerr.EBUSY
	}
	return nil
}

// deleted takes in that the sandbox has removed or replaced d.
func (d *dentry) deleted() {
	if d.folder != nil {
		d.attr.Btime = 0 // so that it is not looked for
	}
	d.parent.fetched = 0
	d.drop()
}

func (fs *filesystem) mountsOf(ctx context.Context) *vfs.MountNamespace {
	mounts := vfs.MountNamespaceFromContext(ctx)
	fs.later = append(fs.later, mounts.DecRef)
	return mounts
}

func (fs *filesystem) releaseLater(held []refs.RefCounter) {
	for _, ref := range held {
		fs.later = append(fs.later, ref.DecRef)
	}
}
