package store

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

// RemoveTree deletes a tree that a workload may have made: of any depth, with
// any permissions. It follows no link and enters no mount. A missing path is
// no error.
func RemoveTree(path string) error { return removeTreeUntil(context.Background(), path) }

// removeTreeUntil stops between two folders once ctx has ended.
func removeTreeUntil(ctx context.Context, path string) error {
	err := unlinkAny(unix.AT_FDCWD, path)
	if notEmpty(err) {
		if err = emptyTree(ctx, path); err == nil {
			err = unlinkAny(unix.AT_FDCWD, path)
		}
	}
	if ignoreMissing(err) != nil {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

// unlinkAny removes a file or an empty folder. A mount point gives EBUSY.
func unlinkAny(dir int, name string) error {
	err := unix.Unlinkat(dir, name, 0)
	if errors.Is(err, unix.EISDIR) {
		err = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	}
	return ignoreMissing(err)
}

func notEmpty(err error) bool { return errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) }

// level is a folder on the way down.
type level struct {
	name    string   // in the folder above
	inode   uint64   // to know it again on the way up
	pending []string // its folders that are not yet empty
}

// emptyTree keeps one folder open and climbs through "..", so that depth costs
// neither descriptors nor path length.
func emptyTree(ctx context.Context, path string) error {
	dir, top, err := enter(unix.AT_FDCWD, path)
	if err != nil {
		return err
	}
	defer func() { dir.Close() }()
	for stack := []level{top}; ; {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		here := &stack[len(stack)-1]
		if n := len(here.pending); n > 0 {
			name := here.pending[n-1]
			here.pending = here.pending[:n-1]
			child, below, err := enter(int(dir.Fd()), name)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err != nil {
				return err
			}
			dir.Close()
			dir, stack = child, append(stack, below)
			continue
		}
		if stack = stack[:len(stack)-1]; len(stack) == 0 {
			return nil
		}
		parent, inode, err := openFolder(int(dir.Fd()), "..")
		if err != nil {
			return err
		}
		dir.Close()
		if dir = parent; inode != stack[len(stack)-1].inode {
			return errors.New("a folder moved while it was being removed")
		}
		if err := unlinkAny(int(dir.Fd()), here.name); err != nil {
			return err
		}
	}
}

// enter opens a folder and removes all of it that needs no descent.
func enter(parent int, name string) (*os.File, level, error) {
	dir, inode, err := openFolder(parent, name)
	if err != nil {
		return nil, level{}, err
	}
	here := level{name: name, inode: inode}
	names, err := dir.Readdirnames(0)
	for _, entry := range names {
		if err != nil {
			break
		}
		if err = unlinkAny(int(dir.Fd()), entry); notEmpty(err) {
			here.pending, err = append(here.pending, entry), nil
		}
	}
	if err != nil {
		dir.Close()
		return nil, level{}, err
	}
	return dir, here, nil
}

// openFolder opens a folder, having given its owner every right to it.
func openFolder(parent int, name string) (*os.File, uint64, error) {
	handle, err := unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if err := unix.Fstat(handle, &stat); err != nil {
		return nil, 0, err
	}
	if stat.Mode&0o700 != 0o700 {
		// By handle, since the name could have become a link.
		if err := unix.Chmod(rawfs.ProcPath(handle), 0o700); err != nil {
			return nil, 0, err
		}
	}
	fd, err := unix.Openat(handle, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	return os.NewFile(uintptr(fd), name), stat.Ino, nil
}
