package image

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/image/source"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
)

// Derivation describes an image as a change to another.
type Derivation struct {
	Parent    string    // a digest; empty for no layers at all
	Layer     io.Reader // an uncompressed tar archive; nil if only the configuration changes
	Dialect   Dialect   // of Layer
	Config    v1.Config // the whole of it: nothing is taken from the parent
	CreatedBy string    // for the image's history
	// Name may be empty. The image is then a step: List leaves it out, and Prune removes it.
	Name     string
	CacheKey string // for Cached; may be empty
}

// Derive stores a new image without unpacking it. The same derivation gives the same digest.
// A caller that goes on from a step calls KeepSteps first.
func (s *Store) Derive(ctx context.Context, d Derivation) (info Info, err error) {
	if d.Name != "" {
		if d.Name, err = parseNewName(d.Name); err != nil {
			return Info{}, err
		}
	}
	var parent *lockedImage
	if d.Parent != "" {
		if parent, err = s.lockImage(ctx, d.Parent); err != nil {
			return Info{}, err
		}
		defer parent.release()
	}
	if info, err = s.derive(ctx, parent, d, publication{origin: "build"}, s.limits); err != nil || d.CacheKey == "" {
		return info, err
	}
	return info, writeJSON(s.stepFile(d.CacheKey), step{V: stepVersion, Digest: info.Digest})
}

// derive takes a nil parent for none. The limits are for the new layer.
func (s *Store) derive(ctx context.Context, parent *lockedImage, d Derivation, p publication, limits unpack.Limits) (Info, error) {
	work, err := s.newWork(ctx)
	if err != nil {
		return Info{}, err
	}
	defer work.discard()
	config := newConfigFile(d.Config, d.CreatedBy)
	var layers []layer
	if parent != nil {
		if err := s.inherit(ctx, work, parent, &config); err != nil {
			return Info{}, err
		}
		layers, d.Parent = parent.Layers, parent.Digest
	}
	if d.Layer == nil {
		config.History[len(config.History)-1].EmptyLayer = true
	} else {
		top, err := s.writeLayer(ctx, work, func(out io.Writer) error { return convertLayer(ctx, out, d.Layer, d.Dialect, limits) })
		if err != nil {
			return Info{}, err
		}
		layers = stack(layers, top)
	}
	r, err := s.assemble(work, config, layers)
	if err != nil {
		return Info{}, err
	}
	r.Parent, p.name = d.Parent, d.Name
	return s.publish(ctx, work, r, p)
}

// newConfigFile has no real time in it, so that the same content has the same digest.
func newConfigFile(config v1.Config, createdBy string) v1.ConfigFile {
	created := v1.Time{Time: time.Unix(0, 0).UTC()}
	return v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Created: created, Config: config,
		History: []v1.History{{Created: created, CreatedBy: createdBy}},
	}
}

// inherit links a parent's layers into w, and puts its history before that of config.
func (s *Store) inherit(ctx context.Context, w *work, parent *lockedImage, config *v1.ConfigFile) error {
	if err := s.addLayer(ctx, parent); err != nil {
		return err
	}
	blobs := blobsIn(s.dirOf(parent.Digest))
	for _, l := range parent.Layers {
		if err := w.blobs().link(blobs.path(l.Digest), l.Digest); err != nil {
			return err
		}
	}
	doc, err := readDocument(blobs, *parent.ConfigFile)
	if err != nil {
		return err
	}
	var old struct {
		Author, Variant string
		History         []v1.History
	}
	err = json.Unmarshal(doc.Data, &old)
	unexplained := len(parent.Layers)
	for _, entry := range old.History {
		if !entry.EmptyLayer {
			unexplained--
		}
	}
	if err != nil || unexplained != 0 {
		old.History = make([]v1.History, len(parent.Layers)) // readers pair entries with layers by counting
	}
	config.Author, config.Variant, config.History = old.Author, old.Variant, append(old.History, config.History...)
	return nil
}

// assemble makes the documents and the record of an image whose layers are in w.
func (s *Store) assemble(w *work, config v1.ConfigFile, layers []layer) (record, error) {
	config.RootFS = v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{}}
	var described []source.Layer
	for _, l := range layers {
		mediaType, err := layerType(w.blobs(), l)
		if err != nil {
			return record{}, err
		}
		described = append(described, source.Layer{MediaType: mediaType, Digest: l.Digest, Size: l.Size})
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, l.DiffID)
	}
	data, err := json.Marshal(config)
	if err != nil {
		return record{}, err
	}
	img, err := source.Assemble(data, described)
	if err != nil {
		return record{}, err
	}
	return s.newRecord(w, img, layers)
}

// step is a file in steps/.
type step struct {
	V      int    `json:"v"`
	Digest string `json:"digest"`
}

func (s *Store) stepFile(key string) string {
	return s.path("steps", fmt.Sprintf("%x", sha256.Sum256([]byte(key))))
}

func (s *Store) readStep(file string) (record, bool) {
	entry, err := readVersioned[step](file, stepVersion)
	if err != nil || !isDigest(entry.Digest) {
		return record{}, false
	}
	r, err := s.readRecord(entry.Digest)
	return r, err == nil
}

// Cached returns the image that Derive last stored under a key, if it is still there.
func (s *Store) Cached(key string) (Info, bool) {
	r, ok := s.readStep(s.stepFile(key))
	if !ok {
		return Info{}, false
	}
	return s.describe(r), true
}

// KeepSteps stops Prune from removing steps until release is called or the process ends.
func (s *Store) KeepSteps(ctx context.Context) (release func(), err error) {
	if err := os.MkdirAll(s.path("steps"), 0o700); err != nil {
		return nil, err
	}
	lock, err := filelock.WaitShared(ctx, s.path("steps"))
	if err != nil {
		return nil, err
	}
	return func() { lock.Close() }, nil
}
