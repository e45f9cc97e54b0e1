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
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/glassroom-sandbox/glassroom/internal/image/source"
)

const programFolder = "usr/local/bin/"

type recipe struct {
	base, name, out, arch, entrypoint string
	push                              bool
	programs                          []string
}

func main() {
	var r recipe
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

func (r recipe) make() error {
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

func (r recipe) openBase() (v1.Image, error) {
	if info, err := os.Stat(r.base); err == nil && info.IsDir() {
		nothing := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
		return r.add(nothing, func(w io.Writer) error { return source.WriteFolder(w, r.base) })
	}
	ref, err := name.ParseReference(r.base)
	if err != nil {
		return nil, errors.New("it is neither a folder nor a registry reference")
	}
	return remote.Image(ref, remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: r.arch}))
}

// add appends the tar archive that write makes, in the format of the image's
// other layers. It is compressed only if it is to cross a network.
func (r recipe) add(image v1.Image, write func(io.Writer) error) (v1.Image, error) {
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
	return errors.Join(writeFile(archive, programFolder+filepath.Base(program), 0o755, data), archive.Close())
}
