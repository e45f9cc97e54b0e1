package overlay

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

// folder is a descriptor below which paths are opened without following any link.
// The empty path is the folder itself.
type folder int

func openFolder(path string) (folder, error) {
	fd, err := rawfs.Open(unix.AT_FDCWD, path, unix.O_PATH|unix.O_DIRECTORY, rawfs.NoLinks)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return folder(fd), nil
}

func (f folder) close() {
	if f >= 0 {
		unix.Close(int(f))
	}
}

func (f folder) openWith(path string, flags, resolve uint64) (int, error) {
	return rawfs.Open(int(f), cmp.Or(path, "."), flags, resolve|rawfs.NoLinks)
}

// open crosses no mount, and so never reaches a mask or another share.
func (f folder) open(path string, flags uint64) (int, error) {
	return f.openWith(path, flags, unix.RESOLVE_BENEATH|unix.RESOLVE_NO_XDEV)
}

// inFolder calls do with a descriptor that can list a folder and mark it.
func (f folder) inFolder(path string, do func(dir int) error) error {
	dir, err := f.open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return do(dir)
}

func (f folder) list(path string) ([]string, error) {
	dir, err := f.open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(dir), path)
	defer file.Close()
	return file.Readdirnames(0)
}

// entry describes what is at a path. The zero value is nothing.
type entry struct{ unix.Statx_t }

func (e *entry) kind() uint16 { return e.Mode & unix.S_IFMT }
func (e *entry) exists() bool { return e.Mode != 0 }
func (e *entry) isDir() bool  { return e.kind() == unix.S_IFDIR }

// version tells one state of a file from another, through an overlay or beneath it.
type version struct {
	mode         uint16
	inode, size  uint64
	mtime, ctime unix.StatxTimestamp
}

// xinoBits of an inode number are where an overlay may say which file system it is from.
const xinoBits = 0xff << 56

func (e *entry) version() version {
	v := version{mode: e.Mode, inode: e.Ino &^ xinoBits, size: e.Size, mtime: e.Mtime, ctime: e.Ctime}
	if e.isDir() {
		v.inode = 0 // an overlay of two file systems makes these up
	}
	return v
}

func describe(fd int) (entry, error) {
	st, err := rawfs.Stat(fd)
	return entry{st}, err
}

// handle opens an entry of any kind, without opening its content.
func (f folder) handle(path string) (int, error) { return f.open(path, unix.O_PATH|unix.O_NOFOLLOW) }

func (f folder) stat(path string) (entry, error) {
	fd, err := f.handle(path)
	if err != nil {
		return entry{}, err
	}
	defer unix.Close(fd)
	return describe(fd)
}

// at is stat for callers to whom what cannot be seen is not there.
func (f folder) at(path string) *entry {
	e, _ := f.stat(path)
	return &e
}

// reopen opens the content of a handle, which must be of a plain file.
func reopen(handle int) (*os.File, error) {
	name := rawfs.ProcPath(handle)
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func isMissing(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }
