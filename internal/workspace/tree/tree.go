// Package tree reads and writes below one folder without ever following a
// link. It runs on the host, on folders whose content a sandbox chose.
//
// Paths are relative to the folder, and "" is the folder itself.
package tree

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// Tree is an open folder. It is not safe for concurrent use while Force is set.
type Tree struct {
	Path string
	// Force has an operation that the caller's own modes forbid, as in a
	// folder of mode 000, lift the mode for the length of one system call.
	Force bool
	fd    int
}

// Open opens the folder at an absolute path, which must be free of links.
func Open(path string) (*Tree, error) {
	fd, err := rawfs.Open(unix.AT_FDCWD, path, unix.O_PATH|unix.O_DIRECTORY, rawfs.NoLinks)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &Tree{Path: path, fd: fd}, nil
}

// Try is Open for callers to whom a folder that cannot be opened is like an empty one.
// Every use of such a tree fails.
func Try(path string) *Tree {
	if t, err := Open(path); err == nil {
		return t
	}
	return &Tree{Path: path, fd: rawfs.None}
}

// Close releases the folder.
func (t *Tree) Close() { unix.Close(t.fd) }

// handle opens path, of whatever kind, without opening its content.
func (t *Tree) handle(path string) (fd int, err error) {
	if path == "" {
		return unix.FcntlInt(uintptr(t.fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	const flags = unix.O_PATH | unix.O_NOFOLLOW
	fd, err = rawfs.Open(t.fd, path, flags, rawfs.Beneath)
	if t.Force && errors.Is(err, unix.EACCES) {
		err = t.At(path, func(dir int, name string) (err error) {
			fd, err = rawfs.Open(dir, name, flags, rawfs.Beneath)
			return err
		})
	}
	return fd, err
}

// forced calls op, and once more with the mode bits added to fd if need be.
func (t *Tree) forced(fd int, bits uint32, op func() error) error {
	err := op()
	if !t.Force || !errors.Is(err, unix.EACCES) {
		return err
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&bits == bits || unix.Chmod(rawfs.ProcPath(fd), stat.Mode&0o7777|bits) != nil {
		return err
	}
	err = op()
	if restore := unix.Chmod(rawfs.ProcPath(fd), stat.Mode&0o7777); err == nil {
		return restore
	}
	return err
}

// At calls op with the folder that contains path, and the name in it. op may be
// called twice, and must not follow a link at name.
func (t *Tree) At(path string, op func(dir int, name string) error) error {
	parent, name := subpath.Split(path)
	if name == "" || name == "." || name == ".." {
		return t.wrap(path, unix.EINVAL)
	}
	dir, err := t.handle(parent)
	if err != nil {
		return t.wrap(path, err)
	}
	defer unix.Close(dir)
	return t.wrap(path, t.forced(dir, 0o700, func() error { return op(dir, name) }))
}

// With calls op, perhaps twice, with the file or folder at path open for
// reading. Anything else, such as a FIFO, is an error and is never opened.
func (t *Tree) With(path string, op func(fd int) error) error {
	handle, err := t.handle(path)
	if err != nil {
		return t.wrap(path, err)
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if err := unix.Fstat(handle, &stat); err != nil {
		return t.wrap(path, err)
	}
	if kind := stat.Mode & unix.S_IFMT; kind != unix.S_IFREG && kind != unix.S_IFDIR {
		return t.wrap(path, errors.New("not a file or folder"))
	}
	return t.wrap(path, t.forced(handle, 0o400, func() error {
		fd, err := unix.Open(rawfs.ProcPath(handle), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return op(fd)
	}))
}

// Open opens the file or folder at path for reading.
func (t *Tree) Open(path string) (f *os.File, err error) {
	err = t.With(path, func(fd int) error {
		kept, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			f = os.NewFile(uintptr(kept), subpath.Join(t.Path, path))
		}
		return err
	})
	return f, err
}

// List returns the sorted names in a folder.
func (t *Tree) List(dir string) ([]string, error) {
	f, err := t.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

// Chmod sets the mode of a file or folder.
func (t *Tree) Chmod(path string, mode uint32) error {
	handle, err := t.handle(path)
	if err != nil {
		return t.wrap(path, err)
	}
	defer unix.Close(handle)
	return t.wrap(path, unix.Chmod(rawfs.ProcPath(handle), mode))
}

// Mkdir makes a folder with exactly this mode.
func (t *Tree) Mkdir(path string, mode uint32) error {
	if err := t.At(path, func(dir int, name string) error { return unix.Mkdirat(dir, name, mode) }); err != nil {
		return err
	}
	return t.Chmod(path, mode)
}

// Remove unlinks anything but a folder. A missing path is no error.
func (t *Tree) Remove(path string) error {
	err := t.At(path, func(dir int, name string) error { return unix.Unlinkat(dir, name, 0) })
	if Missing(err) {
		return nil
	}
	return err
}

// Link makes path a hard link to from in another tree, or in the same one.
func (t *Tree) Link(path string, source *Tree, from string) error {
	handle, err := source.handle(from)
	if err != nil {
		return source.wrap(from, err)
	}
	defer unix.Close(handle)
	// What is followed here is the handle, not the link that it may name.
	return t.At(path, func(dir int, name string) error {
		return unix.Linkat(unix.AT_FDCWD, rawfs.ProcPath(handle), dir, name, unix.AT_SYMLINK_FOLLOW)
	})
}

func (t *Tree) wrap(path string, err error) error {
	if _, named := errors.AsType[*fs.PathError](err); err == nil || named {
		return err
	}
	return &fs.PathError{Op: "use", Path: subpath.Join(t.Path, path), Err: err}
}

// Missing reports whether err means that a path does not exist, which includes
// that a file or link stands where one of its folders should.
func Missing(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}
