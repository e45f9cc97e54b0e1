package source

import (
	"bytes"
	"cmp"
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

// ErrNotSaved says that a folder is neither an OCI layout nor the content of a
// `docker save` archive.
var ErrNotSaved = errors.New("not a saved image")

// Saved reads an OCI layout or an unpacked `docker save` archive. If there are
// several images, want names one. The layers can be read while dir is open.
func Saved(dir *os.Root, want string) (*Image, error) {
	if _, err := dir.Stat("oci-layout"); err == nil {
		return layout(dir, want)
	}
	// A root file system may have a manifest.json of its own.
	var images []dockerImage
	data, err := readDocument(openRegular(dir, "manifest.json"))
	if err != nil || json.Unmarshal(data, &images) != nil || len(images) == 0 || images[0].Config == "" {
		return nil, ErrNotSaved
	}
	images, err = choose(images, want, func(image dockerImage) []string { return image.RepoTags })
	if err != nil {
		return nil, err
	}
	return images[0].read(dir)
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

func layout(dir *os.Root, want string) (*Image, error) {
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
	return fetcher(func(d v1.Descriptor) (io.ReadCloser, error) {
		return openRegular(dir, "blobs/"+d.Digest.Algorithm+"/"+d.Digest.Hex)
	}).image(top)
}

// dockerImage is an entry of the manifest.json of `docker save`.
type dockerImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// read names the image by its configuration, as Docker does. That contains the
// digest of each layer.
func (d dockerImage) read(dir *os.Root) (*Image, error) {
	config, err := readDocument(openRegular(dir, d.Config))
	if err != nil {
		return nil, err
	}
	digest, _, err := v1.SHA256(bytes.NewReader(config))
	if err != nil {
		return nil, err
	}
	var layers []Layer
	for _, name := range d.Layers {
		info, err := dir.Stat(name)
		if err != nil {
			return nil, err
		}
		layers = append(layers, Layer{Size: info.Size(), Open: func() (io.ReadCloser, error) { return openRegular(dir, name) }})
	}
	return newImage(digest, config, layers)
}
