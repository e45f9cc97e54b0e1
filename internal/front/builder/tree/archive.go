package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
)

// Archive is the files of a tar archive, all of them root's. It takes plain files, folders and links.
type Archive struct {
	files    map[string]*File
	children map[string][]string
}

// ReadArchive lists an archive that is not compressed. Its files can be read for as long as data can.
func ReadArchive(data *io.SectionReader) (*Archive, error) {
	a := &Archive{files: map[string]*File{"/": Folder(0o755, 0, 0)}, children: map[string][]string{}}
	for entries, count := tar.NewReader(data), 0; ; count++ {
		h, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return a, nil
		case err != nil:
			return nil, fmt.Errorf("it is no whole tar archive: %w", err)
		case max(count, len(a.files)) > MaxFiles:
			return nil, fmt.Errorf("it has over %d files", MaxFiles)
		case h.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		file, err := a.fileOf(h, data)
		if err == nil {
			err = a.add(path.Join("/", h.Name), file)
		}
		if err != nil {
			return nil, fmt.Errorf("%.200q %w", h.Name, err)
		}
	}
}

// fileOf is for the entry whose content comes next in data.
func (a *Archive) fileOf(h *tar.Header, data *io.SectionReader) (*File, error) {
	file := &File{ModTime: h.ModTime, Attributes: Attributes{Type: h.Typeflag, Mode: h.Mode & 0o7777}}
	switch h.Typeflag {
	case tar.TypeDir:
	case tar.TypeSymlink:
		file.Link = h.Linkname
	case tar.TypeLink:
		if file = a.files[path.Join("/", h.Linkname)]; file == nil || file.IsDir() {
			return nil, errors.New("is a hard link to no file before it")
		}
	case tar.TypeReg:
		if h.PAXRecords["GNU.sparse.major"]+h.PAXRecords["GNU.sparse.size"] != "" {
			return nil, errors.New("is stored as a sparse file")
		}
		start, _ := data.Seek(0, io.SeekCurrent) // it fails only for a bad argument
		file.Size = h.Size
		file.Open = func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(data, start, h.Size)), nil }
	default:
		return nil, errors.New("is no plain file, folder or link")
	}
	return file, nil
}

// add also makes up the folders that the archive leaves out.
func (a *Archive) add(name string, file *File) error {
	if old := a.files[name]; old != nil {
		if old.IsDir() != file.IsDir() {
			return errors.New("needs one name for both a file and a folder")
		}
		a.files[name] = file
		return nil
	}
	if len(name) > 4095 {
		return errors.New("is too long a path")
	}
	dir := path.Dir(name)
	if above := a.files[dir]; above == nil || !above.IsDir() {
		if err := a.add(dir, Folder(0o755, 0, 0)); err != nil {
			return err
		}
	}
	a.files[name], a.children[dir] = file, append(a.children[dir], path.Base(name))
	return nil
}

// Lstat implements Tree.
func (a *Archive) Lstat(name string) (*File, error) {
	if file := a.files[name]; file != nil {
		return file, nil
	}
	return nil, &fs.PathError{Op: "find", Path: name, Err: fs.ErrNotExist}
}

// List implements Tree.
func (a *Archive) List(dir string) ([]string, error) {
	return slices.Sorted(slices.Values(a.children[dir])), nil
}
