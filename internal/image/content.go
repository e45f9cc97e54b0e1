package image

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/glassroom-sandbox/glassroom/internal/image/source"
)

// Document is a manifest or an index, with its exact bytes.
type Document = source.Document

// Content is a stored image as a registry would serve it. The image cannot be removed until Close.
type Content struct {
	v1.Image
	// Info.Digest is the store's name for the image. It differs from the manifest's
	// for an image of format 1, and for one that was imported without a manifest.
	Info Info
	// Indexes are the multi-platform indexes through which the image was pulled, oldest
	// first. Of the builds that they list, the store has only this one.
	Indexes []Document

	stored  *storedImage
	release func()
}

// Content opens a stored image. It never pulls. Besides a name or a digest it takes the digest
// of the image's manifest or of one of its indexes, bare or as REPOSITORY@DIGEST.
func (s *Store) Content(ctx context.Context, nameOrDigest string) (*Content, error) {
	img, err := s.lockImage(ctx, nameOrDigest)
	if err != nil {
		return nil, err
	}
	content, err := s.content(ctx, img)
	if err != nil {
		img.release()
		return nil, fmt.Errorf("read image %s: %w", nameOrDigest, err)
	}
	return content, nil
}

func (s *Store) content(ctx context.Context, img *lockedImage) (*Content, error) {
	if err := s.addLayer(ctx, img); err != nil {
		return nil, err
	}
	names, err := s.names()
	if err != nil {
		return nil, err
	}
	stored := &storedImage{blobs: blobsIn(s.dirOf(img.Digest)), layers: img.Layers}
	c := &Content{stored: stored, release: sync.OnceFunc(img.release)}
	c.Info = s.describe(record{img.Info, img.parts}, namesOf(img.Digest, names)...)
	if stored.manifest, err = readDocument(stored.blobs, *img.Manifest); err != nil {
		return nil, err
	}
	if stored.config, err = readDocument(stored.blobs, *img.ConfigFile); err != nil {
		return nil, err
	}
	for _, d := range img.Indexes {
		index, err := readDocument(stored.blobs, d)
		if err != nil {
			return nil, err
		}
		c.Indexes = append(c.Indexes, index)
	}
	c.Image, err = partial.CompressedToImage(stored)
	return c, err
}

func readDocument(blobs blobFolder, d v1.Descriptor) (Document, error) {
	f, err := os.Open(blobs.path(d.Digest))
	if err != nil {
		return Document{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(source.Verify(f, d.Digest, d.Size))
	return Document{MediaType: d.MediaType, Digest: d.Digest, Data: data}, err
}

// Close lets the image be removed.
func (c *Content) Close() error {
	c.release()
	return nil
}

// Document returns the manifest or the index that has this digest.
func (c *Content) Document(digest v1.Hash) (Document, bool) {
	for _, doc := range append([]Document{c.stored.manifest}, c.Indexes...) {
		if doc.Digest == digest {
			return doc, true
		}
	}
	return Document{}, false
}

// Blob opens the configuration or a layer for reading. Any other digest gives fs.ErrNotExist.
func (c *Content) Blob(digest v1.Hash) (*os.File, error) {
	if digest != c.stored.config.Digest && !slices.ContainsFunc(c.stored.layers, func(l layer) bool { return l.Digest == digest }) {
		return nil, noBlob(digest)
	}
	return os.Open(c.stored.blobs.path(digest))
}

func noBlob(digest v1.Hash) error { return fmt.Errorf("blob %s: %w", digest, fs.ErrNotExist) }

// storedImage is the core from which the library makes a v1.Image.
type storedImage struct {
	blobs            blobFolder
	manifest, config Document
	layers           []layer
}

func (i *storedImage) MediaType() (types.MediaType, error) { return i.manifest.MediaType, nil }
func (i *storedImage) RawManifest() ([]byte, error)        { return i.manifest.Data, nil }
func (i *storedImage) RawConfigFile() ([]byte, error)      { return i.config.Data, nil }

func (i *storedImage) LayerByDigest(digest v1.Hash) (partial.CompressedLayer, error) {
	if digest == i.config.Digest {
		return storedBlob{i.blobs, i.config.Descriptor(), digest}, nil
	}
	manifest, err := partial.Manifest(i)
	if err != nil {
		return nil, err
	}
	for n, l := range i.layers {
		if l.Digest == digest && n < len(manifest.Layers) {
			return storedBlob{i.blobs, manifest.Layers[n], l.DiffID}, nil
		}
	}
	return nil, noBlob(digest)
}

type storedBlob struct {
	blobs      blobFolder
	descriptor v1.Descriptor
	diffID     v1.Hash
}

func (b storedBlob) Digest() (v1.Hash, error)            { return b.descriptor.Digest, nil }
func (b storedBlob) DiffID() (v1.Hash, error)            { return b.diffID, nil }
func (b storedBlob) Size() (int64, error)                { return b.descriptor.Size, nil }
func (b storedBlob) MediaType() (types.MediaType, error) { return b.descriptor.MediaType, nil }
func (b storedBlob) Compressed() (io.ReadCloser, error) {
	return os.Open(b.blobs.path(b.descriptor.Digest))
}
