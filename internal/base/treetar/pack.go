// Package treetar writes a folder as a tar archive, and makes a folder from such
// an archive. A sandbox may have chosen the content of either: packing follows no
// link, and unpacking writes nothing outside its folder. It runs on the host, and
// as process 1 of a microVM.
package treetar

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

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

const (
	xattrRecord = "SCHILY.xattr."
	// A file in pieces is first an empty entry with sizeRecord, and then one
	// entry of the same name with offsetRecord for each piece.
	sizeRecord   = "GLASSROOM.size"
	offsetRecord = "GLASSROOM.offset"
	minHoles     = 1 << 20
)

// Options say what an archive keeps. The zero value keeps folders, files, links,
// FIFOs and whiteouts, with their modes, owners and times.
type Options struct {
	// Xattr chooses the extended attributes that are kept.
	Xattr func(name string) bool
	// Pieces stores a file with large holes as its pieces, so that it cannot
	// swell to fill the disk. Only Unpack can read such a file.
	Pieces bool
	// Edit may change each header before it is used. If it returns false the
	// entry is left out, but not those below it. The top folder is named ".".
	Edit func(h *tar.Header) bool

	// The rest are for Pack alone.

	Force     bool // read what the caller owns, whatever its mode
	OneDevice bool // leave out the content of other file systems
	MaxDepth  int  // leave out what is deeper, unless this is zero
}

func (o Options) edit(h *tar.Header) bool { return o.Edit == nil || o.Edit(h) }

type packer struct {
	Options
	out    *tar.Writer
	device uint64              // of the top folder
	links  map[rawfs.ID]string // the first name of each file that has several
}

// Pack adds the folder dir to an archive, in the order of its names.
func (o Options) Pack(out *tar.Writer, dir string) error {
	p := packer{Options: o, out: out, links: map[rawfs.ID]string{}}
	return p.add(unix.AT_FDCWD, dir, ".", 0)
}

func (p *packer) add(parent int, base, name string, depth int) error {
	handle, err := unix.Openat(parent, base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(handle)
	st, err := rawfs.Stat(handle)
	if err != nil {
		return err
	}
	id := rawfs.IDOf(&st)
	if depth == 0 {
		p.device = id.Device
	}
	h := &tar.Header{
		Name: name, Mode: int64(st.Mode &^ unix.S_IFMT), Uid: int(st.Uid), Gid: int(st.Gid),
		ModTime: time.Unix(st.Mtime.Sec, int64(st.Mtime.Nsec)), Format: tar.FormatPAX, PAXRecords: map[string]string{},
	}
	switch rawfs.Kind(&st) {
	case unix.S_IFLNK:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = rawfs.ReadLink(handle, ""); err != nil {
			return err
		}
	case unix.S_IFIFO:
		h.Typeflag = tar.TypeFifo
	case unix.S_IFCHR: // a whiteout: no other device can be made in a sandbox
		h.Typeflag = tar.TypeChar
	case unix.S_IFDIR:
		h.Typeflag = tar.TypeDir
		if !p.OneDevice || id.Device == p.device {
			return p.open(handle, 0o500, h, func(dir *os.File) error { return p.addFolder(dir, h, depth) })
		}
	case unix.S_IFREG:
		if first, ok := p.links[id]; ok {
			h.Typeflag, h.Linkname = tar.TypeLink, first
			break
		}
		h.Typeflag = tar.TypeReg
		return p.open(handle, 0o400, h, func(f *os.File) error { return p.addFile(f, h, &st) })
	default: // a socket means nothing once its sandbox has gone
		return nil
	}
	return p.addHeader(h)
}

func (p *packer) addHeader(h *tar.Header) error {
	if !p.edit(h) {
		return nil
	}
	return p.out.WriteHeader(h)
}

// open opens a file or folder, which takes the mode bits in need, and puts its extended attributes in h.
func (p *packer) open(handle int, need uint32, h *tar.Header, use func(*os.File) error) (err error) {
	byHandle := rawfs.ProcPath(handle)
	if mode := uint32(h.Mode); p.Force && mode&need != need {
		if err := unix.Chmod(byHandle, mode|need); err != nil {
			return &os.PathError{Op: "chmod", Path: h.Name, Err: err}
		}
		defer func() { err = errors.Join(err, unix.Chmod(byHandle, mode)) }()
	}
	f, err := os.Open(byHandle)
	if err != nil {
		return &os.PathError{Op: "open", Path: h.Name, Err: errors.Unwrap(err)}
	}
	defer f.Close()
	if err := p.readXattrs(int(f.Fd()), h); err != nil {
		return &os.PathError{Op: "read attributes of", Path: h.Name, Err: err}
	}
	return use(f)
}

func (p *packer) readXattrs(fd int, h *tar.Header) error {
	if p.Xattr == nil {
		return nil
	}
	names, err := rawfs.Xattrs(fd)
	for _, name := range names {
		if !p.Xattr(name) || strings.Contains(name, "=") { // tar cannot name one with "="
			continue
		}
		var value [64 << 10]byte // the kernel's limit
		n, err := unix.Fgetxattr(fd, name, value[:])
		if err != nil {
			return err
		}
		h.PAXRecords[xattrRecord+name] = string(value[:n])
	}
	return err
}

func (p *packer) addFolder(dir *os.File, h *tar.Header, depth int) error {
	folder := h.Name // before it is edited
	if err := p.addHeader(h); err != nil || depth > 0 && depth == p.MaxDepth {
		return err
	}
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if err := p.add(int(dir.Fd()), name, path.Join(folder, name), depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) addFile(f *os.File, h *tar.Header, st *unix.Statx_t) error {
	if !p.edit(h) {
		return nil
	}
	if st.Nlink > 1 {
		p.links[rawfs.IDOf(st)] = h.Name
	}
	size := int64(st.Size)
	if !p.Pieces || size-int64(st.Blocks)*512 < minHoles {
		return p.addPiece(f, h, 0, size)
	}
	h.PAXRecords[sizeRecord] = fmt.Sprint(size)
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
	_, err := io.CopyN(p.out, io.NewSectionReader(f, start, size), size)
	return err
}
