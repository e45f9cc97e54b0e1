package sentry

import (
	"path"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/overlay"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// mappedFiles lists the host's files in the processes' memory. Every task must be stopped.
func mappedFiles(k *kernel.Kernel) (files []wall.Mapped) {
	root := k.GlobalInit().Leader().MountNamespace().Root(k.SupervisorContext())
	ctx := vfs.WithRoot(k.SupervisorContext(), root)
	defer root.DecRef(ctx)
	names, seen := map[string]bool{}, map[*mm.MemoryManager]bool{nil: true}
	for _, t := range k.RootPIDNamespace().Tasks() {
		if memory := t.MemoryManager(); !seen[memory] {
			seen[memory] = true
			memory.ReadMapsDataInto(ctx, func(_, _ hostarch.Addr, _ hostarch.AccessType, _ string, _ uint64, _, _ uint32, _ uint64, name string) {
				names[name] = true
			})
		}
	}
	for name := range names {
		if stat, ok := statOnHost(ctx, k, root, name); ok {
			files = append(files, wall.Mapped{Path: name, Size: int64(stat.Size), Modified: stat.Mtime.ToNsec()})
		}
	}
	return files
}

// statOnHost is false for all that the kernel keeps itself. A file that is in
// use stays cached, so this describes the version that was mapped.
func statOnHost(ctx context.Context, k *kernel.Kernel, root vfs.VirtualDentry, name string) (linux.Statx, bool) {
	if !path.IsAbs(name) {
		return linux.Statx{}, false
	}
	asRoot := auth.NewRootCredentials(k.RootUserNamespace())
	where := &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse(name)}
	found, err := k.VFS().GetDentryAt(ctx, asRoot, where, &vfs.GetDentryOptions{})
	if err != nil {
		return linux.Statx{}, false
	}
	defer found.DecRef(ctx)
	if !found.Mount().ReadOnly() && (!overlay.IsOnLower(found.Dentry()) || overlay.IsCopiedUp(found.Dentry())) {
		return linux.Statx{}, false
	}
	stat, err := k.VFS().StatAt(ctx, asRoot, where, &vfs.StatOptions{Mask: linux.STATX_SIZE | linux.STATX_MTIME})
	return stat, err == nil
}
