package imagefs

import (
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/owners"
)

// node is a file as the sandbox sees it. Unless it is kept, its holder has a reference to its dentry, and must release it.
type node struct {
	dentry *vfs.Dentry
	path   string
	stat   linux.Statx
	xattrs owners.Xattrs
	target string // of a symbolic link
	kept   bool
}

type childName struct {
	parent *vfs.Dentry
	name   string
}

func (n *node) mode() linux.FileMode { return linux.FileMode(n.stat.Mode) }

func (n *node) permits(creds *auth.Credentials, access vfs.AccessTypes) error {
	return vfs.GenericCheckPermissions(creds, access, n.mode(), nil, auth.KUID(n.stat.UID), auth.KGID(n.stat.GID))
}

func (n *node) searchable(creds *auth.Credentials) error {
	if !n.mode().IsDir() {
		return linuxerr.ENOTDIR
	}
	return n.permits(creds, vfs.MayExec)
}

func (n *node) release(ctx context.Context) {
	if !n.kept {
		n.dentry.DecRef(ctx)
	}
}

// handOver is in place of release. The dentry has a reference for the caller.
func (n *node) handOver() *vfs.Dentry {
	if n.kept {
		n.dentry.IncRef()
	}
	return n.dentry
}

// below is an operation on the file system below: on a name in d or, with none, on d.
func (fs *filesystem) below(d *vfs.Dentry, name string) *vfs.PathOperation {
	return &vfs.PathOperation{
		Root: vfs.MakeVirtualDentry(fs.lower, fs.lower.Root()), Start: vfs.MakeVirtualDentry(fs.lower, d), Path: fspath.Parse(name),
	}
}

// describe takes over a reference to d.
func (fs *filesystem) describe(ctx context.Context, d *vfs.Dentry, path string) (*node, error) {
	n, at := &node{dentry: d, path: path}, fs.below(d, "")
	var err error
	n.stat, err = fs.system().StatAt(ctx, fs.root, at, &vfs.StatOptions{Mask: linux.STATX_ALL, Sync: linux.AT_STATX_DONT_SYNC})
	if err == nil && n.mode().FileType() == linux.ModeSymlink {
		n.target, err = fs.system().ReadlinkAt(ctx, fs.root, at)
	}
	if err != nil {
		d.DecRef(ctx)
		return nil, err
	}
	a := settings.Owners.Of(path, uint32(n.stat.Mode))
	n.stat.UID, n.stat.GID, n.stat.Mode, n.xattrs = a.UID, a.GID, n.stat.Mode&linux.S_IFMT|uint16(a.Mode), a.Xattrs
	if !n.mode().IsDir() {
		n.stat.Nlink = a.Links
	}
	n.stat.Attributes &^= linux.STATX_ATTR_MOUNT_ROOT
	return n, nil
}

// nodeOf describes a dentry that the caller has a reference to.
func (fs *filesystem) nodeOf(ctx context.Context, d *vfs.Dentry) (*node, error) {
	fs.mu.RLock()
	n := fs.byDentry[d]
	fs.mu.RUnlock()
	if n != nil {
		return n, nil
	}
	var path fspath.Builder
	_ = fs.PrependPath(ctx, vfs.VirtualDentry{}, vfs.MakeVirtualDentry(fs.lower, d), &path) // its error says that it has reached the top
	path.PrependByte('/')
	d.IncRef()
	n, err := fs.describe(ctx, d, path.String())
	if err == nil && d == fs.lower.Root() {
		n = fs.keep(ctx, childName{}, n)
	}
	return n, err
}

