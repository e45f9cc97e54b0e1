package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/image/source"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
)

// Pull fetches an image from its registry, unless the store has the content
// that the name stands for there now.
func (s *Store) Pull(ctx context.Context, name string, opts Options) (Info, error) {
	ref, short, err := parseName(name)
	if err != nil {
		return Info{}, err
	}
	var info Info
	img, err := source.Registry(ctx, ref, opts.Caller)
	if err == nil {
		info, err = s.add(ctx, img, short, "pull", opts.Progress)
	}
	if err != nil {
		return Info{}, fmt.Errorf("pull %s: %w", short, err)
	}
	return info, nil
}

// add unpacks an image into the store.
func (s *Store) add(ctx context.Context, img *source.Image, name, origin string, progress Progress) (Info, error) {
	work, err := s.newWork(ctx)
	if err != nil {
		return Info{}, err
	}
	defer work.discard()
	turn := s.path("pulls", img.Digest[len(digestPrefix):][:2])
	if err := os.MkdirAll(turn, 0o700); err != nil {
		return Info{}, err
	}
	lock, err := filelock.Wait(ctx, turn, os.O_RDONLY)
	if err != nil {
		return Info{}, err
	}
	defer lock.Close()
	if have, err := s.lockImage(ctx, img.Digest); err == nil {
		defer have.release()
		have.Names = []string{name}
		return have.Info, s.change(ctx, func(names map[string]string) error {
			names[name] = img.Digest
			return nil
		})
	} else if !errors.Is(err, ErrNotFound) {
		return Info{}, err
	}
	meter := &meter{report: progress}
	for _, layer := range img.Layers {
		meter.total += layer.Size
	}
	err = work.fill(s.limitsFor(meter.total), func(tree *unpack.Tree) error {
		for i, layer := range img.Layers {
			if err := applyLayer(ctx, tree, layer, meter); err != nil {
				return fmt.Errorf("layer %d of %d: %w", i+1, len(img.Layers), err)
			}
		}
		return nil
	})
	if err != nil {
		return Info{}, err
	}
	return s.publish(ctx, work, Info{Digest: img.Digest, Origin: origin, Env: img.Env, Dir: img.Dir}, name)
}

// limitsFor stops a decompression bomb long before it reaches the general limit.
// Real images grow about threefold.
func (s *Store) limitsFor(stored int64) unpack.Limits {
	const anyImage, mostGrowth = 1 << 30, 100
	limits := s.limits
	limits.Bytes = min(limits.Bytes, anyImage+mostGrowth*min(stored, limits.Bytes))
	return limits
}

func applyLayer(ctx context.Context, tree *unpack.Tree, layer source.Layer, meter *meter) error {
	blob, err := layer.Open()
	if err != nil {
		return err
	}
	defer blob.Close()
	stored := io.TeeReader(blob, meter)
	archive, err := unpack.Decompress(stored)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := tree.Apply(ctx, layer.CheckUnpacked(archive), unpack.OCI); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, stored) // the digest is checked at the end
	return err
}

// meter reports the bytes that are written to it.
type meter struct {
	done, total int64
	report      Progress
}

func (m *meter) Write(p []byte) (int, error) {
	if m.done += int64(len(p)); m.report != nil {
		m.report(m.done, m.total)
	}
	return len(p), nil
}
