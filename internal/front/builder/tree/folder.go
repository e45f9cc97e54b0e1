package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

// MaxFiles bounds the names in one folder, and the files of one step.
const MaxFiles = 1_000_000

// folder is a folder of the host. The kernel follows no link below it.
type folder int

func openFolder(dir string) (folder, error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	return folder(fd), nil
}

func (f folder) close() { unix.Close(int(f)) }

func (f folder) open(name string, flags uint64) (int, error) {
	fd, err := rawfs.Open(int(f), "."+name, flags|unix.O_NOFOLLOW, rawfs.Beneath)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		err = unix.ENOENT
	}
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return fd, nil
}

// lstat shows folders, regular files and links, all as root's.
func (f folder) lstat(name string) (*File, *unix.Statx_t, error) {
	fd, err := f.open(name, unix.O_PATH)
	if err != nil {
		return nil, nil, err
	}
	defer unix.Close(fd)
	st, err := rawfs.Stat(fd)
	if err != nil {
		return nil, nil, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	file := &File{Attributes: Attributes{Mode: int64(st.Mode & 0o7777)}, ModTime: time.Unix(st.Mtime.Sec, int64(st.Mtime.Nsec))}
	switch rawfs.Kind(&st) {
	case unix.S_IFDIR:
		file.Type = tar.TypeDir
	case unix.S_IFLNK:
		file.Type = tar.TypeSymlink
		file.Link, err = rawfs.ReadLink(fd, "")
	case unix.S_IFREG:
		file.Type, file.Size = tar.TypeReg, int64(st.Size)
		if st.Nlink > 1 {
			file.Inode = rawfs.IDOf(&st)
		}
	default:
		err = &fs.PathError{Op: "open", Path: name, Err: absent("it is a socket, a pipe or a device")}
	}
	return file, &st, err
}

// absent is fs.ErrNotExist with a reason.
type absent string

func (a absent) Error() string        { return string(a) }
func (a absent) Is(target error) bool { return target == fs.ErrNotExist }

func (f folder) read(name string) (*os.File, error) {
	fd, err := f.open(name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (f folder) list(dir string) (names []string, err error) {
	fd, err := f.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	err = rawfs.ReadDir(fd, func(e rawfs.Entry) bool {
		names = append(names, e.Name)
		return len(names) <= MaxFiles
	})
	if err == nil && len(names) > MaxFiles {
		err = fmt.Errorf("it has over %d files", MaxFiles)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "list", Path: dir, Err: err}
	}
	slices.Sort(names)
	return names, nil
}

// unchanged reads one version of a file: the one that was judged, and that a cache key stands for.
type unchanged struct {
	file  *os.File
	stamp rawfs.Stamp
}

func (u unchanged) Read(p []byte) (int, error) {
	n, err := u.file.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	if st, err := rawfs.Stat(int(u.file.Fd())); err != nil || rawfs.StampOf(&st) != u.stamp {
		return 0, fmt.Errorf("%s changed while it was being read; build again", u.file.Name()[1:])
	}
	return n, err
}

func (u unchanged) Close() error { return u.file.Close() }
