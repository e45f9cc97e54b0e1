package registry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
)

// maxImages bounds the names that one run is served. Each keeps its image from being removed.
const maxImages = 256

var errTooManyImages = fmt.Errorf("the run has pulled %d images already", maxImages)

// served has the images that the run has asked for. A name keeps its meaning for the run, whatever the host does to it.
type served struct {
	store Store

	mu     sync.Mutex
	images map[string]*content // by full name
}

// content is what one name of a repository leads to.
type content struct {
	*Image
	name imagename.Reference
	// digest is the manifest's. documents has that and the indexes, by digest.
	digest    string
	documents map[string]Document
	// asked says that the sandbox has been told the manifest for this name.
	asked bool
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func newContent(img *Image, name imagename.Reference) *content {
	c := &content{Image: img, name: name, digest: digestOf(img.Manifest.Data), documents: map[string]Document{}}
	c.documents[c.digest] = img.Manifest
	for _, index := range img.Indexes {
		c.documents[digestOf(index.Data)] = index
	}
	return c
}

func (s *served) names() (refs []imagename.Reference) {
	names, _ := s.store.Names() // a store that cannot be read fails the pull that needs it
	for _, name := range names {
		if ref, err := imagename.ParseReference(name); err == nil {
			refs = append(refs, ref)
		}
	}
	return refs
}

func (s *served) open(ctx context.Context, name imagename.Reference) (*content, error) {
	s.mu.Lock()
	c := s.images[name.String()]
	s.mu.Unlock()
	if c != nil {
		return c, nil
	}
	img, err := s.store.Open(ctx, name.String())
	if err != nil {
		return nil, err
	}
	c = newContent(img, name)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch other := s.images[name.String()]; {
	case other != nil:
		c = other
	case len(s.images) == maxImages:
		c, err = nil, errTooManyImages
	default:
		s.images[name.String()] = c
		return c, nil
	}
	_ = img.Close()
	return c, err
}

// withBlob returns an image that has the blob in ref, or nil. No blob is looked for outside its repository.
func (s *served) withBlob(ctx context.Context, ref imagename.Reference) *content {
	has := func(c *content) bool {
		return c.name.Repository == ref.Repository && slices.Contains(c.Blobs, ref.Digest)
	}
	s.mu.Lock()
	held := slices.Collect(maps.Values(s.images))
	s.mu.Unlock()
	if i := slices.IndexFunc(held, has); i >= 0 {
		return held[i]
	}
	// An engine that was restored from a snapshot may know a manifest from an earlier run.
	for _, name := range s.names() {
		if name.Repository != ref.Repository {
			continue
		}
		if c, err := s.open(ctx, name); err == nil && has(c) {
			return c
		}
	}
	return nil
}

// match is the answer to a request for a manifest.
type match struct {
	Document
	digest string
	// followsTag says that the request goes on with a pull that another name has begun.
	followsTag bool
}

// manifest returns fs.ErrNotExist if the store has no such name.
func (s *served) manifest(ctx context.Context, ref imagename.Reference) (match, error) {
	if c := s.told(ref); c != nil {
		return match{Document: c.documents[ref.Digest], digest: ref.Digest, followsTag: c.name != ref}, nil
	}
	c, err := s.open(ctx, ref)
	if err != nil {
		return match{}, err
	}
	digest := cmp.Or(ref.Digest, c.digest)
	document, ok := c.documents[digest]
	if !ok {
		return match{}, errors.New("the store has that image without the manifest of its digest; `glassroom image rm` it, and pull again")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.asked = true
	return match{Document: document, digest: digest}, nil
}

// told returns the image, if any, that the sandbox has asked for and that has the digest in ref.
func (s *served) told(ref imagename.Reference) *content {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.images {
		if _, has := c.documents[ref.Digest]; has && c.asked && c.name.Repository == ref.Repository {
			return c
		}
	}
	return nil
}

func (s *served) close() {
	for _, c := range s.images {
		_ = c.Close() // it only drops a lock
	}
	clear(s.images)
}
