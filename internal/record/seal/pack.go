package seal

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxDepth is where an archive stops. A layer's entries are never applied
	// from anywhere near as deep.
	maxDepth = 300

	archiveVersion = "1"
	versionRecord  = "GLASSROOM.version"
	xattrRecord    = "SCHILY.xattr."
	// A file with large holes is stored as its pieces, so that it cannot swell
	// to fill the disk: first an empty entry with sizeRecord, then one entry of
	// the same name with offsetRecord for each piece.
	sizeRecord   = "GLASSROOM.size"
	offsetRecord = "GLASSROOM.offset"
	minHoles     = 1 << 20
)

type packer struct {
	out   *tar.Writer
	links map[uint64]string // the first name of each file that has several
}

// pack writes a tree that a workload made as a tar archive. It follows no link.
func pack(w io.Writer, dir string) error {
	p := packer{out: tar.NewWriter(w), links: map[uint64]string{}}
	err := p.out.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{versionRecord: archiveVersion}})
	if err == nil {
		err = p.add(unix.AT_FDCWD, dir, ".", 0)
	}
	if err != nil {
		return err
	}
	return p.out.Close()
}

func (p *packer) add(parent int, name, inArchive string, depth int) error {
	handle, err := unix.Openat(parent, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: inArchive, Err: err}
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if err := unix.Fstat(handle, &stat); err != nil {
		return err
	}
	h := &tar.Header{
		Name: inArchive, Mode: int64(stat.Mode &^ unix.S_IFMT), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: time.Unix(stat.Mtim.Unix()), Format: tar.FormatPAX, PAXRecords: map[string]string{},
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(handle, "", target)
		if err != nil {
			return err
		}
		h.Typeflag, h.Linkname = tar.TypeSymlink, string(target[:n])
	case unix.S_IFIFO:
		h.Typeflag = tar.TypeFifo
	case unix.S_IFCHR: // a whiteout: no other device can be made in a sandbox
		h.Typeflag = tar.TypeChar
	case unix.S_IFDIR:
		h.Typeflag = tar.TypeDir
		return withAccess(handle, &stat, 0o500, h, func(dir *os.File) error { return p.addFolder(dir, h, depth) })
	case unix.S_IFREG:
		if first, ok := p.links[stat.Ino]; ok {
			h.Typeflag, h.Linkname = tar.TypeLink, first
			break
		}
		if stat.Nlink > 1 {
			p.links[stat.Ino] = inArchive
		}
		h.Typeflag = tar.TypeReg
		return withAccess(handle, &stat, 0o400, h, func(f *os.File) error { return p.addFile(f, h, &stat) })
	default: // a socket means nothing once its sandbox has gone
		return nil
	}
	return p.out.WriteHeader(h)
}

// withAccess opens a file or folder whatever its mode, and puts its extended
// attributes in h.
func withAccess(handle int, stat *unix.Stat_t, need uint32, h *tar.Header, use func(*os.File) error) (err error) {
	byHandle := fmt.Sprintf("/proc/self/fd/%d", handle)
	if stat.Mode&need != need {
		if err := unix.Chmod(byHandle, stat.Mode|need); err != nil {
			return &os.PathError{Op: "chmod", Path: h.Name, Err: err}
		}
		defer func() { err = errors.Join(err, unix.Chmod(byHandle, stat.Mode)) }()
	}
	f, err := os.Open(byHandle)
	if err != nil {
		return fmt.Errorf("%s: %w", h.Name, err)
	}
	defer f.Close()
	if err := readXattrs(int(f.Fd()), h); err != nil {
		return &os.PathError{Op: "read attributes of", Path: h.Name, Err: err}
	}
	return use(f)
}

func readXattrs(fd int, h *tar.Header) error {
	n, err := unix.Flistxattr(fd, nil)
	if n == 0 || errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	buf := make([]byte, 64<<10) // the kernel's limit, for the list and for a value
	if n, err = unix.Flistxattr(fd, buf); err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(buf[:n]), "\x00") {
		// The layer's own attributes are all of this sort, and tar cannot name one with "=".
		if !strings.HasPrefix(name, "user.") || strings.Contains(name, "=") {
			continue
		}
		if n, err = unix.Fgetxattr(fd, name, buf); err != nil {
			return err
		}
		h.PAXRecords[xattrRecord+name] = string(buf[:n])
	}
	return nil
}

func (p *packer) addFolder(dir *os.File, h *tar.Header, depth int) error {
	if err := p.out.WriteHeader(h); err != nil || depth == maxDepth {
		return err
	}
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if err := p.add(int(dir.Fd()), name, path.Join(h.Name, name), depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) addFile(f *os.File, h *tar.Header, stat *unix.Stat_t) error {
	if stat.Size-stat.Blocks*512 < minHoles {
		return p.addPiece(f, h, 0, stat.Size)
	}
	h.PAXRecords[sizeRecord] = fmt.Sprint(stat.Size)
	if err := p.out.WriteHeader(h); err != nil {
		return err
	}
	for end := int64(0); ; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err == nil {
			end, err = f.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			h.PAXRecords = map[string]string{offsetRecord: fmt.Sprint(start)}
			err = p.addPiece(f, h, start, end-start)
		}
		if err != nil {
			return err
		}
	}
}

func (p *packer) addPiece(f *os.File, h *tar.Header, start, size int64) error {
	h.Size = size
	if err := p.out.WriteHeader(h); err != nil {
		return err
	}
	_, err := io.Copy(p.out, io.NewSectionReader(f, start, size))
	return err
}
