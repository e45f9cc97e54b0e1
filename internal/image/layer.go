package image

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/glassroom-sandbox/glassroom/internal/image/source"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
)

// layer is one of a stored image's layers.
type layer struct {
	Digest v1.Hash `json:"digest"`
	Size   int64   `json:"size"`
	DiffID v1.Hash `json:"diffID"`
	// Unpacked is the size of the uncompressed archive, if the store made it.
	Unpacked int64 `json:"unpacked,omitempty"`
	// Base says that the layers up to this one keep a root of their own, whose files all that begin with them share.
	Base bool `json:"base,omitempty"`
	// From is the image of format 1 whose root the layer was made from.
	From string `json:"from,omitempty"`
}

// weight is the most that is known of the layer's size.
func (l layer) weight() int64 { return max(l.Size, l.Unpacked) }

func totalWeight(layers []layer) (total int64) {
	for _, l := range layers {
		total += l.weight()
	}
	return total
}

// stack puts a layer on others, and decides whether it ends a base. A base costs
// a hard link for every file, so there is one only where the image has grown by
// a quarter since the last. Builds make many small layers, so theirs must be large too.
func stack(below []layer, top layer) []layer {
	const leastBuilt = 32 << 20
	last := len(below)
	for last > 0 && !below[last-1].Base {
		last--
	}
	grown := totalWeight(below[last:]) + top.weight()
	top.Base = len(below) == 0 || 4*grown >= totalWeight(below[:last]) && (top.Unpacked == 0 || grown >= leastBuilt)
	return append(slices.Clip(below), top)
}

// digester counts and hashes what is written to it.
type digester struct {
	hash hash.Hash
	size int64
}

func newDigester() *digester { return &digester{hash: sha256.New()} }

func (d *digester) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return d.hash.Write(p)
}

func (d *digester) digest() v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(d.hash.Sum(nil))}
}

// writeLayer compresses the tar archive that write produces, into a blob in w.
func (s *Store) writeLayer(ctx context.Context, w *work, write func(io.Writer) error) (layer, error) {
	packed, plain := newDigester(), newDigester()
	err := s.writeBlob(w, func(f *os.File) (v1.Hash, error) {
		buffered := bufio.NewWriterSize(io.MultiWriter(s.guard(ctx, f), packed), bufferSize)
		zipped, err := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
		if err != nil {
			return v1.Hash{}, err
		}
		if err := write(io.MultiWriter(zipped, plain)); err != nil {
			return v1.Hash{}, err
		}
		err = errors.Join(zipped.Close(), buffered.Flush())
		return packed.digest(), err
	})
	return layer{Digest: packed.digest(), Size: packed.size, DiffID: plain.digest(), Unpacked: plain.size}, err
}

// layerType tells from a stored layer's first bytes how it is compressed.
func layerType(blobs blobFolder, l layer) (types.MediaType, error) {
	f, err := os.Open(blobs.path(l.Digest))
	if err != nil {
		return "", err
	}
	defer f.Close()
	start, err := io.ReadAll(io.LimitReader(f, 4))
	return source.LayerType(start), err
}

// layerArchive reads a stored layer uncompressed. It fails at its end unless it is what the image's configuration names.
type layerArchive struct {
	io.Reader
	blob, decoder io.Closer
}

func openLayer(blobs blobFolder, l layer) (io.ReadCloser, error) {
	blob, err := os.Open(blobs.path(l.Digest))
	if err != nil {
		return nil, err
	}
	decoder, err := unpack.Decompress(blob)
	if err != nil {
		blob.Close()
		return nil, err
	}
	return layerArchive{source.Verify(decoder, l.DiffID, -1), blob, decoder}, nil
}

func (a layerArchive) Close() error { return errors.Join(a.decoder.Close(), a.blob.Close()) }
