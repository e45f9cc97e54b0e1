package source

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"
)

// WriteFolder writes a root folder as a tar archive, the same bytes for the same
// content. It leaves out what is mounted in it, and devices, FIFOs and sockets.
func WriteFolder(w io.Writer, dir *os.Root) error {
	top, err := dir.Stat(".")
	if err != nil {
		return err
	}
	f := folderWriter{dir: dir, out: tar.NewWriter(w), device: top.Sys().(*syscall.Stat_t).Dev, first: map[inode]string{}}
	if err := f.addEntriesOf("."); err != nil {
		return err
	}
	return f.out.Close()
}

type inode struct{ device, number uint64 }

type folderWriter struct {
	dir    *os.Root
	out    *tar.Writer
	device uint64
	first  map[inode]string // of the names of a file that has several
}

func (f *folderWriter) addEntriesOf(name string) error {
	folder, err := f.dir.Open(name)
	if err != nil {
		return err
	}
	entries, err := folder.Readdirnames(0)
	folder.Close()
	slices.Sort(entries)
	for _, entry := range entries {
		if err == nil {
			err = f.add(path.Join(name, entry))
		}
	}
	return err
}

func (f *folderWriter) add(name string) error {
	info, err := f.dir.Lstat(name)
	if err != nil {
		return err
	}
	st := info.Sys().(*syscall.Stat_t)
	id := inode{st.Dev, st.Ino}
	h := &tar.Header{Name: name, Mode: int64(st.Mode & 0o7777), ModTime: info.ModTime().Truncate(time.Second)}
	switch {
	case info.IsDir():
		h.Typeflag = tar.TypeDir
		if err := f.out.WriteHeader(h); err != nil || st.Dev != f.device {
			return err
		}
		return f.addEntriesOf(name)
	case info.Mode().Type() == fs.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = f.dir.Readlink(name); err != nil {
			return err
		}
		return f.out.WriteHeader(h)
	case !info.Mode().IsRegular():
		return nil
	case f.first[id] != "":
		h.Typeflag, h.Linkname = tar.TypeLink, f.first[id]
		return f.out.WriteHeader(h)
	case st.Nlink > 1:
		f.first[id] = name
	}
	content, err := openRegular(f.dir, name)
	if err != nil {
		return fmt.Errorf("%w; if only root can read it, use `sudo tar -C FOLDER -c . | glassroom image import - NAME`", err)
	}
	defer content.Close()
	h.Typeflag, h.Size = tar.TypeReg, info.Size()
	if err := f.out.WriteHeader(h); err != nil {
		return err
	}
	_, err = io.Copy(f.out, content)
	return err
}
