package judge

import (
	"cmp"
	"errors"
	"io"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential"
)

// These use plain descriptors, as the file server's system-call filter leaves little of package os.

var buffers = sync.Pool{New: func() any { return new([credential.MaxExamined]byte) }}

func (j *Judge) open(path string, flags uint64) (int, error) {
	for _, root := range *j.roots.Load() {
		if rest, ok := below(path, root.Path); ok {
			return rawfs.Open(root.FD, cmp.Or(strings.TrimPrefix(rest, "/"), "."), flags|unix.O_NOFOLLOW, rawfs.Beneath)
		}
	}
	return -1, unix.ENOENT
}

func (j *Judge) stat(path string) (unix.Statx_t, error) {
	fd, err := j.open(path, unix.O_PATH)
	if err != nil {
		return unix.Statx_t{}, err
	}
	defer unix.Close(fd)
	return rawfs.Stat(fd)
}

func (j *Judge) readLink(path string) (string, error) {
	fd, err := j.open(path, unix.O_PATH)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	return rawfs.ReadLink(fd, "")
}

// openRegular looks first, so that a FIFO or a device never notices.
func (j *Judge) openRegular(path string) (int, error) {
	if st, err := j.stat(path); err != nil || rawfs.Kind(&st) != unix.S_IFREG {
		return -1, cmp.Or[error](err, unix.EINVAL)
	}
	return j.open(path, unix.O_RDONLY|unix.O_NONBLOCK)
}

var errTooLarge = errors.New("the file is too large")

func readAll(open func() (int, error), limit int64) ([]byte, error) {
	fd, err := open()
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	content := rawfs.File(fd).Content()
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
		_ = rawfs.ReadDir(fd, func(e rawfs.Entry) bool { return yield(e.Name, e.Kind) })
	}
}
