// Package source reads container images from registries and files. It runs on
// the host, trusts nothing that it reads, and checks every digest.
package source

import (
	"bytes"
	"context"
	"crypto/sha256"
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
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	maxDocument    = 4 << 20 // a manifest, an index or a configuration
	maxLayers      = 512
	maxLayerSize   = 1 << 40
	maxNesting     = 4
	maxEnvironment = 128 << 10
)

// Document is an index, a manifest or a configuration, with its exact bytes.
type Document struct {
	MediaType types.MediaType
	Digest    v1.Hash
	Data      []byte
}

// NewDocument names data by its digest.
func NewDocument(mediaType types.MediaType, data []byte) Document {
	return Document{mediaType, v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sha256.Sum256(data))}, data}
}

// Descriptor is how a manifest or an index refers to the document.
func (d Document) Descriptor() v1.Descriptor {
	return v1.Descriptor{MediaType: d.MediaType, Digest: d.Digest, Size: int64(len(d.Data))}
}

// Image is an image for this machine whose layers have not been read yet.
type Image struct {
	Digest     string
	Indexes    []Document // those that led to the manifest, outermost first
	Manifest   Document
	ConfigFile Document
	Config     v1.Config
	Layers     []Layer // lowest first
}

// Layer is a tar archive, perhaps compressed.
type Layer struct {
	MediaType types.MediaType
	Digest    v1.Hash
	Size      int64
	DiffID    v1.Hash // of the uncompressed archive
	// Open returns the stored bytes, unchecked. They begin at start, which is
	// the offset that was asked for, or zero if the source cannot skip.
	Open func(ctx context.Context, offset int64) (r io.ReadCloser, start int64, err error)
}

// fetcher opens the parts of an image, unchecked.
type fetcher func(ctx context.Context, d v1.Descriptor, offset int64) (r io.ReadCloser, start int64, err error)

func checkDescriptor(d v1.Descriptor) error {
	if d.Size < 0 || d.Size > maxLayerSize || d.Digest.Hex == "" {
		return errors.New("a manifest names a part without a proper size or digest")
	}
	return nil
}

func (fetch fetcher) document(ctx context.Context, d v1.Descriptor) (Document, error) {
	if err := checkDescriptor(d); err != nil {
		return Document{}, err
	}
	r, _, err := fetch(ctx, d, 0)
	if err != nil {
		return Document{}, err
	}
	defer r.Close()
	data, err := readDocument(io.NopCloser(Verify(r, d.Digest, d.Size)), nil)
	return Document{d.MediaType, d.Digest, data}, err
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
func (fetch fetcher) image(ctx context.Context, d v1.Descriptor) (*Image, error) {
	var indexes []Document
	for range maxNesting {
		if !d.MediaType.IsIndex() && !d.MediaType.IsImage() {
			return nil, fmt.Errorf("%.100q is not a supported kind of image; it must be OCI or Docker schema 2", d.MediaType)
		}
		doc, err := fetch.document(ctx, d)
		if err != nil {
			return nil, err
		}
		if d.MediaType.IsImage() {
			return fetch.fromManifest(ctx, doc, indexes)
		}
		indexes = append(indexes, doc)
		index, err := v1.ParseIndexManifest(bytes.NewReader(doc.Data))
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

func (fetch fetcher) fromManifest(ctx context.Context, doc Document, indexes []Document) (*Image, error) {
	if doc.Digest.Algorithm != "sha256" {
		return nil, fmt.Errorf("its digest is %s; only sha256 is supported", doc.Digest.Algorithm)
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(doc.Data))
	if err != nil {
		return nil, fmt.Errorf("read the manifest: %w", err)
	}
	if !manifest.Config.MediaType.IsConfig() {
		return nil, fmt.Errorf("it is not a container image but %.100q", manifest.Config.MediaType)
	}
	img := &Image{Digest: doc.Digest.String(), Indexes: indexes, Manifest: doc}
	if img.ConfigFile, err = fetch.document(ctx, manifest.Config); err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	for _, d := range manifest.Layers {
		if err := checkDescriptor(d); err != nil {
			return nil, err
		}
		open := func(ctx context.Context, offset int64) (io.ReadCloser, int64, error) { return fetch(ctx, d, offset) }
		img.Layers = append(img.Layers, Layer{MediaType: d.MediaType, Digest: d.Digest, Size: d.Size, Open: open})
	}
	return img, img.readConfig()
}

// Assemble makes an image, with an OCI manifest, of a configuration and its layers.
func Assemble(config []byte, layers []Layer) (*Image, error) {
	img := &Image{ConfigFile: NewDocument(types.OCIConfigJSON, config), Layers: layers}
	if err := img.readConfig(); err != nil {
		return nil, err
	}
	manifest := v1.Manifest{
		SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: img.ConfigFile.Descriptor(), Layers: []v1.Descriptor{},
	}
	for _, layer := range layers {
		manifest.Layers = append(manifest.Layers, v1.Descriptor{MediaType: layer.MediaType, Digest: layer.Digest, Size: layer.Size})
	}
	data, err := json.Marshal(manifest)
	img.Manifest = NewDocument(manifest.MediaType, data)
	img.Digest = img.Manifest.Digest.String()
	return img, err
}

// LayerType gives the OCI media type of a layer that begins with start. Four bytes are enough.
func LayerType(start []byte) types.MediaType {
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return types.OCILayer
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		return types.OCILayerZStd
	}
	return types.OCIUncompressedLayer
}

// configuration is the part of an image's configuration that matters here.
type configuration struct {
	OS           string
	Architecture string
	Config       struct {
		v1.Config
		Cmd        words `json:"Cmd"`
		Entrypoint words `json:"Entrypoint"`
	}
	RootFS struct {
		DiffIDs []v1.Hash `json:"diff_ids"`
	}
}

// words is a list, for which Docker also takes a single string.
type words []string

func (w *words) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		*w = words{""}
		return json.Unmarshal(data, &(*w)[0])
	}
	return json.Unmarshal(data, (*[]string)(w))
}

