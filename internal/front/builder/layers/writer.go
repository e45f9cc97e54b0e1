package layers

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
)

const (
	xattrPrefix    = "SCHILY.xattr."
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// Writer writes an OCI layer for an image. As a tree.Tree, it is that image with the layer so far.
type Writer struct {
	ctx     context.Context
	archive *tar.Writer
	below   tree.Tree
	made    map[string]*tree.File
	// emptied has the folders in which nothing of the image shows.
	emptied map[string]bool
	// firstNames has, for each file with several names, the one that has its content.
	firstNames map[rawfs.ID]string
	bytes      int64
	buffer     []byte
}

// NewWriter starts a layer that will lie over below.
func NewWriter(ctx context.Context, to io.Writer, below tree.Tree) *Writer {
	return &Writer{
		ctx: ctx, archive: tar.NewWriter(to), below: below, buffer: make([]byte, 256<<10),
		made: map[string]*tree.File{}, emptied: map[string]bool{}, firstNames: map[rawfs.ID]string{},
	}
}

// Close ends the layer.
func (w *Writer) Close() error { return w.archive.Close() }

// Lstat implements tree.Tree.
func (w *Writer) Lstat(name string) (*tree.File, error) {
	if file := w.made[name]; file != nil {
		return file, nil
	}
	for above := name; above != "/" && len(w.emptied) > 0; {
		if above = path.Dir(above); w.emptied[above] {
			return nil, fs.ErrNotExist
		}
	}
	return w.below.Lstat(name)
}

// List implements tree.Tree, for nobody: a layer is only looked up.
func (w *Writer) List(string) ([]string, error) { return nil, errors.ErrUnsupported }

// find returns nil for what does not exist.
func (w *Writer) find(name string) (*tree.File, error) {
	file, err := w.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return file, err
}

// MkdirAll makes the missing folders of a path like model, and returns the path free of links.
func (w *Writer) MkdirAll(dir string, model *tree.File) (string, error) {
	dir, err := tree.Resolve(w, dir)
	if err != nil {
		return "", err
	}
	return dir, w.mkdirAll(dir, model)
}

// mkdirAll names the folders that exist too, as they are. An overlay would otherwise show them as root's.
func (w *Writer) mkdirAll(dir string, model *tree.File) error {
	if made := w.made[dir]; dir == "/" || made != nil && made.IsDir() {
		return nil
	}
	if err := w.mkdirAll(path.Dir(dir), model); err != nil {
		return err
	}
	switch existing, err := w.find(dir); {
	case err != nil:
		return err
	case existing == nil:
		return w.put(dir, model)
	case existing.IsDir():
		return w.put(dir, existing)
	}
	return fmt.Errorf("%.200s is a file in the image, and a folder is needed there", dir)
}

// put writes a file whose folder has been written.
func (w *Writer) put(name string, file *tree.File) error {
	if strings.HasPrefix(path.Base(name), whiteoutPrefix) {
		return fmt.Errorf("an image cannot have %.200s, since a name that starts with %s stands for a deletion", name, whiteoutPrefix)
	}
	if w.bytes += file.Size; len(w.made) >= tree.MaxFiles || w.bytes > maxBytes {
		return errTooLarge
	}
	h := header(name, file)
	if first := w.made[w.firstNames[file.Inode]]; first != nil && first.Inode == file.Inode && w.firstNames[file.Inode] != name {
		h.Typeflag, h.Linkname, h.Size = tar.TypeLink, w.firstNames[file.Inode][1:], 0
	} else if file.Inode != (rawfs.ID{}) {
		w.firstNames[file.Inode] = name
	}
	w.made[name] = file
	if err := errors.Join(w.archive.WriteHeader(h), w.ctx.Err()); err != nil || h.Typeflag != tar.TypeReg {
		return err
	}
	return explain(copyContent(w.ctx, w.archive, file, w.buffer))
}

func header(name string, file *tree.File) *tar.Header {
	h := &tar.Header{
		Name: name[1:], Typeflag: file.Type, Mode: file.Mode, Uid: file.UID, Gid: file.GID, Size: file.Size, Linkname: file.Link,
		Devmajor: file.Major, Devminor: file.Minor, ModTime: file.ModTime.Truncate(time.Second), PAXRecords: map[string]string{},
	}
	if file.IsDir() {
		h.Name += "/"
	}
	for key, value := range file.Xattrs {
		h.PAXRecords[xattrPrefix+key] = value
	}
	return h
}

// Cover puts a file, or an empty folder, in the place of whatever the image has at a name free of links.
func (w *Writer) Cover(name string, file *tree.File) error {
	if err := errors.Join(w.mkdirAll(path.Dir(name), tree.Folder(0o755, 0, 0)), w.put(name, file)); err != nil || !file.IsDir() {
		return err
	}
	w.emptied[name] = true
	return w.archive.WriteHeader(&tar.Header{Name: path.Join(name[1:], opaqueMarker), Typeflag: tar.TypeReg})
}

// Mount covers a name with the one file or folder of a selection.
func (w *Writer) Mount(name string, selection *Selection) error {
	source := selection.sources[0]
	clear(w.firstNames) // a write to one mount must not show in another
	err := w.Cover(name, source.File)
	for i := 0; i < len(source.below) && err == nil; i++ {
		err = w.put(path.Join(name, source.below[i].name), source.below[i].File)
	}
	return err
}
