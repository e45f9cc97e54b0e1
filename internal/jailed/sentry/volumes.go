package sentry

import (
	"errors"
	"fmt"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/runsc/boot"

	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/kernelfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

func keyOf(volume setup.VolumeMount) string { return volume.Target + "\x00" + volume.ID }

// mounter changes the sandbox's own mounts, as its root.
type mounter struct {
	ctx    context.Context
	system *vfs.VirtualFilesystem
	creds  *auth.Credentials
	root   vfs.VirtualDentry
}

// mountVolumes gives the kernel the volumes of the settings, and no others. No workload may be running.
func mountVolumes(loader *boot.Loader, jail *jailed.Jail, s *setup.Kernel) error {
	k, err := kernelOf(loader)
	if err != nil {
		return err
	}
	mounts := k.GlobalInit().Leader().MountNamespace()
	ctx := vfs.WithMountNamespace(k.SupervisorContext(), mounts)
	m := mounter{ctx: ctx, system: k.VFS(), creds: auth.NewRootCredentials(k.RootUserNamespace())}
	m.root = mounts.Root(m.ctx)
	defer m.root.DecRef(m.ctx)

	sockets := map[string]int{}
	for _, volume := range s.VolumeMounts {
		sockets[keyOf(volume)] = jail.FD(volume.Server)
	}
	stale, err := kernelfs.RestoreVolumes(m.ctx, m.system, sockets)
	if err != nil {
		return fmt.Errorf("connecting a volume again: %w", err)
	}
	for _, mount := range stale {
		top := vfs.MakeVirtualDentry(mount, mount.Root())
		// It fails for one that is in no tree. Nothing can be reached through it either way.
		_ = m.system.UmountAt(m.ctx, m.creds, &vfs.PathOperation{Root: top, Start: top}, &vfs.UmountOptions{Flags: linux.MNT_DETACH})
	}
	for _, volume := range s.VolumeMounts {
		socket, isNew := sockets[keyOf(volume)]
		if !isNew {
			continue
		}
		if err := m.mount(volume, socket, cacheMemory(s)); err != nil {
			return fmt.Errorf("mounting a volume at %s: %w", volume.Target, err)
		}
	}
	return nil
}

func (m *mounter) at(path string) *vfs.PathOperation {
	return &vfs.PathOperation{Root: m.root, Start: m.root, Path: fspath.Parse(path)}
}

func (m *mounter) mount(volume setup.VolumeMount, socket int, memory int64) error {
	var path string
	for name := range strings.SplitSeq(volume.Target[1:], "/") {
		path += "/" + name
		if err := m.ensureFolder(path); err != nil {
			return err
		}
	}
	flags := vfs.MountFlags{NoSUID: true, NoDev: true, NoExec: volume.NoExec}
	made, err := kernelfs.NewVolume(m.ctx, m.system, keyOf(volume), socket, memory, flags)
	if err != nil {
		return err
	}
	return m.system.ConnectMountAt(m.ctx, m.creds, made.Mount, m.at(path))
}

// ensureFolder follows no link, which could put a volume where the supervisor would have refused it.
func (m *mounter) ensureFolder(path string) error {
	stat, err := m.system.StatAt(m.ctx, m.creds, m.at(path), &vfs.StatOptions{Mask: linux.STATX_TYPE})
	switch {
	case linuxerr.Equals(linuxerr.ENOENT, err):
		return m.makeFolder(path)
	case err == nil && stat.Mode&linux.S_IFMT != linux.S_IFDIR:
		return errors.New(path + wall.NotAFolder)
	}
	return err
}

// makeFolder makes one for the ordinary user. In a read-only mount, only this kernel has it.
func (m *mounter) makeFolder(path string) error {
	parent, err := m.system.GetDentryAt(m.ctx, m.creds, m.at(path[:strings.LastIndex(path, "/")+1]), &vfs.GetDentryOptions{})
	if err != nil {
		return err
	}
	defer parent.DecRef(m.ctx)
	if !parent.Mount().ReadOnly() {
		if err := m.system.MkdirAt(m.ctx, m.creds, m.at(path), &vfs.MkdirOptions{Mode: 0o755}); err != nil {
			return err
		}
		owner := linux.Statx{Mask: linux.STATX_UID | linux.STATX_GID, UID: rootfs.UID, GID: rootfs.GID}
		return m.system.SetStatAt(m.ctx, m.creds, m.at(path), &vfs.SetStatOptions{Stat: owner})
	}
	if err := m.system.SetMountReadOnly(parent.Mount(), false); err != nil {
		return err
	}
	err = m.system.MkdirAt(m.ctx, m.creds, m.at(path), &vfs.MkdirOptions{Mode: 0o755, ForSyntheticMountpoint: true})
	return errors.Join(err, m.system.SetMountReadOnly(parent.Mount(), true))
}
