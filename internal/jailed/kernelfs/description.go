package kernelfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// description is what open files and open folders have in common.
type description struct {
	vfsfd vfs.FileDescription
	vfs.FileDescriptionDefaultImpl
	vfs.LockFD

	dentry *dentry
	inode  *inode
}

func (f *description) init(impl vfs.FileDescriptionImpl, d *dentry, number uint64, rp *vfs.ResolvingPath, flags uint32) error {
	f.dentry, f.inode = d, d.acquire(number)
	f.Init(&f.inode.locks)
	options := &vfs.FileDescriptionOptions{AllowDirectIO: d.folder == nil}
	return f.vfsfd.Init(impl, flags, rp.Credentials(), rp.Mount(), &d.vfsd, options)
}

// begin is filesystem.begin for a call on the descriptor.
func (f *description) begin() subject {
	d := f.dentry
	if d.fs.begin(); d.folder != nil {
		return subject{dentry: d.reach(nil)}
	}
	return subject{d, f.inode}
}

func (f *description) Stat(ctx context.Context, _ vfs.StatOptions) (linux.Statx, error) {
	defer f.dentry.fs.end(ctx)
	s := f.begin()
	stat, err := s.stat()
	if isMissing(err) && s.folder != nil {
		stat, err = s.fs.statx(&s.attr), nil
	}
	s.showOwner(auth.CredentialsFromContext(ctx), &stat)
	return stat, err
}

func (f *description) SetStat(ctx context.Context, options vfs.SetStatOptions) error {
	defer f.dentry.fs.end(ctx)
	return f.begin().setStat(ctx, auth.CredentialsFromContext(ctx), f.vfsfd.Mount(), &options)
}

func (f *description) StatFS(ctx context.Context) (linux.Statfs, error) {
	defer f.dentry.fs.end(ctx)
	return f.begin().fs.statFS()
}

func (f *description) ListXattr(ctx context.Context, _ uint64) ([]string, error) {
	defer f.dentry.fs.end(ctx)
	return f.begin().listXattr()
}

func (f *description) GetXattr(ctx context.Context, options vfs.GetXattrOptions) (string, error) {
	defer f.dentry.fs.end(ctx)
	return f.begin().getXattr(auth.CredentialsFromContext(ctx), &options)
}

func (f *description) SetXattr(ctx context.Context, options vfs.SetXattrOptions) error {
	defer f.dentry.fs.end(ctx)
	return f.begin().changeXattr(auth.CredentialsFromContext(ctx), f.vfsfd.Mount(), filewire.SetXattr, &options)
}

func (f *description) RemoveXattr(ctx context.Context, name string) error {
	defer f.dentry.fs.end(ctx)
	return f.begin().changeXattr(auth.CredentialsFromContext(ctx), f.vfsfd.Mount(), filewire.RemoveXattr, &vfs.SetXattrOptions{Name: name})
}

func (*description) GetPosixACL(context.Context, vfs.ACLType) (*vfs.PosixACL, error) { return nil, nil }
