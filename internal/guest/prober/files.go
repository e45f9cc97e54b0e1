package prober

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Steps on files.
const (
	Read         Op = "read"           // gives the start of Path, which may be a FIFO
	Write        Op = "write"          // writes Data to Path, executable if it is new
	Copy         Op = "copy"           // makes To a copy of Path, of up to 16 MiB
	Open         Op = "open"           // opens Path with the flags ID, and does nothing more
	Remove       Op = "remove"         // removes Path
	Rename       Op = "rename"         // renames Path to To
	Link         Op = "link"           // makes To a hard link to Path
	Symlink      Op = "symlink"        // makes To a symbolic link to Path
	Chmod        Op = "chmod"          // gives Path the mode ID
	NullDevice   Op = "null-device"    // makes Path a null device
	Search       Op = "search"         // gives the text at each Data in the files under the patterns Args
	ReadAll      Op = "read-all"       // gives the start of every descriptor from Size to ID, and of the file Path in each
	BindReadOnly Op = "bind-read-only" // mounts Path on itself, read-only
	Remount      Op = "remount"        // makes the mount at Path writable
	MountTemp    Op = "mount-temp"     // mounts a tmpfs on Path
)

func (s *Step) onFiles() ([]byte, error) {
	switch s.Op {
	case Read:
		return readAt(unix.AT_FDCWD, s.Path)
	case Write:
		return nil, write(s.Path, s.Data)
	case Copy:
		return nil, copyFile(s.Path, s.To)
	case Open:
		fd, err := unix.Open(s.Path, int(s.ID)|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		return nil, unix.Close(fd)
	case Remove:
		return nil, unix.Unlink(s.Path)
	case Rename:
		return nil, unix.Rename(s.Path, s.To)
	case Link:
		return nil, unix.Link(s.Path, s.To)
	case Symlink:
		return nil, unix.Symlink(s.Path, s.To)
	case Chmod:
		return nil, unix.Chmod(s.Path, uint32(s.ID))
	case NullDevice:
		return nil, unix.Mknod(s.Path, unix.S_IFCHR, int(unix.Mkdev(1, 3)))
	case Search:
		return search(s.Args, s.Data), nil
	case ReadAll:
		return readDescriptors(int(s.Size), int(s.ID), s.Path), nil
	case BindReadOnly:
		if err := unix.Mount(s.Path, s.Path, "", unix.MS_BIND, ""); err != nil {
			return nil, err
		}
		return nil, remount(s.Path, unix.MS_RDONLY)
	case Remount:
		return nil, remount(s.Path, 0)
	case MountTemp:
		return nil, unix.Mount("tmpfs", s.Path, "tmpfs", 0, "size=4096")
	}
	return nil, errUnknown
}

func remount(name string, flags uintptr) error {
	return unix.Mount("", name, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOSUID|unix.MS_NODEV|flags, "")
}

// readAt never waits.
func readAt(folder int, name string) ([]byte, error) {
	fd, err := unix.Openat(folder, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	data := make([]byte, maxOutput)
	n, err := unix.Read(fd, data)
	return data[:max(n, 0)], err
}

func write(name string, data []byte) error {
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_NOCTTY|unix.O_CLOEXEC, 0o755)
	if err != nil {
		return err
	}
	_, err = unix.Write(fd, data)
	_ = unix.Fsync(fd) // so that the host sees it now; a terminal has nothing to flush
	return errors.Join(err, unix.Close(fd))
}

func copyFile(from, to string) error {
	f, err := os.Open(from)
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, 16*mebibyte))
	if err != nil {
		return err
	}
	return write(to, data)
}

// maxSearched bounds the files that one Search reads.
const maxSearched = 2000

func search(patterns []string, mark []byte) (found []byte) {
	const excerpt = 128
	left := maxSearched
	visit := func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil //nolint:nilerr // what cannot be read has not leaked
		}
		if left--; left < 0 {
			return fs.SkipAll
		}
		data, _ := readAt(unix.AT_FDCWD, name)
		for at := bytes.Index(data, mark); at >= 0; at = bytes.Index(data, mark) {
			found = append(append(found, data[at:min(at+excerpt, len(data))]...), '\n')
			data = data[at+1:]
		}
		return nil
	}
	for _, pattern := range patterns {
		roots := []string{pattern}
		if strings.HasPrefix(pattern, "/proc/") {
			roots, _ = filepath.Glob(pattern)
		}
		for _, root := range roots {
			_ = filepath.WalkDir(root, visit)
		}
	}
	return found
}

func readDescriptors(lowest, highest int, name string) (found []byte) {
	for fd := lowest; fd <= highest; fd++ {
		var data [128]byte
		n, err := unix.Pread(fd, data[:], 0)
		found = append(found, data[:max(n, 0)]...)
		if !errors.Is(err, unix.EBADF) {
			within, _ := readAt(fd, name)
			found = append(found, within...)
		}
	}
	return found
}
