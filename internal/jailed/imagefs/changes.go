package imagefs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// Every change is refused. Its path is walked first, since that may end in another mount or in an error of its own.

func (fs *filesystem) refuse(ctx context.Context, rp *vfs.ResolvingPath, refusal error) error {
	n, err := fs.resolve(ctx, rp)
	if err != nil {
		return err
	}
	n.release(ctx)
	return refusal
}

func (fs *filesystem) refuseRemoval(ctx context.Context, rp *vfs.ResolvingPath) error {
	parent, err := fs.resolveParent(ctx, rp)
	if err != nil {
		return err
	}
	parent.release(ctx)
	return linuxerr.EROFS
}

// create calls add if the last name of rp is free. With a nil add it refuses.
func (fs *filesystem) create(ctx context.Context, rp *vfs.ResolvingPath, add func(parent *node) error) error {
	parent, err := fs.resolveParent(ctx, rp)
	if err != nil {
		return err
	}
	defer parent.release(ctx)
	if name := rp.Component(); name == "." || name == ".." {
		return linuxerr.EEXIST
	}
	switch n, err := fs.child(ctx, parent, rp.Component()); {
	case err == nil:
		n.release(ctx)
		return linuxerr.EEXIST
	case !linuxerr.Equals(linuxerr.ENOENT, err):
		return err
	case add == nil:
		return linuxerr.EROFS
	}
	return add(parent)
}

// MkdirAt makes only the mount points that the kernel imagines while it starts.
func (fs *filesystem) MkdirAt(ctx context.Context, rp *vfs.ResolvingPath, options vfs.MkdirOptions) error {
	if !options.ForSyntheticMountpoint {
		return fs.create(ctx, rp, nil)
	}
	return fs.create(ctx, rp, func(parent *node) error {
		writable := fs.system().NewDisconnectedMount(fs.lower.Filesystem(), fs.lower.Root(), &vfs.MountOptions{})
		defer writable.DecRef(ctx)
		at := vfs.MakeVirtualDentry(writable, parent.dentry)
		return fs.system().MkdirAt(ctx, fs.root, &vfs.PathOperation{Root: at, Start: at, Path: fspath.Parse(rp.Component())}, &options)
	})
}

func (fs *filesystem) LinkAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.VirtualDentry) error {
	return fs.create(ctx, rp, nil)
}

func (fs *filesystem) MknodAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.MknodOptions) error {
	return fs.create(ctx, rp, nil)
}

func (fs *filesystem) SymlinkAt(ctx context.Context, rp *vfs.ResolvingPath, _ string) error {
	return fs.create(ctx, rp, nil)
}

func (fs *filesystem) RenameAt(ctx context.Context, rp *vfs.ResolvingPath, from vfs.VirtualDentry, _ string, _ vfs.RenameOptions) error {
	err := fs.refuseRemoval(ctx, rp)
	if linuxerr.Equals(linuxerr.EROFS, err) && from.Mount() != rp.Mount() {
		return linuxerr.EXDEV
	}
	return err
}

func (fs *filesystem) RmdirAt(ctx context.Context, rp *vfs.ResolvingPath) error {
	return fs.refuseRemoval(ctx, rp)
}

func (fs *filesystem) UnlinkAt(ctx context.Context, rp *vfs.ResolvingPath) error {
	return fs.refuseRemoval(ctx, rp)
}

func (fs *filesystem) SetStatAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.SetStatOptions) error {
	return fs.refuse(ctx, rp, linuxerr.EROFS)
}

func (fs *filesystem) SetXattrAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.SetXattrOptions) error {
	return fs.refuse(ctx, rp, linuxerr.EROFS)
}

func (fs *filesystem) RemoveXattrAt(ctx context.Context, rp *vfs.ResolvingPath, _ string) error {
	return fs.refuse(ctx, rp, linuxerr.EROFS)
}

func (fs *filesystem) SetPosixACLAt(
	ctx context.Context, rp *vfs.ResolvingPath, _ vfs.ACLType, _ *vfs.PosixACL, _ bool,
) (*vfs.PosixACL, linux.FileMode, error) {
	return nil, 0, fs.refuse(ctx, rp, linuxerr.EROFS)
}
