// Package serviceimages makes images of real services for tests, from this machine's Debian packages.
// They are laid out as the official ones are, with only the programs and libraries that they need. It runs on the host.
package serviceimages

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

// root is a layer being put together.
type root struct {
	t       testing.TB
	entries []imagetest.Entry
	has     map[string]bool
}

func newRoot(t testing.TB) *root { return &root{t: t, has: map[string]bool{}} }

func (r *root) add(entries ...imagetest.Entry) { r.entries = append(r.entries, entries...) }

// copy puts a file of this machine at name, for everyone to read.
func (r *root) copy(source, name string) {
	r.t.Helper()
	if r.has[name] {
		return
	}
	r.has[name] = true
	info, err := os.Stat(source)
	imagetest.Check(r.t, err)
	content, err := os.ReadFile(source)
	imagetest.Check(r.t, err)
	r.add(imagetest.File(name, string(content)).WithMode(int64(info.Mode().Perm() | 0o444)))
}

func (r *root) copyFolder(dir string, keep func(name string) bool) {
	r.t.Helper()
	imagetest.Check(r.t, filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && keep(name) {
			r.copy(name, name)
		}
		return err
	}))
}

// programs copies programs or modules to their own paths, with the libraries that they load.
func (r *root) programs(names ...string) {
	r.t.Helper()
	var dynamic []string
	for _, name := range names {
		r.copy(name, name)
		file, err := elf.Open(name)
		imagetest.Check(r.t, err)
		if needed, _ := file.ImportedLibraries(); len(needed) > 0 {
			dynamic = append(dynamic, name)
		}
		file.Close()
	}
	if len(dynamic) == 0 {
		return
	}
	listed, err := exec.Command("ldd", dynamic...).Output()
	imagetest.Check(r.t, err)
	for word := range strings.FieldsSeq(string(listed)) {
		if path.IsAbs(word) && !strings.HasSuffix(word, ":") {
			r.copy(word, word)
		}
	}
}

// base is busybox, with the folders that every image has.
func base(t testing.TB) []byte {
	r := newRoot(t)
	r.add(imagetest.Dir("tmp").WithMode(0o1777), imagetest.Dir("var/tmp").WithMode(0o1777), imagetest.Dir("root").WithMode(0o700),
		imagetest.Dir("run"), imagetest.Dir("home"), imagetest.Symlink("var/run", "/run"),
		imagetest.Dir("usr/bin"), imagetest.Dir("usr/sbin"), imagetest.Symlink("bin", "usr/bin"), imagetest.Symlink("sbin", "usr/sbin"),
		imagetest.File("etc/passwd", passwd), imagetest.File("etc/group", group))
	r.programs("/usr/bin/busybox")
	tools, err := exec.Command("/usr/bin/busybox", "--list").Output()
	imagetest.Check(t, err)
	for tool := range strings.FieldsSeq(string(tools)) {
		if tool != "busybox" {
			r.add(imagetest.Symlink("usr/bin/"+tool, "busybox"))
		}
	}
	return imagetest.Tar(t, r.entries...)
}

const (
	passwd = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
	group  = "root:x:0:\nnogroup:x:65534:\n"
)

var made sync.Map

// once makes a value once for all the tests of a process.
func once[T any](name string, build func() T) T {
	get, _ := made.LoadOrStore(name, sync.OnceValue(build))
	return get.(func() T)()
}

// Layers are two tar archives: of busybox, and of these programs of this machine, with their libraries.
func Layers(t testing.TB, programs ...string) [][]byte {
	t.Helper()
	r := newRoot(t)
	r.programs(programs...)
	return [][]byte{base(t), imagetest.Tar(t, r.entries...)}
}

const searchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// image lays r over busybox.
func image(t testing.TB, config v1.Config, r *root) v1.Image {
	return Image(t, config, base(t), imagetest.Tar(t, r.entries...))
}

// Image is imagetest.Image with layers that are not compressed, which would take longer than all the rest.
func Image(t testing.TB, config v1.Config, layers ...[]byte) v1.Image {
	t.Helper()
	img := mutate.ConfigMediaType(mutate.MediaType(imagetest.Image(t, config), types.OCIManifestSchema1), types.OCIConfigJSON)
	for _, data := range layers {
		var packed bytes.Buffer
		w, err := gzip.NewWriterLevel(&packed, gzip.NoCompression)
		imagetest.Check(t, err)
		_, err = w.Write(data)
		imagetest.Check(t, errors.Join(err, w.Close()))
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
		layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
		imagetest.Check(t, err)
		img, err = mutate.AppendLayers(img, layer)
		imagetest.Check(t, err)
	}
	return img
}