func (fs *filesystem) child(ctx context.Context, parent *node, name string) (*node, error) {
	key := childName{parent.dentry, name}
	fs.mu.RLock()
	n := fs.byName[key]
	fs.mu.RUnlock()
	if n != nil {
		return n, nil
	}
	found, err := fs.system().GetDentryAt(ctx, fs.root, fs.below(parent.dentry, name), &vfs.GetDentryOptions{})
	if err != nil {
		return nil, err
	}
	found.Mount().DecRef(ctx)
	if name == ".." {
		defer found.Dentry().DecRef(ctx)
		return fs.nodeOf(ctx, found.Dentry())
	}
	n, err = fs.describe(ctx, found.Dentry(), strings.TrimSuffix(parent.path, "/")+"/"+name)
	if err == nil && n.mode().FileType() != linux.ModeRegular {
		key.name = n.path[len(n.path)-len(name):] // name is a part of the caller's whole path
		n = fs.keep(ctx, key, n)
	}
	return n, err
}

// keep spares later walks the questions to the file system below, while there is room.
func (fs *filesystem) keep(ctx context.Context, key childName, n *node) *node {
	fs.mu.Lock()
	earlier := fs.byName[key]
	if earlier == nil && len(fs.byName) < settings.MaxKept {
		if fs.byName == nil {
			fs.byName, fs.byDentry = map[childName]*node{}, map[*vfs.Dentry]*node{}
		}
		n.kept, fs.byName[key], fs.byDentry[n.dentry] = true, n, n
	}
	fs.mu.Unlock()
	if earlier == nil {
		return n
	}
	n.release(ctx)
	return earlier
}

// forget is for when no walk is under way.
func (fs *filesystem) forget(ctx context.Context) {
	fs.mu.Lock()
	kept := fs.byName
	fs.byName, fs.byDentry = nil, nil
	fs.mu.Unlock()
	for _, n := range kept {
		n.dentry.DecRef(ctx)
	}
}

// step resolves one name of rp in the folder at. After a link, or a name that leads nowhere else, it returns at itself.
func (fs *filesystem) step(ctx context.Context, rp *vfs.ResolvingPath, at *node) (*node, error) {
	if err := at.searchable(rp.Credentials()); err != nil {
		return nil, err
	}
	name := rp.Component()
	stays := name == "."
	if name == ".." {
		isRoot, err := rp.CheckRoot(ctx, at.dentry)
		if err != nil {
			return nil, err
		}
		stays = isRoot || at.dentry == fs.lower.Root()
	}
	if stays {
		rp.Advance()
		return at, nil
	}
	next, err := fs.child(ctx, at, name)
	if err != nil {
		return nil, err
	}
	if err := rp.CheckMount(ctx, next.dentry); err != nil {
		next.release(ctx)
		return nil, err
	}
	if next.mode().FileType() == linux.ModeSymlink && rp.ShouldFollowSymlink() {
		next.release(ctx)
		_, err := rp.HandleSymlink(next.target)
		return at, err
	}
	rp.Advance()
	return next, nil
}

// walk steps from at, which it releases, until done.
func (fs *filesystem) walk(ctx context.Context, rp *vfs.ResolvingPath, at *node, done func() bool) (*node, error) {
	for !done() {
		next, err := fs.step(ctx, rp, at)
		if next != at || err != nil {
			at.release(ctx)
		}
		if err != nil {
			return nil, err
		}
		at = next
	}
	return at, nil
}

func (fs *filesystem) resolve(ctx context.Context, rp *vfs.ResolvingPath) (*node, error) {
	n, err := fs.nodeOf(ctx, rp.Start())
	if err == nil {
		n, err = fs.walk(ctx, rp, n, rp.Done)
	}
	if err == nil && rp.MustBeDir() && !n.mode().IsDir() {
		n.release(ctx)
		return nil, linuxerr.ENOTDIR
	}
	return n, err
}

// resolveParent leaves the last name in rp.
func (fs *filesystem) resolveParent(ctx context.Context, rp *vfs.ResolvingPath) (*node, error) {
	n, err := fs.nodeOf(ctx, rp.Start())
	if err == nil {
		n, err = fs.walk(ctx, rp, n, rp.Final)
	}
	if err != nil {
		return nil, err
	}
	if err := n.searchable(rp.Credentials()); err != nil {
		n.release(ctx)
		return nil, err
	}
	return n, nil
}
