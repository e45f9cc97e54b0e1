package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/image/source"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
)

const bufferSize = 256 << 10

// blobFolder has files that are named by their digests. A file gets such a name
// only once it is checked and on the disk, and is never written again.
type blobFolder string

func blobsIn(dir string) blobFolder { return blobFolder(filepath.Join(dir, "blobs")) }

func (s *Store) sharedBlobs() blobFolder { return blobsIn(s.path()) }

func (b blobFolder) path(digest v1.Hash) string { return filepath.Join(string(b), digest.Hex) }

// link gives a file a name in the folder, unless that blob is there.
func (b blobFolder) link(file string, digest v1.Hash) error {
	if err := os.Link(file, b.path(digest)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (b blobFolder) moveTo(other blobFolder) error {
	entries, err := os.ReadDir(string(b))
	err = errors.Join(err, os.MkdirAll(string(other), 0o700))
	for _, entry := range entries {
		err = errors.Join(err, os.Rename(filepath.Join(string(b), entry.Name()), filepath.Join(string(other), entry.Name())))
	}
	return err
}

// shareBlobs lets later images find the blobs of a new one.
func (s *Store) shareBlobs(b blobFolder) error {
	entries, err := os.ReadDir(string(b))
	for _, entry := range entries {
		err = errors.Join(err, s.sharedBlobs().link(filepath.Join(string(b), entry.Name()), v1.Hash{Hex: entry.Name()}))
	}
	return err
}

// reuse links a blob into w, and reports whether the store had it.
func (s *Store) reuse(w *work, digest v1.Hash, size int64) (bool, error) {
	if err := w.blobs().link(s.sharedBlobs().path(digest), digest); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	stat, err := os.Stat(w.blobs().path(digest))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case stat.Size() == size:
		return true, nil
	case s.dropIfDamaged(w.blobs(), digest):
		return false, os.Remove(w.blobs().path(digest))
	}
	return false, wrongSize(digest, stat.Size(), size)
}

func wrongSize(digest v1.Hash, size, promised int64) error {
	return fmt.Errorf("%w %s: it has %d bytes, and the manifest says %d", source.ErrDigest, digest, size, promised)
}

// dropIfDamaged checks a blob against its digest. One that the disk has damaged is shared no more, so a pull fetches it again.
func (s *Store) dropIfDamaged(b blobFolder, digest v1.Hash) bool {
	f, err := os.Open(b.path(digest))
	if err != nil {
		return false
	}
	defer f.Close()
	if _, err := io.Copy(io.Discard, source.Verify(f, digest, -1)); !errors.Is(err, source.ErrDigest) {
		return false
	}
	damaged, _ := f.Stat()
	if shared, _ := os.Stat(s.sharedBlobs().path(digest)); os.SameFile(damaged, shared) {
		_ = os.Remove(s.sharedBlobs().path(digest))
	}
	return true
}

// writeBlob stores in w what write produces, under the digest that it returns.
func (s *Store) writeBlob(w *work, write func(*os.File) (v1.Hash, error)) error {
	f, err := os.CreateTemp(w.dir, "blob")
	if err != nil {
		return err
	}
	defer f.Close()
	defer os.Remove(f.Name())
	digest, err := write(f)
	if err != nil {
		return err
	}
	stat, err := f.Stat()
	if err != nil {
		return err
	}
	if had, err := s.reuse(w, digest, stat.Size()); had || err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	return w.blobs().link(f.Name(), digest)
}

func (s *Store) writeDocument(w *work, doc source.Document) error {
	return s.writeBlob(w, func(f *os.File) (v1.Hash, error) {
		_, err := f.Write(doc.Data)
		return doc.Digest, err
	})
}

// copyLayers copies layers from the user's files. It never links them, as a sandbox may be able to write those.
func (s *Store) copyLayers(ctx context.Context, w *work, layers []source.Layer, progress Progress) error {
	missing, size, err := s.missingLayers(w, layers)
	if err != nil {
		return err
	}
	meter := &meter{total: size, report: progress}
	for _, layer := range missing {
		err := s.writeBlob(w, func(f *os.File) (v1.Hash, error) {
			r, _, err := layer.Open(ctx, 0)
			if err != nil {
				return layer.Digest, err
			}
			defer r.Close()
			size, err := io.Copy(io.MultiWriter(s.guard(ctx, f), meter), source.Verify(r, layer.Digest, layer.Size))
			if err == nil && size != layer.Size {
				err = wrongSize(layer.Digest, size, layer.Size)
			}
			return layer.Digest, err
		})
		if err != nil {
			return fmt.Errorf("copy a layer: %w", err)
		}
	}
	return nil
}

// missingLayers links into w the layers that the store has, and returns the others, each once, with their total size.
func (s *Store) missingLayers(w *work, layers []source.Layer) (missing []source.Layer, size int64, err error) {
	sizes := map[v1.Hash]int64{}
	for _, layer := range layers {
		if earlier, seen := sizes[layer.Digest]; seen && earlier != layer.Size {
			return nil, 0, fmt.Errorf("its manifest gives layer %s two sizes", layer.Digest)
		} else if seen {
			continue
		}
		sizes[layer.Digest] = layer.Size
		had, err := s.reuse(w, layer.Digest, layer.Size)
		if err != nil {
			return nil, 0, err
		}
		if !had {
			missing, size = append(missing, layer), size+layer.Size
		}
	}
	if size > s.limits.Bytes {
		return nil, 0, fmt.Errorf("%w: its layers are over %d MiB", unpack.ErrLimit, s.limits.Bytes>>20)
	}
	return missing, size, nil
}

// guardedFile writes to a file until its context ends or the disk is nearly full.
type guardedFile struct {
	ctx            context.Context
	file           *os.File
	keepFree, room int64
}

func (s *Store) guard(ctx context.Context, f *os.File) io.Writer {
	return &guardedFile{ctx: ctx, file: f, keepFree: s.limits.KeepFree}
}

func (g *guardedFile) Write(p []byte) (int, error) {
	if err := g.ctx.Err(); err != nil {
		return 0, err
	}
	if g.room -= int64(len(p)); g.room < 0 {
		var disk unix.Statfs_t
		if err := unix.Fstatfs(int(g.file.Fd()), &disk); err != nil {
			return 0, err
		}
		// Others write to the disk too, so the figure is not trusted for long.
		g.room = min(int64(disk.Bavail)*disk.Bsize-g.keepFree-int64(len(p)), 16<<20)
		if g.room < 0 && disk.Blocks > 0 {
			return 0, fmt.Errorf("%w: it would leave under %d MiB of the disk free; make room, as with `glassroom image prune`",
				unpack.ErrLimit, g.keepFree>>20)
		}
	}
	return g.file.Write(p)
}
