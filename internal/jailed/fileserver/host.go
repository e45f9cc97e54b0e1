package fileserver

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
)

// Errors in this package stay bare errnos, as both protocols send anything else as EIO.

const (
	none      = rawfs.None
	pathFlags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	setID     = unix.S_ISUID | unix.S_ISGID
)

func onReadOnlyMount(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Flags&unix.ST_RDONLY != 0
}

// openEntry pins an entry without opening what it stands for, so a FIFO or a
// device never notices.
func openEntry(dir int, name string) (int, unix.Statx_t, error) {
	if dir == none {
		return none, unix.Statx_t{}, unix.ENOENT
	}
	return withStat(unix.Openat(dir, name, pathFlags, 0))
}

// openBeneath is openEntry for a path of several names, none of them a link.
func openBeneath(dir int, path string) (int, unix.Statx_t, error) {
	return withStat(rawfs.Open(dir, path, pathFlags, rawfs.Beneath))
}

// withStat adds the file's description to the result of an open.
func withStat(fd int, err error) (int, unix.Statx_t, error) {
	if err != nil {
		return none, unix.Statx_t{}, err
	}
	st, err := rawfs.Stat(fd)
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
	err = rawfs.ReadDir(fd, func(e rawfs.Entry) bool {
		entries = append(entries, entry{name: e.Name, inode: e.Inode, kind: e.Kind})
		return true
	})
	return entries, err
}

// walkFolder visits all that is below dir, with paths that start with prefix.
// It goes into the folders for which visit returns true.
func walkFolder(dir int, prefix string, visit func(path string, st *unix.Statx_t) (bool, error)) error {
	entries, err := readFolder(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		st, err := rawfs.StatAt(dir, e.name)
		if errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return err
		}
		path := subpath.Join(prefix, e.name)
		enter, err := visit(path, &st)
		if err == nil && enter && rawfs.Kind(&st) == unix.S_IFDIR {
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
