package unpack

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/owners"
)

func (t *Tree) openFolder(dir string) (int, error) {
	return rawfs.Open(t.root, dir, unix.O_PATH|unix.O_DIRECTORY, rawfs.InRoot)
}

// makeFolder opens dir, making what the archive did not list.
func (t *Tree) makeFolder(dir string) (int, error) {
	fd, err := t.openFolder(dir)
	if !errors.Is(err, unix.ENOENT) || dir == "/" {
		return fd, err
	}
	parent, err := t.makeFolder(path.Dir(dir))
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	if err := t.charge(0); err != nil {
		return -1, err
	}
	switch err := unix.Mkdirat(parent, path.Base(dir), 0o700); {
	case errors.Is(err, unix.EEXIST):
		return -1, fmt.Errorf("%.200q is a link to nothing", dir)
	case err != nil:
		return -1, err
	}
	if err := unix.Fchmodat(parent, path.Base(dir), 0o755, 0); err != nil {
		return -1, err
	}
	if err := t.note(parent, path.Base(dir), owners.Attributes{Mode: 0o755}); err != nil {
		return -1, err
	}
	return t.openFolder(dir)
}

func isFolder(parent int, base string) bool {
	var st unix.Stat_t
	return unix.Fstatat(parent, base, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR
}

func (t *Tree) addFolder(parent int, base string, h *tar.Header) error {
	if !isFolder(parent, base) {
		if err := rawfs.RemoveAll(parent, base); err != nil {
			return err
		}
		if err := unix.Mkdirat(parent, base, 0o700); err != nil {
			return err
		}
	}
	if err := unix.Fchmodat(parent, base, uint32(h.Mode&0o1777|0o700), 0); err != nil {
		return err
	}
	return t.noteHeader(parent, base, h)
}

func (t *Tree) noteHeader(parent int, base string, h *tar.Header) error {
	a, err := attributesOf(h)
	if err != nil {
		return err
	}
	return t.note(parent, base, a)
}

// addFile adds anything but a folder.
func (l *layer) addFile(parent int, name string, h *tar.Header, content io.Reader) error {
	base := path.Base(name)
	if h.Typeflag == tar.TypeLink {
		return l.addHardLink(parent, name, h.Linkname)
	}
	if err := rawfs.RemoveAll(parent, base); err != nil {
		return err
	}
	var err error
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		err = l.writeFile(parent, base, h, content)
	case tar.TypeSymlink:
		err = unix.Symlinkat(h.Linkname, parent, base)
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		// A FIFO would be a channel between the runs that share the image.
		l.skipped[l.key(name)] = true
		return nil
	default:
		return fmt.Errorf("unknown kind of entry %q", h.Typeflag)
	}
	if err == nil {
		err = l.noteHeader(parent, base, h)
	}
	if err != nil {
		return err
	}
	// Python and make trust these times.
	when := unix.Timespec{Sec: h.ModTime.Unix(), Nsec: int64(h.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(parent, base, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW)
}

func (l *layer) writeFile(parent int, base string, h *tar.Header, content io.Reader) error {
	fd, err := unix.Openat(parent, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), base)
	// The wrapper hides ReadFrom, which would make a buffer for each file.
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, content, l.buffer)
	mode := uint32(h.Mode&0o777 | 0o400)
	if mode&0o011 != 0 {
		mode |= 0o100
	}
	return errors.Join(err, unix.Fchmod(fd, mode), f.Close())
}

func (l *layer) addHardLink(parent int, name, target string) error {
	target, err := cleanName(target)
	if err != nil || target == name {
		return err
	}
	if err := rawfs.RemoveAll(parent, path.Base(name)); err != nil {
		return err
	}
	from, err := l.openFolder(path.Dir(target))
	if err == nil {
		defer unix.Close(from)
		err = unix.Linkat(from, path.Base(target), parent, path.Base(name), 0)
	}
	if err != nil && !l.skipped[l.key(target)] {
		return fmt.Errorf("link it to %.200q: %w", target, err)
	}
	return nil
}

func (l *layer) whiteout(dir, base string) error {
	if base == "" || base == "." || base == ".." {
		return errors.New("the whiteout names no file")
	}
	parent, err := l.openFolder(dir)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(parent)
	return l.removeLower(parent, base, path.Join(dir, base))
}

// removeLower removes what earlier layers left at or under name.
func (l *layer) removeLower(parent int, base, name string) error {
	switch {
	case !l.own[l.key(name)]:
		return rawfs.RemoveAll(parent, base)
	case isFolder(parent, base):
		return l.removeLowerIn(parent, base, name)
	}
	return nil
}

func (l *layer) removeLowerIn(parent int, base, name string) error {
	return rawfs.EachEntry(parent, base, func(dir int, entry string) error {
		if !l.own[l.key(path.Join(name, entry))] {
			return rawfs.RemoveAll(dir, entry)
		}
		// Looking is counted, or a run of markers could take for ever.
		if err := l.charge(0); err != nil {
			return err
		}
		return l.removeLower(dir, entry, path.Join(name, entry))
	})
}
