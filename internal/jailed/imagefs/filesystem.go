// Package imagefs shows a container image in gVisor's kernel, where it runs, with the owners, modes and extended
// attributes of its table (package owners). On the host every file is the caller's, so the checks of permission are made here.
//
// It lies over gVisor's own read-only file system and uses that one's dentries. Paths are
// walked here, a name at a time; content is read from below, as root.
package imagefs

import (
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/socket/unix/transport"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/owners"
)

// Settings belong to the process, which has one root. So a restored kernel finds them too.
type Settings struct {
	Owners *owners.View
	// Grantable are the capabilities that a program's file may give it.
	Grantable auth.CapabilitySet
	// MaxKept bounds the folders and links that are kept open, each with up to two descriptors of the host.
	MaxKept int
}

var settings Settings

// Configure comes before Mount, or before a restore.
func Configure(s Settings) { settings = s }

// filesystem implements vfs.FilesystemImpl. What takes no path is left to the file system below.
type filesystem struct {
	vfsfs vfs.Filesystem
	vfs.FilesystemImpl
	lower *vfs.Mount
	root  *auth.Credentials

	// The image never changes, so what is kept stays right. Each has a reference.
	mu       sync.RWMutex
	byName   map[childName]*node
	byDentry map[*vfs.Dentry]*node
}

// Mount takes over the references to lower and root.
func Mount(ctx context.Context, lower *vfs.Filesystem, root *vfs.Dentry, creds *auth.Credentials) (*vfs.Filesystem, *vfs.Dentry) {
	system := lower.VirtualFilesystem()
	fs := &filesystem{FilesystemImpl: lower.Impl(), root: auth.NewRootCredentials(creds.UserNamespace.Root())}
	fs.lower = system.NewDisconnectedMount(lower, root, &vfs.MountOptions{ReadOnly: true})
	fs.vfsfs.Init(system, lower.FilesystemType(), fs)
	lower.DecRef(ctx)
	return &fs.vfsfs, root
}

func (fs *filesystem) system() *vfs.VirtualFilesystem { return fs.vfsfs.VirtualFilesystem() }

func (fs *filesystem) Release(ctx context.Context) {
	fs.forget(ctx)
	fs.lower.DecRef(ctx)
}

// LandlockCheckedOps has them all, as only an open can succeed.
func (*filesystem) LandlockCheckedOps() vfs.LandlockOps { return ^vfs.LandlockOps(0) }

func (fs *filesystem) AccessAt(ctx context.Context, rp *vfs.ResolvingPath, creds *auth.Credentials, access vfs.AccessTypes) error {
	n, err := fs.resolve(ctx, rp)
	if err != nil {
		return err
	}
	defer n.release(ctx)
	if err := n.permits(creds, access); err != nil {
		return err
	}
	return vfs.CheckMountAccess(rp, access, n.mode())
}

func (fs *filesystem) GetDentryAt(ctx context.Context, rp *vfs.ResolvingPath, options vfs.GetDentryOptions) (*vfs.Dentry, error) {
	n, err := fs.resolve(ctx, rp)
	if err != nil {
		return nil, err
	}
	if options.CheckSearchable {
		if err := n.searchable(rp.Credentials()); err != nil {
			n.release(ctx)
			return nil, err
		}
	}
	return n.handOver(), nil
}

func (fs *filesystem) GetParentDentryAt(ctx context.Context, rp *vfs.ResolvingPath) (*vfs.Dentry, error) {
	n, err := fs.resolveParent(ctx, rp)
	if err != nil {
		return nil, err
	}
	return n.handOver(), nil
}

func (fs *filesystem) StatAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.StatOptions) (linux.Statx, error) {
	n, err := fs.resolve(ctx, rp)
	if err != nil {
		return linux.Statx{}, err
	}
	defer n.release(ctx)
	stat := n.stat
	rp.AddMountRootAttr(n.dentry, &stat)
	return stat, nil
}

func (fs *filesystem) StatFSAt(ctx context.Context, rp *vfs.ResolvingPath) (linux.Statfs, error) {
	n, err := fs.resolve(ctx, rp)
	if err != nil {
		return linux.Statfs{}, err
	}
	defer n.release(ctx)
	return fs.system().StatFSAt(ctx, fs.root, fs.below(n.dentry, ""))
}

func (fs *filesystem) ReadlinkAt(ctx context.Context, rp *vfs.ResolvingPath) (string, error) {
	n, err := fs.resolve(ctx, rp)
	if err != nil {
		return "", err
	}
	defer n.release(ctx)
	if n.mode().FileType() != linux.ModeSymlink {
		return "", linuxerr.EINVAL
	}
	return n.target, nil
}

// GetPosixACLAt is asked by an overlay for each name that it looks up.
func (fs *filesystem) GetPosixACLAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.ACLType) (*vfs.PosixACL, error) {
	if rp.Done() {
		return nil, nil
	}
	return nil, fs.refuse(ctx, rp, nil)
}

func (fs *filesystem) BoundEndpointAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.BoundEndpointOptions) (transport.BoundEndpoint, error) {
	return nil, fs.refuse(ctx, rp, linuxerr.ECONNREFUSED)
}
