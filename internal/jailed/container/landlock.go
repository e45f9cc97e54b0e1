package container

import (
	"errors"
	"fmt"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

const (
	readRights = ll.AccessFSReadFile | ll.AccessFSReadDir
	makeRights = ll.AccessFSRemoveDir | ll.AccessFSRemoveFile | ll.AccessFSMakeDir | ll.AccessFSMakeReg |
		ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym | ll.AccessFSRefer
	writeRights = ll.AccessFSWriteFile | ll.AccessFSTruncate
	// An overlay's whiteouts are made with the jail's set-up rights, not the workload's.
	neverRights = ll.AccessFSMakeChar | ll.AccessFSMakeBlock
)

// restrictPaths repeats in Landlock what the mounts say, and adds what they
// cannot: which files may be executed, and that nothing outside the root may be
// opened through a descriptor in /proc, this program's own file above all.
func restrictPaths(granted map[string]uint64) error {
	if fault.Off("landlock") {
		return nil
	}
	// Version 1 forbids moving a file between folders, which breaks ordinary tools.
	version, err := ll.LandlockGetABIVersion()
	if err != nil || version < 2 {
		return errors.New("`isolation: container` needs Landlock as of Linux 5.19, listed in the kernel's lsm= option; use `isolation: gvisor`")
	}
	handled := uint64(readRights | makeRights | writeRights | neverRights | ll.AccessFSExecute)
	if version < 3 {
		handled &^= ll.AccessFSTruncate
	}
	ruleset, err := ll.LandlockCreateRuleset(&ll.RulesetAttr{HandledAccessFS: handled}, 0)
	if err != nil {
		return fmt.Errorf("making a Landlock ruleset: %w", err)
	}
	defer unix.Close(ruleset)
	for path, rights := range granted {
		if err := grant(ruleset, path, rights&handled); err != nil {
			return fmt.Errorf("adding a Landlock rule for %s: %w", path, err)
		}
	}
	if err := ll.AllThreadsLandlockRestrictSelf(ruleset, 0); err != nil {
		return fmt.Errorf("enforcing Landlock: %w", err)
	}
	return nil
}

func pathRights(s *setup.Container) map[string]uint64 {
	rights := map[string]uint64{"/": readRights, "/dev": writeRights, "/proc": writeRights}
	for _, folder := range wall.ScratchFolders {
		rights[folder] = makeRights | writeRights
	}
	for _, share := range s.Shares {
		if share.Mode != wall.ReadOnly {
			rights[share.Target] |= makeRights | writeRights
		}
	}
	if !s.Commands.Restricted {
		rights["/"] |= ll.AccessFSExecute
	}
	for _, list := range [][]string{s.Commands.Allowed, s.Commands.Loaders} {
		for _, path := range list {
			rights[path] |= ll.AccessFSExecute
		}
	}
	return rights
}

func grant(ruleset int, path string, rights uint64) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights &^= makeRights
	}
	return ll.LandlockAddPathBeneathRule(ruleset, &ll.PathBeneathAttr{AllowedAccess: rights, ParentFd: fd}, 0)
}
