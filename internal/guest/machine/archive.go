package machine

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
)

// An overlay's upper folder has this on a folder that hides the one below it, and
// a character device 0:0 for what was deleted. Archives have the same.
const (
	opaqueMark   = "trusted.overlay.opaque"
	opaqueRecord = "SCHILY.xattr." + opaqueMark
)

// pack writes an upper folder as an archive.
func pack(to io.Writer, upper string) error {
	buffered := bufio.NewWriterSize(to, 128<<10)
	archive := tar.NewWriter(buffered)
	linked := map[uint64]string{}
	err := filepath.Walk(upper, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == upper || info.Mode()&fs.ModeSocket != 0 {
			return err
		}
		return addEntry(archive, path, path[len(upper):], info, linked)
	})
	return errors.Join(err, archive.Close(), buffered.Flush())
}

func addEntry(archive *tar.Writer, path, name string, info fs.FileInfo, linked map[uint64]string) error {
	target, _ := os.Readlink(path) // empty for all but a link
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	header.Name, header.Uname, header.Gname = "."+name, "", ""
	header.Uid, header.Gid = max(header.Uid-jail.NestedBase, 0), max(header.Gid-jail.NestedBase, 0)
	if info.IsDir() {
		header.Name += "/"
		if size, _ := unix.Lgetxattr(path, opaqueMark, nil); size > 0 {
			header.PAXRecords = map[string]string{opaqueRecord: "y"}
		}
	} else if first, ok := linked[stat.Ino]; ok {
		header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
	} else if info.Mode().IsRegular() && stat.Nlink > 1 {
		linked[stat.Ino] = header.Name
	}
	if err := archive.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyN(archive, f, header.Size)
	return err
}

// unpack fills an empty upper folder. A sandbox chose the archive, and this
// process is the machine's root, so nothing may lead out of the folder.
func unpack(from io.Reader, upper string) error {
	root, err := os.OpenRoot(upper)
	if err != nil {
		return err
	}
	defer root.Close()
	for archive := tar.NewReader(from); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if name := path.Clean("./" + header.Name); name != "." {
			if err := takeEntry(root, name, header, archive); err != nil {
				return fmt.Errorf("restoring %s: %w", name, err)
			}
		}
	}
}

func takeEntry(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	if uint(header.Uid) >= jail.NestedIDs || uint(header.Gid) >= jail.NestedIDs {
		header.Uid, header.Gid = 0, 0
	}
	folder, err := root.OpenFile(path.Dir(name), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	at, base := int(folder.Fd()), path.Base(name)
	switch header.Typeflag {
	case tar.TypeLink:
		return root.Link(path.Clean("./"+header.Linkname), name)
	case tar.TypeSymlink:
		err = unix.Symlinkat(header.Linkname, at, base)
	case tar.TypeChar: // whatever its numbers say
		err = unix.Mknodat(at, base, unix.S_IFCHR, 0)
	case tar.TypeFifo:
		err = unix.Mknodat(at, base, unix.S_IFIFO, 0)
	case tar.TypeDir:
		err = takeFolder(root, name, header.PAXRecords[opaqueRecord] == "y")
	case tar.TypeReg:
		err = takeFile(root, name, content)
	default:
		return nil
	}
	if err == nil {
		err = unix.Fchownat(at, base, jail.NestedBase+header.Uid, jail.NestedBase+header.Gid, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err == nil && header.Typeflag != tar.TypeSymlink {
		err = unix.Fchmodat(at, base, uint32(header.Mode)&0o7777, 0)
	}
	if err != nil {
		return err
	}
	modified := unix.NsecToTimespec(header.ModTime.UnixNano())
	return unix.UtimesNanoAt(at, base, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}

func takeFolder(root *os.Root, name string, opaque bool) error {
	if err := root.Mkdir(name, 0o700); err != nil || !opaque {
		return err
	}
	folder, err := root.Open(name)
	if err != nil {
		return err
	}
	defer folder.Close()
	return unix.Fsetxattr(int(folder.Fd()), opaqueMark, []byte("y"), 0)
}

func takeFile(root *os.Root, name string, content io.Reader) error {
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}
