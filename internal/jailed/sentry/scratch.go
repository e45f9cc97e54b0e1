package sentry

import (
	"strconv"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// scratchType stands in for tmpfs while the sandbox's mounts are made. It makes
// the scratch folders parts of one file system, so that they share one size.
type scratchType struct {
	tmpfs.FilesystemType
	limit, size int64
	whole       *vfs.Mount
	parts       int
}

// shareScratch is in force until undo, which must come before the workload can mount or be saved.
func shareScratch(k *kernel.Kernel, s *setup.Kernel) (undo func() error, err error) {
	kind := &scratchType{limit: s.Limits.Scratch, size: s.Limits.ScratchInMemory()}
	undo = func() error {
		if kind.whole != nil {
			kind.whole.DecRef(k.SupervisorContext())
		}
		return replaceFilesystemType(k.VFS(), tmpfs.Name, &tmpfs.FilesystemType{}, true)
	}
	return undo, replaceFilesystemType(k.VFS(), tmpfs.Name, kind, false)
}

func (s *scratchType) GetFilesystem(
	ctx context.Context, system *vfs.VirtualFilesystem, creds *auth.Credentials, source string, options vfs.GetFilesystemOptions,
) (*vfs.Filesystem, *vfs.Dentry, error) {
	given := vfs.GenericParseMountOptions(options.Data)
	if options.InternalData != nil || given["size"] != strconv.FormatInt(s.limit, 10) {
		return s.FilesystemType.GetFilesystem(ctx, system, creds, source, options)
	}
	if s.whole == nil {
		// An empty file takes memory too, so their number is bounded as on container.
		options.Data = "size=" + strconv.FormatInt(s.size, 10) + ",nr_inodes=" + strconv.FormatInt(max(s.size>>12, 1024), 10)
		fs, root, err := s.FilesystemType.GetFilesystem(ctx, system, creds, source, options)
		if err != nil {
			return nil, nil, err
		}
		s.whole = system.NewDisconnectedMount(fs, root, &vfs.MountOptions{})
		root.DecRef(ctx)
		fs.DecRef(ctx)
	}
	s.parts++
	top := vfs.MakeVirtualDentry(s.whole, s.whole.Root())
	part := &vfs.PathOperation{Root: top, Start: top, Path: fspath.Parse(strconv.Itoa(s.parts))}
	stat := linux.Statx{Mask: linux.STATX_MODE, Mode: 0o1777}
	if given["uid"] != "" { // the home folder
		stat = linux.Statx{Mask: linux.STATX_MODE | linux.STATX_UID | linux.STATX_GID, Mode: 0o755, UID: rootfs.UID, GID: rootfs.GID}
	}
	if err := system.MkdirAt(ctx, creds, part, &vfs.MkdirOptions{}); err != nil {
		return nil, nil, err
	}
	if err := system.SetStatAt(ctx, creds, part, &vfs.SetStatOptions{Stat: stat}); err != nil {
		return nil, nil, err
	}
	folder, err := system.GetDentryAt(ctx, creds, part, &vfs.GetDentryOptions{})
	if err != nil {
		return nil, nil, err
	}
	folder.Mount().DecRef(ctx)
	s.whole.Filesystem().IncRef()
	return s.whole.Filesystem(), folder.Dentry(), nil
}
