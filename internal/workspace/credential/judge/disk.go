package judge

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential"
)

// These use plain descriptors, as the file server's system-call filter leaves little of package os.

var buffers = sync.Pool{New: func() any { return new([credential.MaxExamined]byte) }}

type fileID struct{ device, inode uint64 }

// stamp tells one version of a file from the next. The zero value is no file.
type stamp struct {
	id           fileID
	size         uint64
	mtime, ctime unix.StatxTimestamp
}

func idOf(st *unix.Statx_t) fileID { return fileID{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino} }

func stampOf(st *unix.Statx_t) stamp { return stamp{idOf(st), st.Size, st.Mtime, st.Ctime} }

func kindOf(st *unix.Statx_t) uint32 { return uint32(st.Mode) & unix.S_IFMT }

func (j *Judge) open(path string, flags uint64) (int, error) {
	how := &unix.OpenHow{Flags: flags | unix.O_CLOEXEC | unix.O_NOFOLLOW, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	for _, root := range *j.roots.Load() {
		if rest, ok := below(path, root.Path); ok {
			return unix.Openat2(root.FD, cmp.Or(strings.TrimPrefix(rest, "/"), "."), how)
		}
	}
	return -1, unix.ENOENT
}

func statFD(fd int) (st unix.Statx_t, err error) {
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS, &st)
	return st, err
}

func (j *Judge) stat(path string) (unix.Statx_t, error) {
	fd, err := j.open(path, unix.O_PATH)
	if err != nil {
		return unix.Statx_t{}, err
	}
	defer unix.Close(fd)
	return statFD(fd)
}

func (j *Judge) readLink(path string) (string, error) {
	fd, err := j.open(path, unix.O_PATH)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(fd, "", target[:])
	return string(target[:max(n, 0)]), err
}

// openRegular looks first, so that a FIFO or a device never notices.
func (j *Judge) openRegular(path string) (int, error) {
	if st, err := j.stat(path); err != nil || kindOf(&st) != unix.S_IFREG {
		return -1, cmp.Or[error](err, unix.EINVAL)
	}
	return j.open(path, unix.O_RDONLY|unix.O_NONBLOCK)
}

// descriptor reads a regular file.
type descriptor int

func (d descriptor) ReadAt(p []byte, offset int64) (read int, err error) {
	for read < len(p) {
		n, err := unix.Pread(int(d), p[read:], offset+int64(read))
		if n <= 0 {
			return read, cmp.Or(err, io.EOF)
		}
		read += n
	}
	return read, nil
}

func (d descriptor) Close() error { return unix.Close(int(d)) }

func (d descriptor) whole() *io.SectionReader {
	st, _ := statFD(int(d)) // what cannot be examined is empty
	return io.NewSectionReader(d, 0, int64(st.Size))
}

var errTooLarge = errors.New("the file is too large")

func readAll(open func() (int, error), limit int64) ([]byte, error) {
	fd, err := open()
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	content := descriptor(fd).whole()
	if content.Size() > limit {
		return nil, errTooLarge
	}
	return io.ReadAll(content)
}

// list yields the names in a folder with their kinds. One that cannot be listed has none.
func (j *Judge) list(dir string) func(yield func(name string, kind uint32) bool) {
	return func(yield func(string, uint32) bool) {
		fd, err := j.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return
		}
		defer unix.Close(fd)
		var buf [8 << 10]byte
		for n, _ := unix.Getdents(fd, buf[:]); n > 0; n, _ = unix.Getdents(fd, buf[:]) {
			// A record is inode (8 bytes), offset (8), length (2), type (1) and name.
			for rest := buf[:n]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[16:]):] {
				name, kind := string(rest[19:19+bytes.IndexByte(rest[19:], 0)]), uint32(rest[18])<<12
				if kind == unix.DT_UNKNOWN {
					st, _ := j.stat(dir + "/" + name)
					kind = kindOf(&st)
				}
				if name != "." && name != ".." && !yield(name, kind) {
					return
				}
			}
		}
	}
}
