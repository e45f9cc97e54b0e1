package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/image/source"
)

// record is an image's image.json.
type record struct {
	Info
	parts
}

// parts says what an image is made of.
type parts struct {
	// Manifest is nil until a layer has been made for an image of format 1.
	Manifest   *v1.Descriptor  `json:"manifest,omitempty"`
	ConfigFile *v1.Descriptor  `json:"configFile,omitempty"`
	Indexes    []v1.Descriptor `json:"indexes,omitempty"`
	Layers     []layer         `json:"layers,omitempty"`
	// OwnRoot marks an image that was stored in format 1, and runs from the root in its own folder.
	OwnRoot bool `json:"ownRoot,omitempty"`
	// Step marks an image that has never had a name, and is only in the builder's cache.
	Step bool `json:"step,omitempty"`
}

// documents lists the manifest and the indexes.
func (p parts) documents() []v1.Descriptor {
	if p.Manifest == nil {
		return nil
	}
	return append([]v1.Descriptor{*p.Manifest}, p.Indexes...)
}

func (s *Store) readRecord(digest string) (record, error) {
	r, err := readVersioned[record](filepath.Join(s.dirOf(digest), "image.json"), imageVersion)
	if r.V == 1 {
		r.OwnRoot, r.Config = true, v1.Config{Env: r.Env, WorkingDir: r.Dir}
	}
	if err == nil && (r.Manifest == nil || r.ConfigFile == nil) && (r.Manifest != nil || !r.OwnRoot) {
		err = fmt.Errorf("the record of %s is damaged; remove it with `glassroom image rm %[1]s`", digest)
	}
	r.Digest = digest
	return r, err
}

func (r record) write(dir string) error {
	r.V = imageVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.Options{TempSuffix: ".new"}.Write(filepath.Join(dir, "image.json"), append(data, '\n'))
}

func (s *Store) records() ([]record, error) {
	digests, err := s.digests()
	var records []record
	for _, digest := range digests {
		r, err := s.readRecord(digest)
		if errors.Is(err, fs.ErrNotExist) {
			continue // removed meanwhile
		} else if err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	return records, err
}

// describe gives what callers are told of an image.
func (s *Store) describe(r record, names ...string) Info {
	r.Names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	if size, err := s.rootSize(rootID(r.Layers)); err == nil && !r.OwnRoot {
		r.Size = size
	}
	return r.Info
}

// newRecord puts an image's documents in w, which must get its layers too.
func (s *Store) newRecord(w *work, img *source.Image, layers []layer) (record, error) {
	r := record{
		Info{V: imageVersion, Digest: img.Digest, Env: img.Config.Env, Dir: img.Config.WorkingDir, Config: img.Config},
		parts{Manifest: new(img.Manifest.Descriptor()), ConfigFile: new(img.ConfigFile.Descriptor()), Layers: layers},
	}
	for _, layer := range layers {
		r.Size += layer.weight()
	}
	for _, index := range img.Indexes {
		r.Indexes = append(r.Indexes, index.Descriptor())
	}
	for _, doc := range append([]source.Document{img.Manifest, img.ConfigFile}, img.Indexes...) {
		if err := s.writeDocument(w, doc); err != nil {
			return record{}, err
		}
	}
	return r, nil
}

// publication says how a new image enters the store.
type publication struct {
	name     string // empty for a step of a build
	origin   string
	unpack   bool // first, so that an image that cannot run is refused
	keepName bool // if it is taken
}

// publish moves a finished image, whose blobs are in w, into the store.
func (s *Store) publish(ctx context.Context, w *work, r record, p publication) (Info, error) {
	r.Origin, r.Added, r.Step = p.origin, time.Now().UTC(), p.name == ""
	if p.unpack {
		root, err := s.openRoot(ctx, w.blobs(), r.Layers)
		if err != nil {
			return Info{}, err
		}
		defer root.Close()
	}
	if err := r.write(w.image()); err != nil {
		return Info{}, err
	}
	err := s.name(ctx, r.Digest, p, func() (err error) {
		if err := s.shareBlobs(w.blobs()); err != nil {
			return err
		}
		if err = os.Rename(w.image(), s.dirOf(r.Digest)); errors.Is(err, fs.ErrExist) {
			r, err = s.merge(w, r)
		}
		return err
	})
	if err != nil {
		return Info{}, err
	}
	return s.describe(r, p.name), nil
}

// merge adds to a stored image what a new copy of it has brought. The caller has the store's lock.
func (s *Store) merge(w *work, fresh record) (record, error) {
	r, err := s.readRecord(fresh.Digest)
	switch {
	case err != nil:
		return record{}, err
	case r.OwnRoot && (!fresh.OwnRoot || r.Manifest == nil):
		fresh.Added, fresh.Step = r.Added, false
		r = fresh
	case r.Manifest.Digest != fresh.Manifest.Digest:
		return r, nil // the same files, compressed in another way
	}
	r.Step = r.Step && fresh.Step
	for _, index := range fresh.Indexes {
		if !slices.ContainsFunc(r.Indexes, func(d v1.Descriptor) bool { return d.Digest == index.Digest }) {
			r.Indexes = append(r.Indexes, index)
		}
	}
	if err := w.blobs().moveTo(blobsIn(s.dirOf(r.Digest))); err != nil {
		return record{}, err
	}
	return r, r.write(s.dirOf(r.Digest))
}
