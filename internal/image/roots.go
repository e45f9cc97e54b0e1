package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// rootID names the root that a stack of layers unpacks to, however they are compressed.
func rootID(layers []layer) string { return rootIDs(layers)[len(layers)] }

// rootIDs has at index n the rootID of the first n layers.
func rootIDs(layers []layer) []string {
	ids := []string{fmt.Sprintf("%x", sha256.Sum256(nil))}
	for n, layer := range layers {
		ids = append(ids, fmt.Sprintf("%x", sha256.Sum256([]byte(ids[n]+" "+layer.DiffID.String()))))
	}
	return ids
}

// rootRecord is a root's root.json.
type rootRecord struct {
	V    int   `json:"v"`
	Size int64 `json:"size"`
}

func (s *Store) rootSize(id string) (int64, error) {
	r, err := readVersioned[rootRecord](s.path("roots", id, "root.json"), rootVersion)
	return r.Size, err
}

func (s *Store) hasRoot(id string) bool {
	_, err := os.Lstat(s.path("roots", id))
	return err == nil
}

// lockRoot keeps a root as it is until the lock is closed. It gives fs.ErrNotExist if that root is not unpacked.
func (s *Store) lockRoot(ctx context.Context, id string) (*filelock.File, error) {
	lock, err := filelock.WaitShared(ctx, s.path("roots", id))
	if err != nil {
		return nil, err
	}
	if _, err := s.rootSize(id); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// addRoot gives a locked image its root, which it unpacks if need be.
func (s *Store) addRoot(ctx context.Context, img *lockedImage) error {
	if img.OwnRoot {
		img.root = filepath.Join(s.dirOf(img.Digest), "root")
		return nil
	}
	lock, err := s.openRoot(ctx, blobsIn(s.dirOf(img.Digest)), img.Layers)
	if err != nil {
		return err
	}
	releaseImage := img.release
	img.root = s.path("roots", rootID(img.Layers), "root")
	img.release = func() {
		lock.Close()
		releaseImage()
	}
	return nil
}

// openRoot is lockRoot for a stack of layers, of which it unpacks as few as it can.
func (s *Store) openRoot(ctx context.Context, blobs blobFolder, layers []layer) (*filelock.File, error) {
	ids := rootIDs(layers)
	id := ids[len(layers)]
	if lock, err := s.lockRoot(ctx, id); !errors.Is(err, fs.ErrNotExist) {
		return lock, err
	}
	for n := len(layers) - 1; n > 0 && !s.hasRoot(ids[n]); n-- {
		if layers[n-1].Base {
			base, err := s.openRoot(ctx, blobs, layers[:n])
			if err != nil {
				return nil, err
			}
			defer base.Close()
			break
		}
	}
	work, err := s.newWork(ctx)
	if err != nil {
		return nil, err
	}
	defer work.discard()
	turn, err := s.takeTurn(ctx, id)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	if lock, err := s.lockRoot(ctx, id); !errors.Is(err, fs.ErrNotExist) {
		return lock, err
	}
	if err := s.unpackLayers(ctx, work, blobs, layers); err != nil {
		return nil, err
	}
	return s.publishRoot(ctx, work, id)
}

// start is what the unpacking of a root begins with.
type start struct {
	layers  int    // how many it has already
	size    int64  // of their files
	share   string // a root to link those from; empty if they are in the work folder
	release func()
}

func (s *Store) unpackLayers(ctx context.Context, w *work, blobs blobFolder, layers []layer) error {
	from, err := s.findStart(ctx, w, layers)
	if err != nil {
		return err
	}
	defer from.release()
	if err := s.unpackFrom(ctx, w, blobs, layers, from); !errors.Is(err, syscall.EMLINK) {
		return err
	}
	// So many roots share a file that it takes no more links. This one gets its own.
	if err := store.RemoveTree(w.tree()); err != nil {
		return err
	}
	return s.unpackFrom(ctx, w, blobs, layers, start{})
}

func (s *Store) unpackFrom(ctx context.Context, w *work, blobs blobFolder, layers []layer, from start) error {
	limits := s.limitsFor(totalWeight(layers))
	limits.Bytes = max(limits.Bytes-from.size, 0)
	return w.fill(limits, func(tree *unpack.Tree) error {
		if len(layers) == 0 {
			return tree.Apply(ctx, strings.NewReader(""), unpack.OCI) // so that it has all that unpacking puts beside a root
		}
		if from.share != "" {
			if err := tree.Share(ctx, from.share); err != nil {
				return fmt.Errorf("link the files of its first layers: %w", err)
			}
		}
		for i := from.layers; i < len(layers); i++ {
			err := applyLayer(ctx, tree, blobs, layers[i])
			if err != nil && ctx.Err() == nil && s.dropIfDamaged(blobs, layers[i].Digest) {
				err = errors.New("the stored copy is damaged; pull, import or build the image again")
			}
			if err != nil {
				return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
			}
		}
		return nil
	})
}

// findStart looks for the root that has the most of these layers.
func (s *Store) findStart(ctx context.Context, w *work, layers []layer) (start, error) {
	ids := rootIDs(layers)
	for n := len(layers) - 1; n > 0; n-- {
		size, err := s.rootSize(ids[n])
		if err != nil {
			continue
		}
		if !layers[n-1].Base && s.takeRoot(ctx, w, ids[n]) {
			return start{layers: n, size: size, release: func() {}}, nil
		}
		if lock, err := s.lockRoot(ctx, ids[n]); err == nil {
			return start{n, size, s.path("roots", ids[n], "root"), func() { lock.Close() }}, nil
		}
	}
	if len(layers) > 0 && layers[0].From != "" {
		if old, err := s.lockImage(ctx, layers[0].From); err == nil && old.OwnRoot {
			return start{1, old.Size, filepath.Join(s.dirOf(old.Digest), "root"), old.release}, nil
		} else if err == nil {
			old.release()
		}
	}
	return start{release: func() {}}, ctx.Err()
}

// takeRoot moves into w a root that nothing needs, such as that of a build's
// last step. The next step then costs only its own layer. All that is beside root/
// moves too, and unpack.Open must go on from it.
func (s *Store) takeRoot(ctx context.Context, w *work, id string) bool {
	turn, err := filelock.Wait(ctx, s.path(), os.O_RDONLY)
	if err != nil {
		return false
	}
	defer turn.Close()
	records, err := s.records()
	return err == nil && !neededRoots(records)[id] && moveUnlessLocked(s.path("roots", id), w.tree()) == nil
}

// neededRoots returns the roots of listed images, and the bases of all.
func neededRoots(records []record) map[string]bool {
	needed := map[string]bool{}
	for _, r := range records {
		if r.OwnRoot {
			continue
		}
		for n, id := range rootIDs(r.Layers) {
			if n == len(r.Layers) && !r.Step || n > 0 && r.Layers[n-1].Base {
				needed[id] = true
			}
		}
	}
	return needed
}

func applyLayer(ctx context.Context, tree *unpack.Tree, blobs blobFolder, l layer) error {
	archive, err := openLayer(blobs, l)
	if err != nil {
		return err
	}
	defer archive.Close()
	return tree.Apply(ctx, archive, unpack.OCI)
}

// limitsFor stops a decompression bomb long before it reaches the general limit.
// Real images grow about threefold.
func (s *Store) limitsFor(stored int64) unpack.Limits {
	const anyImage, mostGrowth = 1 << 30, 100
	limits := s.limits
	limits.Bytes = min(limits.Bytes, anyImage+mostGrowth*min(stored, limits.Bytes))
	return limits
}

// tree is the folder that becomes roots/HEX.
func (w *work) tree() string { return filepath.Join(w.dir, "tree") }

// root is where the files go.
func (w *work) root() string { return filepath.Join(w.tree(), "root") }

// fill lets build write a root's files.
func (w *work) fill(limits unpack.Limits, build func(*unpack.Tree) error) error {
	if err := errors.Join(os.MkdirAll(w.root(), 0o700), os.Chmod(w.root(), 0o755)); err != nil {
		return err
	}
	tree, err := unpack.Open(w.root(), limits)
	if err != nil {
		return err
	}
	return errors.Join(build(tree), tree.Close())
}

// publishRoot moves the finished root of w into the store, and locks it. If that root is there already, it stays.
func (s *Store) publishRoot(ctx context.Context, w *work, id string) (*filelock.File, error) {
	err := w.fill(s.limits, func(tree *unpack.Tree) error {
		size, err := tree.Size()
		if err != nil {
			return err
		}
		if err := writeJSON(filepath.Join(w.tree(), "root.json"), rootRecord{V: rootVersion, Size: size}); err != nil {
			return err
		}
		// Nothing checks these files again, so a crash must not leave them half written.
		return tree.Sync()
	})
	if err != nil {
		return nil, err
	}
	lock, err := filelock.WaitShared(ctx, w.tree())
	if err != nil {
		return nil, err
	}
	if err = os.Rename(w.tree(), s.path("roots", id)); err == nil {
		return lock, nil
	}
	lock.Close()
	if errors.Is(err, fs.ErrExist) {
		return s.lockRoot(ctx, id)
	}
	return nil, err
}
