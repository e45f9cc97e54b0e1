package container

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

const (
	readRights = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	makeRights = unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_MAKE_DIR |
		unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_MAKE_FIFO |
		unix.LANDLOCK_ACCESS_FS_MAKE_SYM | unix.LANDLOCK_ACCESS_FS_REFER
	writeRights = unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	// An overlay's whiteouts are made with the jail's set-up rights, not the workload's.
	neverRights = unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK
)

// restrictPaths repeats in Landlock what the mounts say, and adds what they
// cannot: which files may be executed, and that nothing outside the root may be
// opened through a descriptor in /proc, this program's own file above all.
func restrictPaths(granted map[string]uint64) error {
	if fault.Off("landlock") {
		return nil
	}
	// Version 1 forbids moving a file between folders, which breaks ordinary tools.
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 || version < 2 {
		return errclass.Unsupported("`isolation: container` needs Landlock as of Linux 5.19, listed in the kernel's lsm= option; use `isolation: gvisor`")
	}
	handled := uint64(readRights | makeRights | writeRights | neverRights | unix.LANDLOCK_ACCESS_FS_EXECUTE)
	if version < 3 {
		handled &^= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&handled)), unsafe.Sizeof(handled), 0)
	if errno != 0 {
		return fmt.Errorf("making a Landlock ruleset: %w", errno)
	}
	defer unix.Close(int(ruleset))
	for path, rights := range granted {
		if err := grant(ruleset, path, rights&handled); err != nil {
			return fmt.Errorf("adding a Landlock rule for %s: %w", path, err)
		}
	}
	if err := jailed.OnEveryThread(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0); err != nil {
		return fmt.Errorf("enforcing Landlock: %w", err)
	}
	return nil
}

func pathRights(s *setup.Container) map[string]uint64 {
	rights := map[string]uint64{"/": readRights, "/dev": writeRights, "/proc": writeRights}
	for _, folder := range s.Scratch {
		rights[folder] = makeRights | writeRights
	}
	for _, share := range s.Shares {
		if share.Mode != wall.ReadOnly {
			rights[share.Target] |= makeRights | writeRights
		}
	}
	if !s.Commands.Restricted {
		rights["/"] |= unix.LANDLOCK_ACCESS_FS_EXECUTE
	}
	for _, list := range [][]string{s.Commands.Allowed, s.Commands.Loaders} {
		for _, path := range list {
			rights[path] |= unix.LANDLOCK_ACCESS_FS_EXECUTE
		}
	}
	return rights
}

func grant(ruleset uintptr, path string, rights uint64) error {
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
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights, Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
