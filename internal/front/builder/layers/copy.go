package layers

import (
	"archive/tar"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
)

// copier is one COPY or ADD.
type copier struct {
	*Writer
	files dockerfile.Files
	// owner is nil unless --chown gives one.
	owner *Account
	chmod dockerfile.Chmod
	// newFolder is the model of the folders that the destination lacks.
	newFolder *tree.File
}

// Copy writes a selection where files says.
func (w *Writer) Copy(selection *Selection, files dockerfile.Files) (err error) {
	c := &copier{Writer: w, files: files, newFolder: tree.Folder(0o755, 0, 0)}
	if c.chmod, err = dockerfile.ParseChmod(files.Chmod); err != nil {
		return err
	}
	if files.Chown != "" {
		owner, err := FindOwner(w.below, files.Chown)
		if err != nil {
			return fmt.Errorf("--chown: %w", err)
		}
		c.owner, c.newFolder.UID, c.newFolder.GID = &owner, owner.UID, owner.GID
	}
	if mode, err := strconv.ParseInt(files.Chmod, 8, 64); err == nil {
		c.newFolder.Mode = mode&0o777 | mode&0o444>>2 // whoever may read the files must reach them
	}
	if files.Link {
		w.below = tree.Empty{}
	}
	for _, source := range selection.sources {
		if err := c.copy(source); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) copy(s source) error {
	if s.IsDir() {
		return c.copyFolder(s)
	}
	if c.files.Unpack && !s.inline && s.Type == tar.TypeReg {
		if isArchive, err := c.unpack(s); isArchive || err != nil {
			return err
		}
	}
	dest, err := tree.Resolve(c, c.files.Dest)
	if err != nil {
		return err
	}
	existing, err := c.find(dest)
	if err != nil {
		return err
	}
	if strings.HasSuffix(c.files.Dest, "/") || existing != nil && existing.IsDir() {
		dest = path.Join(dest, s.name)
	}
	if err := c.mkdirAll(path.Dir(dest), c.newFolder); err != nil {
		return err
	}
	_, err = c.place(dest, s.File)
	return err
}

// copyFolder copies a folder's content. A destination that exists keeps its owner and mode.
func (c *copier) copyFolder(s source) error {
	dest, err := c.MkdirAll(c.files.Dest, c.newFolder)
	places := map[string]string{".": dest}
	for i := 0; i < len(s.below) && err == nil; i++ {
		e := s.below[i]
		var at string
		if at, err = c.place(path.Join(places[path.Dir(e.name)], path.Base(e.name)), e.File); e.IsDir() {
			places[e.name] = at
		}
	}
	return err
}

// place writes one file, and returns where it went: a folder goes into the folder that a link of its name leads to.
func (c *copier) place(name string, file *tree.File) (string, error) {
	existing, err := c.find(name)
	switch {
	case err != nil:
		return "", err
	case existing == nil || existing.IsDir() == file.IsDir():
	case existing.IsDir():
		return "", fmt.Errorf("%.200s is a folder in the image, and a file cannot replace it", name)
	default:
		return c.MkdirAll(name, c.newFolder)
	}
	copied := *file
	if file.Type != tar.TypeSymlink {
		copied.Mode = c.chmod(file.Mode, file.IsDir())
	}
	if c.owner != nil {
		copied.UID, copied.GID = c.owner.UID, c.owner.GID
	}
	return name, c.put(name, &copied)
}
