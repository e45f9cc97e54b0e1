package sentry

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/gofer"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/runsc/boot"

	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/kernelfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// shareType stands in for gVisor's type for bind mounts, which has no way to name another.
// It passes on those that are not for package kernelfs.
type shareType struct {
	gofer.FilesystemType
	sockets map[string]int // by mount point
	room    kernelfs.Room
	mounted []*vfs.Filesystem
	// releases end the hold on those.
	releases []func()
}

// cacheMemory is what a share's cache of names may take.
func cacheMemory(s *setup.Kernel) int64 { return min(s.Limits.Memory/8, 256<<20) }

func mountShares(loader *boot.Loader, jail *jailed.Jail, s *setup.Kernel) (*shareType, error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	kind := &shareType{sockets: map[string]int{}, room: kernelfs.Room{Memory: cacheMemory(s), Descriptors: &atomic.Int64{}}}
	kind.room.AnyOwner = s.Docker != 0 || s.AnyOwner
	kind.room.Descriptors.Store(int64(files.Cur / 8))
	for _, mount := range s.Mounts {
		if mount.Wire {
			kind.sockets[mount.Target] = jail.FD(mount.Server)
		}
	}
	if len(kind.sockets) == 0 {
		return kind, nil
	}
	k, err := kernelOf(loader)
	if err != nil {
		return nil, err
	}
	return kind, replaceFilesystemType(k.VFS(), gofer.Name, kind, false)
}

func (t *shareType) GetFilesystem(
	ctx context.Context, system *vfs.VirtualFilesystem, creds *auth.Credentials, source string, options vfs.GetFilesystemOptions,
) (*vfs.Filesystem, *vfs.Dentry, error) {
	bind, _ := options.InternalData.(gofer.InternalFilesystemOptions)
	if socket, ours := t.sockets[bind.UniqueID.Path]; ours {
		share, root, err := kernelfs.Mount(ctx, system, socket, t.room)
		if err == nil {
			t.mounted = append(t.mounted, share)
		}
		return share, root, err
	}
	return t.FilesystemType.GetFilesystem(ctx, system, creds, source, options)
}

// carryOut takes the orders that are about the shares.
func (t *shareType) carryOut(ctx context.Context, order byte) {
	for _, release := range t.releases {
		release()
	}
	t.releases = nil
	for _, share := range t.mounted {
		switch order {
		case setup.FlushFiles:
			_ = kernelfs.Flush(ctx, share) // a page that the quota refuses is reported to the program that wrote it
		case setup.HoldFiles:
			t.releases = append(t.releases, kernelfs.Hold(ctx, share))
		}
	}
}
