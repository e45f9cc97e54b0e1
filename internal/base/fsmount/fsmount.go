// Package fsmount makes, copies and attaches mounts by descriptor, with Linux's new
// mount calls. It is used on both sides of the wall.
package fsmount

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

// Mount is a descriptor of a tree of mounts that is not attached yet.
type Mount int

// Restrictions on a mount.
const (
	ReadOnly = unix.MOUNT_ATTR_RDONLY
	NoExec   = unix.MOUNT_ATTR_NOEXEC
)

// New makes a file system. Options are "name" or "name=value".
func New(kind string, attributes int, options ...string) (Mount, error) {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("making a %s mount: %w", kind, err)
	}
	defer unix.Close(context)
	for _, option := range append(options, "source="+kind) {
		if name, value, ok := strings.Cut(option, "="); ok {
			err = unix.FsconfigSetString(context, name, value)
		} else {
			err = unix.FsconfigSetFlag(context, name)
		}
		if err != nil {
			return -1, fmt.Errorf("making a %s mount with %s: %w", kind, option, err)
		}
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return -1, fmt.Errorf("making a %s mount: %w", kind, err)
	}
	fd, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attributes|unix.MOUNT_ATTR_NOSUID)
	if err != nil {
		return -1, fmt.Errorf("making a %s mount: %w", kind, err)
	}
	return Mount(fd), nil
}

// Tmpfs makes a file system in memory. Each file costs memory of its own, so
// their number is bounded too.
func Tmpfs(size int64, mode string, attributes int) (Mount, error) {
	return New("tmpfs", attributes|unix.MOUNT_ATTR_NODEV, "mode="+mode,
		"size="+strconv.FormatInt(size, 10), "nr_inodes="+strconv.FormatInt(max(size>>12, 1024), 10))
}

// Clone copies the mounts at a path that the jail can see.
func Clone(path string) (Mount, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return -1, fmt.Errorf("sharing %s: %w", path, err)
	}
	return Mount(fd), nil
}

// IsDir reports whether the mount is of a folder.
func (m Mount) IsDir() bool {
	var stat unix.Stat_t
	return unix.Fstat(int(m), &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// Attach puts the mount at target, which is made if it is missing, and closes it.
func (m Mount) Attach(target string) error {
	defer unix.Close(int(m))
	move := func() error {
		return unix.MoveMount(int(m), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
	}
	err := move()
	if errors.Is(err, unix.ENOENT) {
		if err = MakeMountPoint(target, m.IsDir()); err == nil {
			err = move()
		}
	}
	if err != nil {
		return fmt.Errorf("mounting %s: %w", target, err)
	}
	return nil
}

// MakeMountPoint makes an empty folder or file, with the folders above it.
func MakeMountPoint(target string, isDir bool) error {
	if isDir {
		return os.MkdirAll(target, 0o755)
	}
	if err := os.MkdirAll(path.Dir(target), 0o755); err != nil {
		return err
	}
	return unix.Mknod(target, unix.S_IFREG|0o644, 0)
}

// Seal makes the one mount at target read-only.
func Seal(target string) error {
	if err := unix.MountSetattr(unix.AT_FDCWD, target, 0, &unix.MountAttr{Attr_set: ReadOnly}); err != nil {
		return fmt.Errorf("making %s read-only: %w", target, err)
	}
	return nil
}

// Protect makes an existing path read-only, and so also impossible to remove or rename.
func Protect(target string) error {
	mount, err := Clone(target)
	if err != nil {
		return err
	}
	if err := mount.Attach(target); err != nil {
		return err
	}
	return Seal(target)
}

// Pivot makes root the jail's root, and unmounts everything of the host.
// After it, no symbolic link can lead a path out of the jail.
func Pivot(root Mount) error {
	// Any folder serves as the place to stand, and every host has this one.
	if err := root.Attach("/proc"); err != nil {
		return err
	}
	if err := unix.Chdir("/proc"); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("changing the root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmounting the host's mounts: %w", err)
	}
	return unix.Chdir("/")
}

// OwnDescriptors returns a path that opens this process's /proc/self/fd, and
// from which ".." leads nowhere. The path works until Pivot; close the mount then.
func OwnDescriptors() (Mount, string, error) {
	mount, err := Clone("/proc/self/fd")
	return mount, rawfs.ProcPath(int(mount)), err
}

// CloneHost copies the mounts at path. The copy is cut off from the original,
// so that nothing mounted on it later appears on the host.
func CloneHost(path string) (int, error) {
	// The path was checked on the host. A link that has appeared in it since
	// could lead anywhere.
	at, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, fmt.Errorf("sharing %s: %w", path, err)
	}
	defer unix.Close(at)
	fd, err := unix.OpenTree(at, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return -1, fmt.Errorf("sharing %s: %w", path, err)
	}
	attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attr); err != nil {
		unix.Close(fd)
		return -1, fmt.Errorf("sharing %s: %w", path, err)
	}
	return fd, nil
}
