// Package tree reads the files that a build copies from: its context, or an image. It
// runs on the host. A symbolic link is followed as if the tree were the root, so none leads out.
package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// Tree is a set of files. Its names are absolute and clean, with no link above their last part.
type Tree interface {
	// Lstat fails with fs.ErrNotExist for what the tree does not show.
	Lstat(name string) (*File, error)
	// List returns the sorted names in a folder. Lstat may still refuse some.
	List(dir string) ([]string, error)
}

// Attributes are what an image keeps of a file besides its content and time.
type Attributes struct {
	// Type and Mode are as in a tar header.
	Type         byte
	Mode         int64
	UID, GID     int
	Size         int64
	Link         string
	Major, Minor int64
	Xattrs       map[string]string
}

// File is a file of any type.
type File struct {
	Attributes
	ModTime time.Time
	// Inode is the same for the hard links of one file. It may be zero for a file with one name.
	Inode rawfs.ID
	// Version changes whenever the content does. It is empty if that cannot be told.
	Version string
	// Open reads a regular file.
	Open func() (io.ReadCloser, error)
}

// IsDir reports whether it is a folder.
func (f *File) IsDir() bool { return f.Type == tar.TypeDir }

// Folder returns a new folder.
func Folder(mode int64, uid, gid int) *File {
	return &File{Attributes: Attributes{Type: tar.TypeDir, Mode: mode, UID: uid, GID: gid}, ModTime: time.Now()}
}

// Text returns a new regular file of root's.
func Text(mode int64, text string) *File {
	return &File{
		Attributes: Attributes{Type: tar.TypeReg, Mode: mode, Size: int64(len(text))}, ModTime: time.Now(),
		Open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil },
	}
}

// Empty is a tree with nothing in it.
type Empty struct{}

// Lstat implements Tree.
func (Empty) Lstat(name string) (*File, error) {
	if name == "/" {
		return Folder(0o755, 0, 0), nil
	}
	return nil, &fs.PathError{Op: "find", Path: name, Err: fs.ErrNotExist}
}

// List implements Tree.
func (Empty) List(string) ([]string, error) { return nil, nil }

// Resolve returns a name free of links. It need not exist.
func Resolve(t Tree, name string) (string, error) { return ResolveIn(t, "/", name) }

// ResolveIn is Resolve with a folder of the tree as the root. The result is a name of the whole tree.
func ResolveIn(t Tree, root, name string) (string, error) {
	resolved, err := subpath.Follow(path.Join("/", name), func(step string) (string, error) {
		file, err := t.Lstat(path.Join(root, step))
		if errors.Is(err, fs.ErrNotExist) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		return file.Link, nil
	})
	if err != nil {
		return "", fmt.Errorf("follow %.200s: %w", name, err)
	}
	return path.Join(root, resolved), nil
}

// Stat follows links, and returns the file with its real name.
func Stat(t Tree, name string) (*File, string, error) {
	resolved, err := Resolve(t, name)
	if err != nil {
		return nil, "", err
	}
	file, err := t.Lstat(resolved)
	return file, resolved, err
}

// MaxRead bounds ReadFile.
const MaxRead = 16 << 20

// ReadFile returns a regular file's content, or nil if there is none.
func ReadFile(t Tree, name string) ([]byte, error) {
	file, _, err := Stat(t, name)
	switch {
	case errors.Is(err, fs.ErrNotExist) || err == nil && file.Type != tar.TypeReg:
		return nil, nil
	case err != nil:
		return nil, err
	case file.Size > MaxRead:
		return nil, fmt.Errorf("%s is over %d MiB", name, MaxRead>>20)
	}
	content, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(io.LimitReader(content, MaxRead))
}
