package sentry

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/gofer"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/runsc/boot"

	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/imagefs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/owners"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// loadOwners takes the table of an image that has one. It comes after describe, while the spec has the workload's own rights.
func loadOwners(args *boot.Args, jail *jailed.Jail, s *setup.Kernel) error {
	if s.Owners == 0 {
		return nil
	}
	table, err := borrow(jail.FD(s.Owners))
	if err != nil {
		return fmt.Errorf("receiving the image's table of owners: %w", err)
	}
	defer unix.Close(table)
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	settings := imagefs.Settings{MaxKept: int(min(files.Cur/32, 8192))}
	if settings.Owners, err = owners.Map(table, s.Exceptions); err != nil {
		return err
	}
	for capability := range linux.CAP_LAST_CAP + 1 {
		if slices.Contains(args.Spec.Process.Capabilities.Bounding, capability.String()) {
			settings.Grantable.Add(capability)
		}
	}
	imagefs.Configure(settings)
	// Only a run that starts as root has anything that a set-id program could give back.
	if s.AsRoot {
		args.Conf.AllowSUID, args.Spec.Process.NoNewPrivileges = true, false
	}
	return nil
}

// imageType stands in for gVisor's type for the root and for bind mounts, while the sandbox's mounts are made.
type imageType struct{ vfs.FilesystemType }

// showOwners is in force until undo, which must come before the sandbox is saved.
func showOwners(k *kernel.Kernel, s *setup.Kernel, shares *shareType) (undo func() error, err error) {
	if s.Owners == 0 {
		return func() error { return nil }, nil
	}
	var usual vfs.FilesystemType = &gofer.FilesystemType{}
	if len(shares.sockets) > 0 {
		usual = shares
	}
	undo = func() error { return replaceFilesystemType(k.VFS(), gofer.Name, usual, false) }
	return undo, replaceFilesystemType(k.VFS(), gofer.Name, imageType{usual}, false)
}

func (t imageType) GetFilesystem(
	ctx context.Context, system *vfs.VirtualFilesystem, creds *auth.Credentials, source string, options vfs.GetFilesystemOptions,
) (*vfs.Filesystem, *vfs.Dentry, error) {
	fs, root, err := t.FilesystemType.GetFilesystem(ctx, system, creds, source, options)
	if bind, _ := options.InternalData.(gofer.InternalFilesystemOptions); err == nil && bind.UniqueID.Path == "/" {
		fs, root = imagefs.Mount(ctx, fs, root, creds)
	}
	return fs, root, err
}

// uncoverTmp removes the tmpfs that gVisor lays over an empty /tmp of its own accord. No command has started yet.
func uncoverTmp(k *kernel.Kernel, s *setup.Kernel) error {
	const tmp = "/tmp"
	if slices.Contains(s.Scratch, tmp) || slices.ContainsFunc(s.Mounts, func(m setup.KernelMount) bool { return m.Target == tmp }) {
		return nil
	}
	mounts := k.GlobalInit().Leader().MountNamespace()
	ctx, creds := vfs.WithMountNamespace(k.SupervisorContext(), mounts), auth.NewRootCredentials(k.RootUserNamespace())
	root := mounts.Root(ctx)
	defer root.DecRef(ctx)
	at := &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse(tmp), FollowFinalSymlink: true}
	fs, err := k.VFS().StatFSAt(ctx, creds, at)
	if err != nil || fs.Type != linux.TMPFS_MAGIC {
		return nil //nolint:nilerr // there is none
	}
	if err := k.VFS().UmountAt(ctx, creds, at, &vfs.UmountOptions{Flags: linux.MNT_DETACH}); err != nil {
		return fmt.Errorf("uncovering the image's /tmp: %w", err)
	}
	return nil
}
