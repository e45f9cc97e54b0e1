package tree

import (
	"archive/tar"
	"context"
	"io"
	"maps"
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/wire/owners"
)

// Image is a stored image's files, with the owners and modes that a sandbox sees.
type Image struct {
	// root is nil for no files at all.
	root   *image.Root
	folder folder
	// table is nil for an image that was stored without its owners.
	table *owners.Table
}

// OpenImage unpacks an image of a state folder if need be. An empty digest gives no files.
func OpenImage(ctx context.Context, state, digest string) (*Image, error) {
	if digest == "" {
		return &Image{}, nil
	}
	root, err := image.Open(ctx, digest, image.Options{Caller: image.Caller{State: state, AsIs: true}})
	if err != nil {
		return nil, err
	}
	img := &Image{root: root}
	if root.Plan.Owners != "" {
		var data []byte
		if data, err = os.ReadFile(root.Plan.Owners); err == nil {
			img.table, err = owners.Open(data)
		}
	}
	if err == nil {
		img.folder, err = openFolder(root.Plan.Base)
	}
	if err != nil {
		root.Close()
		return nil, err
	}
	return img, nil
}

// Close lets the image be removed.
func (i *Image) Close() {
	if i.root != nil {
		i.folder.close()
		i.root.Close()
	}
}

// List implements Tree.
func (i *Image) List(dir string) ([]string, error) {
	if i.root == nil {
		return nil, nil
	}
	return i.folder.list(dir)
}

// Lstat implements Tree.
func (i *Image) Lstat(name string) (*File, error) {
	if i.root == nil {
		return Empty{}.Lstat(name)
	}
	file, _, err := i.folder.lstat(name)
	if err != nil {
		return nil, err
	}
	if file.Type == tar.TypeReg {
		file.Open = func() (io.ReadCloser, error) { return i.folder.read(name) }
	}
	if i.table == nil {
		return file, nil
	}
	noted, found := i.table.Find(name)
	if found {
		file.UID, file.GID, file.Mode = int(noted.UID), int(noted.GID), int64(noted.Mode)
	}
	if noted.Xattrs != "" {
		file.Xattrs = maps.Collect(noted.Xattrs.All())
	}
	if noted.Links < 2 {
		file.Inode = rawfs.ID{} // its other names are in other images
	}
	return file, nil
}
