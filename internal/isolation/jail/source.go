package jail

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Source is a host file or folder on its way into a jail.
type Source struct {
	Path string
	// Tree is a copy of its mounts that root made. Without one the jail makes
	// its own, which only a jail with the caller's ids can.
	Tree FD
}

// Ownership says whether a Source must belong to the jail when root is the caller.
type Ownership int

const (
	// Public shows only what every user may read.
	Public Ownership = iota
	// OwnIfPossible falls back to Public on a file system with no idmapped mounts.
	OwnIfPossible
	// Own fails there.
	Own
)

// Source prepares a host path, which must hold no symbolic link.
func (p *Process) Source(parcel *Parcel, path string, ownership Ownership) (Source, error) {
	if !p.Owner.Spare {
		return Source{Path: path}, nil
	}
	fd, err := cloneTree(path)
	if errors.Is(err, unix.EPERM) {
		return Source{}, fmt.Errorf("%w; root needs CAP_SYS_ADMIN to share folders with a sandbox, so grant it or run Glassroom as an ordinary user", err)
	} else if err != nil {
		return Source{}, err
	}
	source := Source{Path: path, Tree: parcel.Add(os.NewFile(uintptr(fd), path))}
	if ownership == Public {
		return source, nil
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return Source{}, err
	}
	view, err := p.Owner.view(owner{int(stat.Uid), int(stat.Gid)})
	if err != nil {
		return Source{}, err
	}
	attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(view.Fd())}
	if err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attr); err != nil {
		// A mount further down may be the obstacle; it then stays Public.
		err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, attr)
	}
	if err != nil && ownership == Own {
		return Source{}, fmt.Errorf("sharing %s: its file system has no idmapped mounts (%w), which a sandbox started by root needs; "+
			"run Glassroom as an ordinary user, or use a folder on ext4, xfs, btrfs or tmpfs", path, err)
	}
	return source, nil
}

// cloneTree copies the mounts at path. The copy is cut off from the original,
// so that nothing mounted on it later appears on the host.
func cloneTree(path string) (int, error) {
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

// Open returns a Source's mounts, attached nowhere, with the given attributes
// and no devices. It must be called before Pivot, and once.
func (c *Cell) Open(source Source, attributes uint64) (Mount, error) {
	var fd int
	var err error
	if source.Tree != 0 {
		fd = c.FD(source.Tree)
	} else if fd, err = cloneTree(source.Path); err != nil {
		return -1, err
	}
	attr := &unix.MountAttr{Attr_set: attributes | unix.MOUNT_ATTR_NODEV}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attr); err != nil {
		return -1, fmt.Errorf("restricting %s: %w", source.Path, err)
	}
	return Mount(fd), nil
}
