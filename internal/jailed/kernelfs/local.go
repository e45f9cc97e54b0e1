package kernelfs

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/kernel/pipe"
	"gvisor.dev/gvisor/pkg/sentry/socket/unix/transport"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// local is an entry that only this kernel has, so that the host never meets it: a
// named pipe, a socket, or a mount point that the server would not make.
type local struct {
	pipe     *pipe.VFSPipe
	endpoint transport.BoundEndpoint
	locks    vfs.FileLocks
}

var lastLocalInode atomic.Uint64

func (d *dentry) addLocal(name string, mode linux.FileMode, creds *auth.Credentials, endpoint transport.BoundEndpoint) {
	made := time.Now().UnixNano()
	child := d.fs.newDentry(d, &filewire.Entry{Name: name, Attr: filewire.Attr{
		Mode: uint32(mode), Nlink: 1, UID: uint32(creds.EffectiveKUID), GID: uint32(creds.EffectiveKGID),
		Inode: 3<<62 | lastLocalInode.Add(1), Atime: made, Mtime: made, Ctime: made,
	}})
	child.local = &local{endpoint: endpoint}
	if child.kind() == unix.S_IFIFO {
		child.local.pipe = pipe.NewVFSPipe(true, pipe.DefaultPipeSize)
	}
}

// holdsLocal reports whether a folder has entries that the server does not know.
func (d *dentry) holdsLocal() bool {
	if d.folder == nil {
		return false
	}
	for _, child := range d.folder.children {
		if child.local != nil {
			return true
		}
	}
	return false
}

func (d *dentry) setLocalAttr(stat *linux.Statx) {
	if stat.Mask&linux.STATX_MODE != 0 {
		d.attr.Mode = d.kind() | uint32(stat.Mode&0o7777)
	}
	if stat.Mask&linux.STATX_MTIME != 0 {
		if d.attr.Mtime = stat.Mtime.ToNsec(); stat.Mtime.Nsec == linux.UTIME_NOW {
			d.attr.Mtime = time.Now().UnixNano()
		}
	}
}

func (fs *filesystem) BoundEndpointAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.BoundEndpointOptions) (transport.BoundEndpoint, error) {
	fs.begin()
	defer fs.end(ctx)
	d, err := resolve(ctx, rp)
	if err == nil {
		err = d.permits(rp.Credentials(), vfs.MayWrite)
	}
	if err != nil {
		return nil, err
	} else if d.local == nil || d.local.endpoint == nil {
		return nil, linuxerr.ECONNREFUSED
	}
	return d.local.endpoint, nil
}