// readConfig checks ConfigFile, and fills in Config and each layer's DiffID from it.
func (img *Image) readConfig() error {
	var c configuration
	switch err := json.Unmarshal(img.ConfigFile.Data, &c); {
	case err != nil:
		return fmt.Errorf("read the configuration: %w", err)
	case len(img.ConfigFile.Data) > maxDocument:
		return fmt.Errorf("its configuration is over %d MiB", maxDocument>>20)
	case !runsHere(c.OS, c.Architecture):
		return fmt.Errorf("it is built for %.20s/%.20s, and this machine is linux/%s", c.OS, c.Architecture, runtime.GOARCH)
	case len(img.Layers) > maxLayers:
		return fmt.Errorf("it has over %d layers", maxLayers)
	case len(img.Layers) != len(c.RootFS.DiffIDs):
		return fmt.Errorf("it has %d layers, but its configuration names %d", len(img.Layers), len(c.RootFS.DiffIDs))
	case slices.Contains(c.RootFS.DiffIDs, v1.Hash{}):
		return errors.New("its configuration names a layer without a digest")
	case len(strings.Join(c.Config.Env, " "))+len(c.Config.WorkingDir) > maxEnvironment:
		return fmt.Errorf("its environment is over %d KiB", maxEnvironment>>10)
	case strings.Contains(c.Config.WorkingDir, "\x00"):
		return errors.New("its working folder contains a NUL byte")
	}
	for i := range img.Layers {
		img.Layers[i].DiffID = c.RootFS.DiffIDs[i]
	}
	img.Config = c.Config.Config
	img.Config.Cmd, img.Config.Entrypoint = c.Config.Cmd, c.Config.Entrypoint
	img.Config.Env = slices.DeleteFunc(c.Config.Env, func(pair string) bool {
		return strings.Index(pair, "=") < 1 || strings.Contains(pair, "\x00")
	})
	return nil
}

// ErrDigest is wrapped by the error for content that is not what was promised.
var ErrDigest = errors.New("the content does not match its digest")

type verifier struct {
	r          io.Reader
	want       v1.Hash
	hash       hash.Hash // nil for an unknown algorithm
	size, read int64     // a negative size is not checked
}

// Verify returns a reader that fails, at the latest at its end, unless r has that
// digest. It fails at once when r passes size, unless that is negative.
func Verify(r io.Reader, want v1.Hash, size int64) io.Reader {
	hasher, _ := v1.Hasher(want.Algorithm)
	return &verifier{r: r, want: want, hash: hasher, size: size}
}

func (v *verifier) Read(p []byte) (int, error) {
	if v.hash == nil {
		return 0, fmt.Errorf("%w %q, which is of an unknown kind", ErrDigest, v.want)
	}
	n, err := v.r.Read(p)
	v.hash.Write(p[:n])
	v.read += int64(n)
	if v.size >= 0 && v.read > v.size || errors.Is(err, io.EOF) && hex.EncodeToString(v.hash.Sum(nil)) != v.want.Hex {
		return 0, fmt.Errorf("%w %s", ErrDigest, v.want)
	}
	return n, err
}
