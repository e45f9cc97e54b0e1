package kernelfs

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// ahead gives the plain names that are next on a path, so that one request can look up them all.
func ahead(rp *vfs.ResolvingPath) func() string {
	return func() string {
		path := make([]byte, 0, 256)
		rp.GetComponents(false, func(name string) bool {
			plain := name != ".." && len(name) <= unix.NAME_MAX
			if plain && name != "." {
				path = appendName(path, name)
			}
			return plain
		})
		return string(path)
	}
}

func startOf(rp *vfs.ResolvingPath) *dentry { return dentryOf(rp.Start()).reach(ahead(rp)) }

// step goes one name along a path. For a link that is to be followed, it stays at d.
func (d *dentry) step(ctx context.Context, rp *vfs.ResolvingPath) (next *dentry, err error) {
	if err := d.searchable(rp); err != nil {
		return nil, err
	}
	switch name := rp.Component(); name {
	case ".":
		rp.Advance()
		return d, nil
	case "..":
		if isRoot, err := rp.CheckRoot(ctx, &d.vfsd); err != nil {
			return nil, err
		} else if isRoot || d.parent == nil {
			rp.Advance()
			return d, nil
		}
		next = d.parent
	default:
		if next, err = d.child(name, ahead(rp)); err != nil {
			return nil, err
		}
	}
	if err := rp.CheckMount(ctx, &next.vfsd); err != nil {
		return nil, err
	}
	if next.kind() == unix.S_IFLNK && rp.ShouldFollowSymlink() {
		_, err = rp.HandleSymlink(next.target)
		return d, err
	}
	rp.Advance()
	return next, nil
}

func (d *dentry) searchable(rp *vfs.ResolvingPath) error {
	if d.folder == nil {
		return linuxerr.ENOTDIR
	}
	return d.permits(rp.Credentials(), vfs.MayExec)
}

// resolveParent follows all of a path but its last name.
func (d *dentry) resolveParent(ctx context.Context, rp *vfs.ResolvingPath) (_ *dentry, err error) {
	for !rp.Final() {
		if d, err = d.step(ctx, rp); err != nil {
			return nil, err
		}
	}
	return d, d.searchable(rp)
}

func resolve(ctx context.Context, rp *vfs.ResolvingPath) (d *dentry, err error) {
	for d = startOf(rp); !rp.Done(); {
		if d, err = d.step(ctx, rp); err != nil {
			return nil, err
		}
	}
	if rp.MustBeDir() && d.folder == nil {
		return nil, linuxerr.ENOTDIR
	}
	return d, nil
}

func (fs *filesystem) GetDentryAt(ctx context.Context, rp *vfs.ResolvingPath, options vfs.GetDentryOptions) (*vfs.Dentry, error) {
	fs.begin()
	defer fs.end(ctx)
	d, err := resolve(ctx, rp)
	if err == nil && options.CheckSearchable {
		if err = d.searchable(rp); err == nil {
			d.keepTrack() // only chdir and chroot ask for this
		}
	}
	if err != nil {
		return nil, err
	}
	// Only the mounting of another share comes from outside a task. If that mount
	// went with the host's file, a read-only path could become a writable one.
	if d.parent != nil && !fs.isVolume() && kernel.TaskFromContext(ctx) == nil {
		d.addPins(1)
	}
	d.IncRef()
	return &d.vfsd, nil
}

func (fs *filesystem) GetParentDentryAt(ctx context.Context, rp *vfs.ResolvingPath) (*vfs.Dentry, error) {
	fs.begin()
	defer fs.end(ctx)
	d, err := startOf(rp).resolveParent(ctx, rp)
	if err != nil {
		return nil, err
	}
	d.IncRef()
	return &d.vfsd, nil
}

func (fs *filesystem) AccessAt(ctx context.Context, rp *vfs.ResolvingPath, creds *auth.Credentials, access vfs.AccessTypes) error {
	fs.begin()
	defer fs.end(ctx)
	d, err := resolve(ctx, rp)
	if err == nil && d.traits.Linked && !d.gone.Load() {
		d, err = d.refreshAttr()
	}
	if err == nil {
		err = d.permits(creds, access)
	}
	if err != nil {
		return err
	}
	return vfs.CheckMountAccess(rp, access, d.mode())
}

func (fs *filesystem) ReadlinkAt(ctx context.Context, rp *vfs.ResolvingPath) (string, error) {
	fs.begin()
	defer fs.end(ctx)
	d, err := resolve(ctx, rp)
	if err != nil {
		return "", err
	} else if d.kind() != unix.S_IFLNK {
		return "", linuxerr.EINVAL
	}
	return d.target, nil
}
