// Package source reads container images from registries and files. It runs on
// the host, trusts nothing that it reads, and checks every digest.
package source

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	maxDocument    = 4 << 20 // a manifest, an index or a configuration
	maxLayers      = 512
	maxLayerSize   = 1 << 40
	maxNesting     = 4
	maxEnvironment = 128 << 10
)

// Image is an image for this machine whose layers have not been read yet.
type Image struct {
	Digest string
	Env    []string
	Dir    string
	Layers []Layer // lowest first
}

// Layer is a tar archive, perhaps compressed.
type Layer struct {
	Size int64
	// Open returns the stored bytes. Reading fails, at the latest at their
	// end, if they do not match their digest.
	Open   func() (io.ReadCloser, error)
	diffID v1.Hash
}

// CheckUnpacked wraps the layer's uncompressed stream, which then fails at its
// end unless it is what the image's configuration names.
func (l Layer) CheckUnpacked(r io.Reader) io.Reader { return verify(io.NopCloser(r), l.diffID, -1) }

// fetcher opens a manifest or a blob, unchecked.
type fetcher func(v1.Descriptor) (io.ReadCloser, error)

func (fetch fetcher) open(d v1.Descriptor) (io.ReadCloser, error) {
	if d.Size < 0 || d.Size > maxLayerSize || d.Digest.Hex == "" {
		return nil, errors.New("a manifest names a part without a proper size or digest")
	}
	r, err := fetch(d)
	if err != nil {
		return nil, err
	}
	return verify(r, d.Digest, d.Size), nil
}

func (fetch fetcher) document(d v1.Descriptor) ([]byte, error) {
	return readDocument(fetch.open(d))
}

func readDocument(r io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxDocument+1))
	if err == nil && len(data) > maxDocument {
		err = fmt.Errorf("a manifest or configuration is over %d MiB", maxDocument>>20)
	}
	return data, err
}

// image follows indexes from d down to the image for this machine.
func (fetch fetcher) image(d v1.Descriptor) (*Image, error) {
	for range maxNesting {
		if !d.MediaType.IsIndex() && !d.MediaType.IsImage() {
			return nil, fmt.Errorf("%.100q is not a supported kind of image; it must be OCI or Docker schema 2", d.MediaType)
		}
		data, err := fetch.document(d)
		if err != nil {
			return nil, err
		}
		if d.MediaType.IsImage() {
			return fetch.fromManifest(d.Digest, data)
		}
		index, err := v1.ParseIndexManifest(bytes.NewReader(data))
		if err != nil {
			return nil, fmt.Errorf("read the index: %w", err)
		}
		if d, err = forThisMachine(index.Manifests); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("indexes are nested more than %d deep", maxNesting)
}

func runsHere(os, arch string) bool {
	return (os == "linux" || os == "") && (arch == runtime.GOARCH || arch == "")
}

func forThisMachine(choices []v1.Descriptor) (v1.Descriptor, error) {
	choices = slices.DeleteFunc(slices.Clone(choices), func(d v1.Descriptor) bool {
		return d.Platform != nil && !runsHere(d.Platform.OS, d.Platform.Architecture)
	})
	if len(choices) == 0 {
		return v1.Descriptor{}, fmt.Errorf("it has no build for linux/%s", runtime.GOARCH)
	}
	// A variant such as amd64/v3 may need a newer processor than this one.
	baseline := slices.IndexFunc(choices, func(d v1.Descriptor) bool {
		return d.Platform != nil && slices.Contains([]string{"", "v1", "v8"}, d.Platform.Variant)
	})
	return choices[max(baseline, 0)], nil
}

func (fetch fetcher) fromManifest(digest v1.Hash, data []byte) (*Image, error) {
	manifest, err := v1.ParseManifest(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("read the manifest: %w", err)
	}
	if !manifest.Config.MediaType.IsConfig() {
		return nil, fmt.Errorf("it is not a container image but %.100q", manifest.Config.MediaType)
	}
	config, err := fetch.document(manifest.Config)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	var layers []Layer
	for _, d := range manifest.Layers {
		if d.Size < 0 || d.Size > maxLayerSize {
			return nil, fmt.Errorf("layer %s claims a size of %d bytes", d.Digest, d.Size)
		}
		layers = append(layers, Layer{Size: d.Size, Open: func() (io.ReadCloser, error) { return fetch.open(d) }})
	}
	return newImage(digest, config, layers)
}

// configuration is the part of an image's configuration that matters here.
type configuration struct {
	OS           string
	Architecture string
	Config       struct {
		Env        []string
		WorkingDir string
	}
	RootFS struct {
		DiffIDs []v1.Hash `json:"diff_ids"`
	}
}

func newImage(digest v1.Hash, config []byte, layers []Layer) (*Image, error) {
	var c configuration
	switch err := json.Unmarshal(config, &c); {
	case err != nil:
		return nil, fmt.Errorf("read the configuration: %w", err)
	case digest.Algorithm != "sha256":
		return nil, fmt.Errorf("its digest is %s; only sha256 is supported", digest.Algorithm)
	case !runsHere(c.OS, c.Architecture):
		return nil, fmt.Errorf("it is built for %.20s/%.20s, and this machine is linux/%s", c.OS, c.Architecture, runtime.GOARCH)
	case len(layers) > maxLayers:
		return nil, fmt.Errorf("it has over %d layers", maxLayers)
	case len(layers) != len(c.RootFS.DiffIDs):
		return nil, fmt.Errorf("it has %d layers, but its configuration names %d", len(layers), len(c.RootFS.DiffIDs))
	case len(strings.Join(c.Config.Env, " "))+len(c.Config.WorkingDir) > maxEnvironment:
		return nil, fmt.Errorf("its environment is over %d KiB", maxEnvironment>>10)
	case strings.Contains(c.Config.WorkingDir, "\x00"):
		return nil, errors.New("its working folder contains a NUL byte")
	}
	for i := range layers {
		layers[i].diffID = c.RootFS.DiffIDs[i]
	}
	env := slices.DeleteFunc(c.Config.Env, func(pair string) bool {
		return strings.Index(pair, "=") < 1 || strings.Contains(pair, "\x00")
	})
	return &Image{Digest: digest.String(), Env: env, Dir: c.Config.WorkingDir, Layers: layers}, nil
}

// ErrDigest is wrapped by the error for content that is not what was promised.
var ErrDigest = errors.New("the content does not match its digest")

type verifier struct {
	io.ReadCloser
	want       v1.Hash
	hash       hash.Hash // nil for an unknown algorithm
	size, read int64     // a negative size is not checked
}

func verify(r io.ReadCloser, want v1.Hash, size int64) io.ReadCloser {
	hasher, _ := v1.Hasher(want.Algorithm)
	return &verifier{ReadCloser: r, want: want, hash: hasher, size: size}
}

func (v *verifier) Read(p []byte) (int, error) {
	if v.hash == nil {
		return 0, fmt.Errorf("%w %q, which is of an unknown kind", ErrDigest, v.want)
	}
	n, err := v.ReadCloser.Read(p)
	v.hash.Write(p[:n])
	v.read += int64(n)
	if v.size >= 0 && v.read > v.size || errors.Is(err, io.EOF) && hex.EncodeToString(v.hash.Sum(nil)) != v.want.Hex {
		return 0, fmt.Errorf("%w %s", ErrDigest, v.want)
	}
	return n, err
}
