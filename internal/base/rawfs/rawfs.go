// Package rawfs works on files through plain descriptors, for code that must
// not follow links or that runs under a system-call filter which leaves little
// of package os. Its errors are bare errnos. It runs on both sides of the wall.
package rawfs

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// None stands for no descriptor.
const None = -1

// These are the usual rules for Open.
const (
	// NoLinks follows no link on the way.
	NoLinks = unix.RESOLVE_NO_SYMLINKS
	// Beneath also keeps the path from leaving dir.
	Beneath = unix.RESOLVE_BENEATH | NoLinks
	// InRoot follows links as a process whose root is dir would.
	InRoot = unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS
)

// Open is openat2, closed on exec.
func Open(dir int, path string, flags, resolve uint64) (int, error) {
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: resolve}
	for tries := 0; ; tries++ {
		// The kernel gives up on ".." whenever anything on the machine is renamed.
		fd, err := unix.Openat2(dir, path, &how)
		if tries == 1000 || err != unix.EAGAIN && err != unix.EINTR {
			return fd, err
		}
	}
}

// ProcPath returns a path that leads to the very file that fd is open on.
func ProcPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// ID names a file on this machine.
type ID struct{ Device, Inode uint64 }

// IDOf returns the ID of a file.
func IDOf(st *unix.Statx_t) ID { return ID{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino} }

// Stamp tells one version of a file from the next. The zero value is no file.
type Stamp struct {
	ID           ID
	Size         uint64
	MTime, CTime unix.StatxTimestamp
}

// StampOf returns the Stamp of a file.
func StampOf(st *unix.Statx_t) Stamp { return Stamp{IDOf(st), st.Size, st.Mtime, st.Ctime} }

// Kind returns S_IFREG or the like.
func Kind(st *unix.Statx_t) uint32 { return uint32(st.Mode) & unix.S_IFMT }

// Stat describes an open file.
func Stat(fd int) (unix.Statx_t, error) { return StatAt(fd, "") }

// StatAt describes an entry of a folder, which may be a link.
func StatAt(dir int, name string) (st unix.Statx_t, err error) {
	if dir == None {
		return st, unix.ENOENT // the file server's filter would end the process
	}
	err = unix.Statx(dir, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st)
	return st, err
}

// ReadLink returns the target of a link in dir or, with no name, of the link that dir itself is open on.
func ReadLink(dir int, name string) (string, error) {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, target[:])
	return string(target[:max(n, 0)]), err
}

// Entry is one name in a folder.
type Entry struct {
	Name  string
	Inode uint64
	Kind  uint32 // S_IFREG and the like
}

// ReadDir visits the entries of a folder that is open for reading, without
// "." and "..", until visit returns false.
func ReadDir(fd int, visit func(Entry) bool) error {
	const kindShift = 12 // turns a DT_ constant into an S_IF one
	var buf [16 << 10]byte
	for {
		n, err := unix.Getdents(fd, buf[:])
		if n <= 0 {
			return err
		}
		// A record is inode (8 bytes), offset (8), length (2), type (1) and name.
		for rest := buf[:n]; len(rest) > 0; {
			record := rest[:binary.NativeEndian.Uint16(rest[16:])]
			rest = rest[len(record):]
			name, _, _ := bytes.Cut(record[19:], []byte{0})
			e := Entry{string(name), binary.NativeEndian.Uint64(record), uint32(record[18]) << kindShift}
			if e.Name == "." || e.Name == ".." {
				continue
			}
			if e.Kind == unix.DT_UNKNOWN {
				st, err := StatAt(fd, e.Name)
				if errors.Is(err, unix.ENOENT) {
					continue
				} else if err != nil {
					return err
				}
				e.Kind = Kind(&st)
			}
			if !visit(e) {
				return nil
			}
		}
	}
}

// EachEntry lists the folder name in parent, which must not be a link, and then
// calls visit for each entry until that fails. visit may change the folder.
func EachEntry(parent int, name string, visit func(dir int, entry string) error) error {
	dir, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	var names []string
	err = ReadDir(dir, func(e Entry) bool {
		names = append(names, e.Name)
		return true
	})
	for _, entry := range names {
		if err == nil {
			err = visit(dir, entry)
		}
	}
	return err
}

// RemoveAll deletes a name of any kind, if it exists. It follows no link.
func RemoveAll(parent int, name string) error {
	err := unix.Unlinkat(parent, name, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if !errors.Is(err, unix.EISDIR) {
		return err
	}
	if err := EachEntry(parent, name, RemoveAll); err != nil {
		return err
	}
	return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}

// Xattrs returns the names of a file's extended attributes. A file system without them has none.
func Xattrs(fd int) ([]string, error) {
	size, err := unix.Flistxattr(fd, nil)
	if size == 0 || errors.Is(err, unix.EOPNOTSUPP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	list := make([]byte, size)
	if size, err = unix.Flistxattr(fd, list); err != nil {
		return nil, err
	}
	return strings.FieldsFunc(string(list[:size]), func(r rune) bool { return r == 0 }), nil
}

// OnLocalDisk reports whether a file is on a file system that only this machine's kernel reads and changes.
func OnLocalDisk(fd int) bool {
	const zfs, bcachefs = 0x2fc12fc1, 0xca451a4e
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil {
		return false
	}
	switch fs.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.OVERLAYFS_SUPER_MAGIC, zfs, bcachefs:
		return true
	}
	return false
}

// File reads an open regular file.
type File int

// ReadAt implements io.ReaderAt.
func (f File) ReadAt(p []byte, offset int64) (read int, err error) {
	for read < len(p) {
		n, err := unix.Pread(int(f), p[read:], offset+int64(read))
		if n <= 0 {
			return read, cmp.Or(err, io.EOF)
		}
		read += n
	}
	return read, nil
}

// Close closes the descriptor.
func (f File) Close() error { return unix.Close(int(f)) }

// Content reads the file up to the size that it has now. One that cannot be examined is empty.
func (f File) Content() *io.SectionReader {
	st, _ := Stat(int(f))
	return io.NewSectionReader(f, 0, int64(st.Size))
}
