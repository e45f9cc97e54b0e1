package tree

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// ErrTooLarge reports a file over the limit given to Read.
var ErrTooLarge = errors.New("the file is too large")

// Read returns the content of a file of at most limit bytes.
func (t *Tree) Read(path string, limit int64) ([]byte, error) {
	f, size, err := t.openFile(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if size > limit {
		return nil, t.wrap(path, fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, limit))
	}
	data := make([]byte, size)
	n, err := f.ReadAt(data, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

func (t *Tree) openFile(path string) (*os.File, int64, error) {
	f, err := t.Open(path)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err == nil && info.IsDir() {
		err = unix.EISDIR
	}
	if err != nil {
		f.Close()
		return nil, 0, t.wrap(path, err)
	}
	return f, info.Size(), nil
}

const blockSize = 64 << 10

type block [blockSize]byte

var (
	zeros  block
	blocks = sync.Pool{New: func() any { return new(block) }}
)

// eachBlock visits the blocks of f that are not all zeros. It skips holes
// without reading them, so a sparse terabyte costs what it contains.
func eachBlock(f *os.File, size int64, visit func(offset int64, data []byte) error) error {
	buf := blocks.Get().(*block)
	defer blocks.Put(buf)
	for offset := int64(0); offset < size; offset += blockSize {
		n, err := f.ReadAt(buf[:min(blockSize, size-offset)], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if !bytes.Equal(buf[:n], zeros[:n]) {
			if err := visit(offset, buf[:n]); err != nil {
				return err
			}
			continue
		}
		next, err := f.Seek(offset+blockSize, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		if err == nil {
			offset = next - next%blockSize - blockSize
		}
	}
	return nil
}

// Sum returns a string that is equal for files of equal content.
func (t *Tree) Sum(path string) (string, error) {
	f, size, err := t.openFile(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := newSum(size)
	if err := eachBlock(f, size, sum.add); err != nil {
		return "", err
	}
	return string(sum.Sum(nil)), nil
}

// Create makes a private file, which must not exist.
func (t *Tree) Create(path string) (f *os.File, err error) {
	err = t.At(path, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err == nil {
			f = os.NewFile(uintptr(fd), subpath.Join(t.Path, path))
		}
		return err
	})
	return f, err
}

// Copy makes path, which must not exist, the file or link that as describes,
// with the content of from. The owner is set as far as the caller may set it.
// prepare, unless nil, sees a file once its content and owner are in place.
func (t *Tree) Copy(path string, as Entry, source *Tree, from string, prepare func(*os.File) error) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(as.MTime)}
	var err error
	if as.Kind == Link {
		err = t.At(path, func(dir int, name string) error {
			err := unix.Symlinkat(as.Target, dir, name)
			if err == nil {
				_ = unix.Fchownat(dir, name, owner(as.UID), owner(as.GID), unix.AT_SYMLINK_NOFOLLOW)
			}
			return err
		})
	} else {
		err = t.copyFile(path, as, source, from, prepare)
	}
	if err != nil {
		return err
	}
	return t.At(path, func(dir int, name string) error {
		return unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// Anyone, as the UID or GID given to Copy, leaves the one that a new file gets.
const Anyone = ^uint32(0)

func owner(id uint32) int { return int(int32(id)) }

func (t *Tree) copyFile(path string, as Entry, source *Tree, from string, prepare func(*os.File) error) error {
	in, size, err := source.openFile(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := t.Create(path)
	if err != nil {
		return err
	}
	defer out.Close()
	written := int64(0)
	err = eachBlock(in, size, func(offset int64, data []byte) error {
		_, err := out.WriteAt(data, offset)
		written = offset + int64(len(data))
		return err
	})
	if err == nil && written < size {
		err = out.Truncate(size)
	}
	if err != nil {
		return err
	}
	if as.UID != Anyone || as.GID != Anyone {
		if out.Chown(owner(as.UID), owner(as.GID)) != nil {
			_ = out.Chown(-1, owner(as.GID))
		}
	}
	if prepare != nil {
		if err := prepare(out); err != nil {
			return err
		}
	}
	if err := unix.Fchmod(int(out.Fd()), as.Mode); err != nil {
		return t.wrap(path, err)
	}
	return out.Close()
}

// Xattr is an extended attribute.
type Xattr struct {
	Name  string
	Value []byte
}

// Xattrs returns the access lists and user attributes of a file or folder
// that can be read. It leaves out those that grant a program privileges.
func (t *Tree) Xattrs(path string) (attrs []Xattr) {
	buf := blocks.Get().(*block)
	defer blocks.Put(buf)
	_ = t.With(path, func(fd int) error {
		names, err := rawfs.Xattrs(fd)
		for _, name := range names {
			if !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.posix_acl_") {
				continue
			}
			if n, err := unix.Fgetxattr(fd, name, buf[:]); err == nil {
				attrs = append(attrs, Xattr{name, bytes.Clone(buf[:n])})
			}
		}
		return err
	})
	return attrs
}

// SetXattrs sets those attributes that the file system takes.
func SetXattrs(fd int, attrs []Xattr) {
	for _, attr := range attrs {
		_ = unix.Fsetxattr(fd, attr.Name, attr.Value, 0)
	}
}

// SumOf returns the Sum of a file with this content.
func SumOf(content []byte) string {
	sum := newSum(int64(len(content)))
	for offset := 0; offset < len(content); offset += blockSize {
		if data := content[offset:min(offset+blockSize, len(content))]; !bytes.Equal(data, zeros[:len(data)]) {
			_ = sum.add(int64(offset), data)
		}
	}
	return string(sum.Sum(nil))
}

type blockSum struct{ hash.Hash }

func newSum(size int64) blockSum {
	sum := blockSum{sha256.New()}
	_ = sum.add(size, nil)
	return sum
}

func (s blockSum) add(offset int64, data []byte) error {
	s.Write(binary.BigEndian.AppendUint64(nil, uint64(offset)))
	_, err := s.Write(data)
	return err
}
