package treetar

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Unpack fills the empty folder dir with the rest of an archive. A character
// device becomes a whiteout, whatever its numbers say.
func (o Options) Unpack(in *tar.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var unfinished []*tar.Header
	for {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if !o.edit(h) {
			continue
		}
		maps.DeleteFunc(h.PAXRecords, func(key, _ string) bool { return !o.keepsRecord(key) })
		if err := create(root, h, in); err != nil {
			return err
		}
		switch {
		case h.Typeflag == tar.TypeLink, h.PAXRecords[offsetRecord] != "":
		case h.Typeflag == tar.TypeDir, h.PAXRecords[sizeRecord] != "":
			unfinished = append(unfinished, h)
		default:
			if err := inParent(root, h, restore); err != nil {
				return err
			}
		}
	}
	// Their modes come last, and from the bottom up, since they may shut us out.
	for _, h := range slices.Backward(unfinished) {
		if err := inParent(root, h, restore); err != nil {
			return err
		}
	}
	return nil
}

func (o Options) keepsRecord(key string) bool {
	if name, ok := strings.CutPrefix(key, xattrRecord); ok {
		return o.Xattr != nil && o.Xattr(name)
	}
	return o.Pieces && (key == sizeRecord || key == offsetRecord)
}

func create(root *os.Root, h *tar.Header, content io.Reader) error {
	switch h.Typeflag {
	case tar.TypeDir:
		if h.Name != "." {
			if err := root.Mkdir(h.Name, 0o700); err != nil {
				return err
			}
		}
		return fill(root, h, os.O_RDONLY|unix.O_DIRECTORY, nil)
	case tar.TypeReg:
		if h.PAXRecords[offsetRecord] != "" {
			return fill(root, h, os.O_WRONLY|unix.O_NONBLOCK, content)
		}
		return fill(root, h, os.O_WRONLY|os.O_CREATE|os.O_EXCL, content)
	case tar.TypeSymlink:
		return root.Symlink(h.Linkname, h.Name)
	case tar.TypeLink:
		return root.Link(h.Linkname, h.Name)
	case tar.TypeFifo, tar.TypeChar:
		return inParent(root, h, makeNode)
	}
	return fmt.Errorf("%q is of an unknown type", h.Name)
}

func fill(root *os.Root, h *tar.Header, flag int, content io.Reader) error {
	f, err := root.OpenFile(h.Name, flag, 0o600)
	if err != nil {
		return err
	}
	var offset int64
	for key, value := range h.PAXRecords {
		number, _ := strconv.ParseInt(value, 10, 64)
		if name, ok := strings.CutPrefix(key, xattrRecord); ok {
			err = errors.Join(err, unix.Fsetxattr(int(f.Fd()), name, []byte(value), 0))
		} else if key == sizeRecord {
			err = errors.Join(err, f.Truncate(number))
		} else if key == offsetRecord {
			offset = number
		}
	}
	if err == nil && content != nil {
		_, err = io.Copy(io.NewOffsetWriter(f, offset), content)
	}
	return errors.Join(err, f.Close())
}

// inParent does what os.Root cannot, to an entry named from its own folder.
func inParent(root *os.Root, h *tar.Header, do func(parent int, name string, h *tar.Header) error) error {
	name := path.Base(h.Name)
	if name == ".." || name == "/" {
		return fmt.Errorf("%q leaves the archive", h.Name)
	}
	parent, err := root.OpenFile(path.Dir(h.Name), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := do(int(parent.Fd()), name, h); err != nil {
		return &os.PathError{Op: "restore", Path: h.Name, Err: err}
	}
	return nil
}

func makeNode(parent int, name string, h *tar.Header) error {
	if h.Typeflag == tar.TypeFifo {
		return unix.Mknodat(parent, name, unix.S_IFIFO, 0)
	}
	return unix.Mknodat(parent, name, unix.S_IFCHR, 0)
}

func restore(parent int, name string, h *tar.Header) error {
	// Only root's layers have other owners, and only root can give them back.
	if os.Geteuid() == 0 {
		if err := unix.Fchownat(parent, name, h.Uid, h.Gid, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
	}
	modified := unix.Timespec{Sec: h.ModTime.Unix(), Nsec: int64(h.ModTime.Nanosecond())}
	err := unix.UtimesNanoAt(parent, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil || h.Typeflag == tar.TypeSymlink {
		return err
	}
	// No entry replaces another, so this name is still not a link.
	return unix.Fchmodat(parent, name, uint32(h.Mode)&0o7777, 0)
}
