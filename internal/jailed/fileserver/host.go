package fileserver

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// Errors in this package stay bare errnos, as both protocols send anything else as EIO.

const (
	none      = -1 // for a descriptor
	pathFlags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	setID     = unix.S_ISUID | unix.S_ISGID
)

// fileID names a file on the host.
type fileID struct{ device, inode uint64 }

func idOf(st *unix.Statx_t) fileID { return fileID{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino} }

func kindOf(st *unix.Statx_t) uint32 { return uint32(st.Mode) & unix.S_IFMT }

func statAt(dir int, name string) (st unix.Statx_t, err error) {
	if dir == none {
		return st, unix.ENOENT // the filter would end the process
	}
	err = unix.Statx(dir, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st)
	return st, err
}

// stamp tells one version of a file from the next. The zero value is no file.
type stamp struct {
	id                 fileID
	size, mtime, ctime int64
}

func stampOf(st *unix.Statx_t) stamp {
	return stamp{idOf(st), int64(st.Size), layer.Nanos(st.Mtime), layer.Nanos(st.Ctime)}
}

func onReadOnlyMount(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Flags&unix.ST_RDONLY != 0
}

func statFD(fd int) (unix.Statx_t, error) { return statAt(fd, "") }

// openEntry pins an entry without opening what it stands for, so a FIFO or a
// device never notices.
func openEntry(dir int, name string) (int, unix.Statx_t, error) {
	if dir == none {
		return none, unix.Statx_t{}, unix.ENOENT
	}
	fd, err := unix.Openat(dir, name, pathFlags, 0)
	if err != nil {
		return none, unix.Statx_t{}, err
	}
	st, err := statFD(fd)
	if err != nil {
		closeAll(fd)
		return none, st, err
	}
	return fd, st, nil
}

// openBeneath is openEntry for a path of several names, none of them a link.
func openBeneath(dir int, path string) (int, unix.Statx_t, error) {
	fd, err := unix.Openat2(dir, path, &unix.OpenHow{Flags: pathFlags, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return none, unix.Statx_t{}, err
	}
	st, err := statFD(fd)
	if err != nil {
		closeAll(fd)
		return none, st, err
	}
	return fd, st, nil
}

// openToRead is for what has just been seen to be a regular file.
func openToRead(dir int, name string) (int, error) {
	return unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
}

// reopen opens the very file that fd pins, which must be regular or a folder.
func reopen(proc, fd, access int) (int, error) {
	return unix.Openat(proc, strconv.Itoa(fd), access|unix.O_CLOEXEC|unix.O_NOCTTY, 0)
}

func (s *share) chmod(fd int, mode uint32) error {
	return unix.Fchmodat(s.proc, strconv.Itoa(fd), mode&0o7777, 0)
}

func (s *share) setTimes(fd int, atime, mtime unix.Timespec) error {
	return unix.UtimesNanoAt(s.proc, strconv.Itoa(fd), []unix.Timespec{atime, mtime}, 0)
}

func (s *share) copyTimes(fd int, from *unix.Statx_t) error {
	return s.setTimes(fd,
		unix.Timespec{Sec: from.Atime.Sec, Nsec: int64(from.Atime.Nsec)},
		unix.Timespec{Sec: from.Mtime.Sec, Nsec: int64(from.Mtime.Nsec)})
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		if fd != none {
			unix.Close(fd)
		}
	}
}

func readLink(fd int) (string, error) { return readLinkAt(fd, "") }

func readLinkAt(dir int, name string) (string, error) {
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, buf[:])
	if err != nil {
		return "", err
	}
	return string(buf[:n]), nil
}

// entry is one name in a folder.
type entry struct {
	name  string
	inode uint64
	kind  uint32 // S_IFREG and the like
	// In a listing for the sandbox, these say where it is from, and what is shown of it.
	upper     bool
	treatment judge.Treatment
}

// hidden says that only the name is shown.
func (e *entry) hidden() bool { return e.treatment == judge.Hidden }

// direntKindShift turns a DT_ constant into an S_IF one.
const direntKindShift = 12

// readFolder lists a host folder, without "." and "..".
func readFolder(dir int) ([]entry, error) {
	fd, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var entries []entry
	var buf [16 << 10]byte
	for {
		n, err := unix.Getdents(fd, buf[:])
		if n <= 0 {
			return entries, err
		}
		// A record is inode (8 bytes), offset (8), length (2), type (1) and name.
		for rest := buf[:n]; len(rest) > 0; {
			record := rest[:binary.NativeEndian.Uint16(rest[16:])]
			rest = rest[len(record):]
			name, _, _ := bytes.Cut(record[19:], []byte{0})
			e := entry{name: string(name), inode: binary.NativeEndian.Uint64(record), kind: uint32(record[18]) << direntKindShift}
			if e.name == "." || e.name == ".." {
				continue
			}
			if e.kind == unix.DT_UNKNOWN {
				st, err := statAt(fd, e.name)
				if errors.Is(err, unix.ENOENT) {
					continue
				} else if err != nil {
					return nil, err
				}
				e.kind = kindOf(&st)
			}
			entries = append(entries, e)
		}
	}
}

// walkFolder visits all that is below dir, with paths that start with prefix.
// It goes into the folders for which visit returns true.
func walkFolder(dir int, prefix string, visit func(path string, st *unix.Statx_t) (bool, error)) error {
	entries, err := readFolder(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		st, err := statAt(dir, e.name)
		if errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return err
		}
		path := join(prefix, e.name)
		enter, err := visit(path, &st)
		if err == nil && enter && kindOf(&st) == unix.S_IFDIR {
			var fd int
			if fd, _, err = openEntry(dir, e.name); err == nil {
				err = walkFolder(fd, path, visit)
				closeAll(fd)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func join(folder, name string) string {
	if folder == "" || name == "" {
		return folder + name
	}
	return folder + "/" + name
}
