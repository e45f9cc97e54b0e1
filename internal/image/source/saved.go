package source

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// IsSaved reports whether a folder is an OCI layout or the content of a `docker save` archive.
func IsSaved(path string) bool {
	dir, err := os.OpenRoot(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	return isLayout(dir) || len(dockerImages(dir)) > 0
}

func isLayout(dir *os.Root) bool {
	_, err := dir.Stat("oci-layout")
	return err == nil
}

// dockerImages returns none for a root file system, which may have a manifest.json of its own.
func dockerImages(dir *os.Root) (images []dockerImage) {
	data, err := readDocument(openRegular(dir, "manifest.json"))
	if err != nil || json.Unmarshal(data, &images) != nil || len(images) == 0 || images[0].Config == "" {
		return nil
	}
	return images
}

// Saved reads an OCI layout or an unpacked `docker save` archive. If there are
// several images, want names one. The layers can be read while dir is open.
func Saved(ctx context.Context, dir *os.Root, want string) (*Image, error) {
	if isLayout(dir) {
		return layout(ctx, dir, want)
	}
	images, err := choose(dockerImages(dir), want, func(image dockerImage) []string { return image.RepoTags })
	if err != nil {
		return nil, err
	}
	return images[0].read(ctx, dir)
}

func openRegular(dir *os.Root, name string) (io.ReadCloser, error) {
	f, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, fmt.Errorf("%.200q is not a regular file", name)
	}
	return f, nil
}

// choose keeps the entries that go by the name want. Without a name, the
// entries must be builds of one image.
func choose[T any](entries []T, want string, names func(T) []string) ([]T, error) {
	var chosen []T
	var known []string
	for _, entry := range entries {
		if want == "" || slices.Contains(names(entry), want) {
			chosen = append(chosen, entry)
		}
		known = append(known, cmp.Or(append(names(entry), "(unnamed)")...))
	}
	slices.Sort(known)
	known = slices.Compact(known)
	list := fmt.Sprintf("%.500s", strings.Join(known, ", "))
	switch {
	case len(entries) == 0:
		return nil, errors.New("it contains no image")
	case len(chosen) == 0:
		return nil, fmt.Errorf("it contains no image named %s, only %s", want, list)
	case want == "" && len(known) > 1:
		return nil, fmt.Errorf("it contains several images; choose one with --select: %s", list)
	}
	return chosen, nil
}

func layout(ctx context.Context, dir *os.Root, want string) (*Image, error) {
	data, err := readDocument(openRegular(dir, "index.json"))
	if err != nil {
		return nil, err
	}
	index, err := v1.ParseIndexManifest(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("read index.json: %w", err)
	}
	images := slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool {
		return d.Annotations["io.containerd.manifest.subject"] != "" // a signature or an attestation
	})
	images, err = choose(images, want, func(d v1.Descriptor) []string {
		return []string{d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"]}
	})
	if err != nil {
		return nil, err
	}
	top, err := forThisMachine(images)
	if err != nil {
		return nil, err
	}
	return fetcher(func(_ context.Context, d v1.Descriptor, _ int64) (io.ReadCloser, int64, error) {
		r, err := openRegular(dir, "blobs/"+d.Digest.Algorithm+"/"+d.Digest.Hex)
		return r, 0, err
	}).image(ctx, top)
}

// dockerImage is an entry of the manifest.json of `docker save`.
type dockerImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// read names the image by its configuration, as Docker does. That contains the
// digest of each layer.
func (d dockerImage) read(ctx context.Context, dir *os.Root) (*Image, error) {
	config, err := readDocument(openRegular(dir, d.Config))
	if err != nil {
		return nil, err
	}
	if len(d.Layers) > maxLayers {
		return nil, fmt.Errorf("it has over %d layers", maxLayers)
	}
	layers := make([]Layer, len(d.Layers))
	for i, name := range d.Layers {
		if layers[i], err = savedLayer(ctx, dir, name); err != nil {
			return nil, err
		}
	}
	img, err := Assemble(config, layers)
	if err != nil {
		return nil, err
	}
	img.Digest = img.ConfigFile.Digest.String()
	return img, nil
}

// savedLayer finds out what a manifest would say of a layer's file.
func savedLayer(ctx context.Context, dir *os.Root, name string) (Layer, error) {
	if err := ctx.Err(); err != nil {
		return Layer{}, err
	}
	f, err := openRegular(dir, name)
	if err != nil {
		return Layer{}, err
	}
	defer f.Close()
	r := bufio.NewReaderSize(f, 128<<10)
	start, _ := r.Peek(4)
	layer := Layer{MediaType: LayerType(start), Open: func(context.Context, int64) (io.ReadCloser, int64, error) {
		r, err := openRegular(dir, name)
		return r, 0, err
	}}
	layer.Digest, layer.Size, err = v1.SHA256(r)
	return layer, err
}
