package image

import (
	"archive/tar"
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

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/glassroom-sandbox/glassroom/internal/image/source"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
)

// Export writes a stored image as a tar archive, the same bytes each time. It is an OCI
// layout, with the manifest.json that Docker read before version 25. Progress may be nil.
func (s *Store) Export(ctx context.Context, text string, out io.Writer, progress Progress) error {
	content, err := s.Content(ctx, text)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := s.export(ctx, content, exportedName(text, content.Info.Names), out, progress); err != nil {
		return fmt.Errorf("export %s: %w", text, err)
	}
	return nil
}

// exportedName is the name that was asked for, or else the image's first. Docker loads none that pins a digest.
func exportedName(text string, names []string) (chosen string) {
	_, asked, _ := parseName(text)
	for _, name := range names {
		if !strings.Contains(name, "@") && (chosen == "" || name == asked) {
			chosen = name
		}
	}
	return chosen
}

// exportedBlob is a layer's file in the archive.
type exportedBlob struct {
	layer
	folder blobFolder
}

func blobName(digest v1.Hash) string { return "blobs/" + digest.Algorithm + "/" + digest.Hex }

func (s *Store) export(ctx context.Context, c *Content, short string, out io.Writer, progress Progress) error {
	work, err := s.newWork(ctx)
	if err != nil {
		return err
	}
	defer work.discard()
	entry := c.stored.manifest.Descriptor()
	legacy := tarball.Descriptor{Config: blobName(c.stored.config.Digest), Layers: []string{}}
	if tag, err := name.NewTag(short); err == nil {
		legacy.RepoTags = []string{repositoryOf(short) + ":" + tag.TagStr()}
		full := tag.Name()
		if rest, ok := strings.CutPrefix(full, name.DefaultRegistry+"/"); ok {
			full = "docker.io/" + rest
		}
		entry.Annotations = map[string]string{"io.containerd.image.name": full, "org.opencontainers.image.ref.name": tag.TagStr()}
	}
	var blobs []exportedBlob
	for _, l := range c.stored.layers {
		stored := exportedBlob{l, c.stored.blobs}
		old, err := s.forOldDocker(ctx, work, stored)
		if err != nil {
			return err
		}
		for _, blob := range []exportedBlob{stored, old} {
			if !slices.ContainsFunc(blobs, func(b exportedBlob) bool { return b.Digest == blob.Digest }) {
				blobs = append(blobs, blob)
			}
		}
		legacy.Layers = append(legacy.Layers, blobName(old.Digest))
	}
	index, indexErr := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{entry}})
	manifest, manifestErr := json.Marshal(tarball.Manifest{legacy})
	if err := errors.Join(indexErr, manifestErr); err != nil {
		return err
	}
	return writeExport(ctx, out, []exportedFile{
		{"oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`)},
		{"index.json", index},
		{"manifest.json", manifest},
		{blobName(entry.Digest), c.stored.manifest.Data},
		{legacy.Config, c.stored.config.Data},
	}, blobs, progress)
}

// forOldDocker returns the layer, or for one in zstd, which Docker reads only from version 23, a copy in gzip.
func (s *Store) forOldDocker(ctx context.Context, w *work, blob exportedBlob) (exportedBlob, error) {
	if mediaType, err := layerType(blob.folder, blob.layer); err != nil || mediaType != types.OCILayerZStd {
		return blob, err
	}
	archive, err := openLayer(blob.folder, blob.layer)
	if err != nil {
		return blob, err
	}
	defer archive.Close()
	copied, err := s.writeLayer(ctx, w, func(out io.Writer) error {
		most := 2 * s.limitsFor(blob.Size).Bytes
		if _, err := io.CopyN(out, archive, most); !errors.Is(err, io.EOF) {
			return cmp.Or(err, fmt.Errorf("%w: a layer unpacks to over %d MiB", unpack.ErrLimit, most>>20))
		}
		return nil
	})
	return exportedBlob{copied, w.blobs()}, err
}

type exportedFile struct {
	name string
	data []byte
}

func writeExport(ctx context.Context, out io.Writer, files []exportedFile, blobs []exportedBlob, progress Progress) error {
	buffered := bufio.NewWriterSize(out, bufferSize)
	archive := tar.NewWriter(buffered)
	add := func(name string, size int64, content io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644}); err != nil {
			return err
		}
		_, err := io.Copy(archive, contextReader{ctx, content})
		return err
	}
	for _, file := range files {
		if err := add(file.name, int64(len(file.data)), bytes.NewReader(file.data)); err != nil {
			return err
		}
	}
	meter := &meter{report: progress}
	for _, blob := range blobs {
		meter.total += blob.Size
	}
	for _, blob := range blobs {
		f, err := os.Open(blob.folder.path(blob.Digest))
		if err != nil {
			return err
		}
		err = add(blobName(blob.Digest), blob.Size, io.TeeReader(source.Verify(f, blob.Digest, blob.Size), meter))
		if f.Close(); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

// contextReader fails once its context has ended.
type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
