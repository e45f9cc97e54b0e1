// Package imagetest makes archives, images and registries for tests. It runs on
// the host.
package imagetest

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Entry is a member of a tar archive.
type Entry struct {
	tar.Header
	Content string
}

// File is a regular file.
func File(name, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(content))}, content}
}

// Dir is a folder.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

// Symlink is a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

// HardLink is a second name for a file.
func HardLink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// Device is a character device; 0:0 is an overlay's whiteout.
func Device(name string, major, minor int64) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: name, Devmajor: major, Devminor: minor}}
}

// WithMode returns the entry with other permissions.
func (e Entry) WithMode(mode int64) Entry {
	e.Mode = mode
	return e
}

// WithOwner returns the entry with another owner.
func (e Entry) WithOwner(uid, gid int) Entry {
	e.Uid, e.Gid = uid, gid
	return e
}

// WithXattr returns the entry with one extended attribute.
func (e Entry) WithXattr(name, value string) Entry {
	e.PAXRecords = map[string]string{"SCHILY.xattr." + name: value}
	return e
}

// Tar returns an archive of the entries.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		Check(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.Content)
		Check(t, err)
	}
	Check(t, w.Close())
	return out.Bytes()
}

// Image returns an image for this machine, of layers that are tar archives.
func Image(t testing.TB, config v1.Config, layers ...[]byte) v1.Image {
	t.Helper()
	file := &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}}
	img, err := mutate.ConfigFile(empty.Image, file)
	Check(t, err)
	for _, data := range layers {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
		Check(t, err)
		img, err = mutate.AppendLayers(img, layer)
		Check(t, err)
	}
	return img
}

// Push uploads an image, and returns its digest.
func Push(t testing.TB, reference string, img v1.Image, options ...remote.Option) string {
	t.Helper()
	ref, err := name.ParseReference(reference)
	Check(t, err)
	Check(t, remote.Write(ref, img, options...))
	digest, err := img.Digest()
	Check(t, err)
	return digest.String()
}

// Listing describes a tree, with a line for each path: "a/" for a folder,
// "a -> b" for a link and "a=text" for a file.
func Listing(t testing.TB, dir string) []string {
	t.Helper()
	var lines []string
	Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		line := path[len(dir)+1:]
		switch entry.Type() {
		case fs.ModeDir:
			line += "/"
		case fs.ModeSymlink:
			var target string
			target, err = os.Readlink(path)
			line += " -> " + target
		case 0:
			var data []byte
			data, err = os.ReadFile(path)
			line += "=" + string(data)
		default:
			line += " is special"
		}
		lines = append(lines, line)
		return err
	}))
	return lines
}
