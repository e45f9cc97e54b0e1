package imagefs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

func (fs *filesystem) OpenAt(ctx context.Context, rp *vfs.ResolvingPath, options vfs.OpenOptions) (*vfs.FileDescription, error) {
	n, err := fs.resolveToOpen(ctx, rp, options.Flags)
	if err != nil {
		return nil, err
	}
	defer n.release(ctx)
	kind, access := n.mode().FileType(), vfs.AccessTypesForOpenFlags(&options)
	if err := vfs.CheckOpenFileType(kind, &options); err != nil {
		return nil, err
	}
	if access.MayWrite() {
		return nil, linuxerr.EROFS
	}
	if err := n.permits(rp.Credentials(), access); err != nil {
		return nil, err
	}
	if err := rp.CheckOpenExistingFile(ctx, n.dentry, kind, false, &options); err != nil {
		return nil, err
	}
	options.Flags &^= linux.O_CREAT
	lower, err := fs.system().OpenAt(ctx, fs.root, fs.below(n.dentry, ""), &options)
	if err != nil {
		return nil, err
	}
	f := &file{FileDescriptionImpl: lower.Impl(), lower: lower}
	kept := lower.Options()
	kept.UseDentryMetadata = true // so that attributes are asked of the file system
	if err := f.vfsfd.Init(f, options.Flags, rp.Credentials(), rp.Mount(), n.dentry, &kept); err != nil {
		lower.DecRef(ctx)
		return nil, err
	}
	return &f.vfsfd, nil
}

func (fs *filesystem) resolveToOpen(ctx context.Context, rp *vfs.ResolvingPath, flags uint32) (*node, error) {
	switch {
	case flags&linux.O_TMPFILE != 0:
		return nil, fs.refuse(ctx, rp, linuxerr.EROFS)
	case flags&linux.O_CREAT == 0:
		return fs.resolve(ctx, rp)
	case flags&linux.O_EXCL != 0 && rp.Done():
		return nil, linuxerr.EEXIST
	case flags&linux.O_EXCL != 0:
		return nil, fs.create(ctx, rp, nil)
	}
	n, err := fs.resolve(ctx, rp)
	if linuxerr.Equals(linuxerr.ENOENT, err) && rp.Final() {
		return nil, linuxerr.EROFS
	}
	return n, err
}

// file is an open file of the file system below, in this one's mount.
type file struct {
	vfsfd vfs.FileDescription
	vfs.FileDescriptionImpl
	lower *vfs.FileDescription
}

func (f *file) Release(ctx context.Context) { f.lower.DecRef(ctx) }

// ConfigureMMap has /proc name the mapping by this file's mount.
func (f *file) ConfigureMMap(ctx context.Context, options *memmap.MMapOpts) error {
	if err := f.FileDescriptionImpl.ConfigureMMap(ctx, options); err != nil {
		return err
	}
	if options.MappingIdentity != nil {
		options.MappingIdentity.DecRef(ctx)
	}
	f.vfsfd.IncRef()
	options.MappingIdentity = &f.vfsfd
	return nil
}
