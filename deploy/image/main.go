// Command image puts programs on top of a base image, with no container engine.
// It runs on the build machine, for `make image`.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/glassroom-sandbox/glassroom/internal/image/source"
)

const programFolder = "usr/local/bin/"

type options struct {
	base, name, out, arch, entrypoint string
	push                              bool
	programs                          []string
}

func main() {
	var r options
	flag.StringVar(&r.base, "base", "", "a registry reference, or a folder that holds a root")
	flag.StringVar(&r.name, "name", "", "the image's name, such as registry.example.com/glassroom:1")
	flag.StringVar(&r.out, "o", "image.tar", "the OCI archive to write")
	flag.StringVar(&r.arch, "arch", runtime.GOARCH, "the programs' architecture")
	flag.StringVar(&r.entrypoint, "entrypoint", "", "the command, as words")
	flag.BoolVar(&r.push, "push", false, "also push it, with the credentials of `docker login`")
	flag.Parse()
	r.programs = flag.Args()
	if err := r.make(); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func (r options) make() error {
	tag, err := name.NewTag(r.name)
	if err != nil {
		return fmt.Errorf("-name: %w", err)
	}
	image, err := r.openBase()
	if err != nil {
		return fmt.Errorf("the base %q: %w", r.base, err)
	}
	// A layer for each program, so that images with the same program share it.
	for _, program := range r.programs {
		if image, err = r.add(image, func(w io.Writer) error { return writeProgram(w, program) }); err != nil {
			return err
		}
	}
	config, err := image.ConfigFile()
	if err != nil {
		return err
	}
	config.OS, config.Architecture = "linux", r.arch
	config.Config.User, config.Config.Entrypoint, config.Config.Cmd = "1000:1000", strings.Fields(r.entrypoint), nil
	if image, err = mutate.ConfigFile(image, config); err != nil {
		return err
	}
	if err := writeArchive(r.out, tag, image); err != nil || !r.push {
		return err
	}
	return remote.Write(tag, image, remote.WithAuthFromKeychain(authn.DefaultKeychain))
}

func (r options) openBase() (v1.Image, error) {
	if info, err := os.Stat(r.base); err == nil && info.IsDir() {
		nothing := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
		return r.add(nothing, func(w io.Writer) error { return source.WriteFolder(w, r.base) })
	}
	ref, err := name.ParseReference(r.base)
	if err != nil {
		return nil, errors.New("it is neither a folder nor a registry reference")
	}
	platform := v1.Platform{OS: "linux", Architecture: r.arch}
	return remote.Image(ref, remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithPlatform(platform))
}

// add appends the tar archive that write makes, in the format of the image's
// other layers. It is compressed only if it is to cross a network.
func (r options) add(image v1.Image, write func(io.Writer) error) (v1.Image, error) {
	var data bytes.Buffer
	format, err := image.MediaType()
	if err = errors.Join(err, write(&data)); err != nil {
		return nil, err
	}
	plain, compressed := types.OCIUncompressedLayer, types.OCILayer
	if format == types.DockerManifestSchema2 {
		plain, compressed = types.DockerUncompressedLayer, types.DockerLayer
	}
	layer := static.NewLayer(data.Bytes(), plain)
	if r.push {
		if layer, err = tarball.LayerFromOpener(layer.Uncompressed, tarball.WithMediaType(compressed)); err != nil {
			return nil, err
		}
	}
	return mutate.AppendLayers(image, layer)
}

func writeProgram(w io.Writer, program string) error {
	data, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	if err := archive.WriteHeader(&tar.Header{Name: programFolder + filepath.Base(program), Mode: 0o755,
		Size: int64(len(data))}); err != nil {
		return err
	}
	_, err = archive.Write(data)
	return errors.Join(err, archive.Close())
}

// writeArchive writes an OCI layout as one tar file.
func writeArchive(path string, tag name.Tag, image v1.Image) error {
	dir, err := os.MkdirTemp(filepath.Dir(path), ".layout")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	folder, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	names := map[string]string{"io.containerd.image.name": tag.String(), "org.opencontainers.image.ref.name": tag.TagStr()}
	if err := folder.AppendImage(image, layout.WithAnnotations(names)); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close())
}
