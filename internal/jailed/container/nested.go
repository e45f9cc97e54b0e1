package container

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// nested is the settings of a container inside a machine.
type nested struct{ *setup.Nested }

func insideMachine(jail *jailed.Jail) error {
	received, err := jailed.Receive[setup.Nested](jail)
	if err != nil {
		return err
	}
	s := nested{received}
	spec := &s.Spec
	common := &setup.Container{
		Scratch: spec.Scratch(), NoExecScratch: spec.NoExecScratch, Commands: spec.Commands, Limits: spec.Limits, CPUs: setup.Source{Path: setup.CPUFolder},
	}
	for _, granted := range spec.Shares {
		common.Shares = append(common.Shares, setup.Share{Share: granted})
	}
	if err := s.buildRoot(jail, common); err != nil {
		return err
	}
	// The host enforces the quota, and says so with ENOSPC.
	if err := setLimits(spec.Limits.Processes, math.MaxInt64); err != nil {
		return err
	}
	// These two come while it has capabilities, since sudo must be able to regain some.
	if err := restrictPaths(s.pathRights(common)); err != nil {
		return err
	}
	listener, err := installFilter(s.Filter)
	if err != nil {
		return err
	}
	if err := jail.Send(0, listener); err != nil {
		return err
	}
	unix.Close(listener)
	if err := s.settle(jail); err != nil {
		return err
	}
	jail.Close()
	guest.Main(jail.FD(s.Control))
	return nil
}

func (s nested) buildRoot(jail *jailed.Jail, common *setup.Container) error {
	if !s.Spec.AsRoot {
		// What is made here is the user's, as in any container. Neither call can fail.
		_, _ = unix.Setfsgid(rootfs.GID), unix.Setfsuid(rootfs.UID)
	}
	var home string
	if s.Spec.ScratchHome {
		home = s.Spec.Root.Home
	}
	placements, err := systemMounts(jail, common, home)
	if err != nil {
		return err
	}
	var trees []jailed.Placement
	for i, mount := range s.Mounts {
		attributes := uint64(unix.MOUNT_ATTR_NOSUID)
		if mount.ReadOnly {
			attributes |= fsmount.ReadOnly
		}
		if mount.NoExec {
			attributes |= fsmount.NoExec
		}
		tree, err := jail.Open(setup.Source{Path: mount.Target, Tree: s.Trees[i]}, attributes)
		if err != nil {
			return err
		}
		trees = append(trees, jailed.Placement{Mount: tree, Target: mount.Target})
	}
	if err := fsmount.Pivot(trees[0].Mount); err != nil {
		return err
	}
	if err := jailed.Place(append(placements, trees[1:]...)); err != nil {
		return err
	}
	return finishSystemMounts()
}

func (s nested) pathRights(common *setup.Container) map[string]uint64 {
	rights := pathRights(common)
	if s.Spec.Ephemeral {
		rights["/"] |= makeRights | writeRights
	}
	if s.Spec.ScratchHome {
		rights[s.Spec.Root.Home] |= makeRights | writeRights
	}
	if s.Spec.Daemon {
		rights["/proc/self/exe"] = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_EXECUTE
	}
	return rights
}

// settle leaves the jail with the rights of its workload.
func (s nested) settle(jail *jailed.Jail) error {
	if !s.Spec.AsRoot {
		return jail.BecomeUser()
	}
	if err := jail.KeepForChildren(wall.RootCapabilities...); err != nil || s.Spec.Daemon {
		return err
	}
	return jail.NoNewPrivileges()
}
