package image

import (
	"context"
	"fmt"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/image/source"
)

// Pull fetches what the store lacks of the image that a name stands for in its registry now, and unpacks it.
func (s *Store) Pull(ctx context.Context, name string, opts Options) (Info, error) {
	return s.pull(ctx, name, opts, true)
}

// Fetch is Pull without the unpacking, which is left to the image's first use as a root.
func (s *Store) Fetch(ctx context.Context, name string, opts Options) (Info, error) {
	return s.pull(ctx, name, opts, false)
}

func (s *Store) pull(ctx context.Context, name string, opts Options, unpack bool) (Info, error) {
	ref, short, err := parseName(name)
	if err != nil {
		return Info{}, err
	}
	img, err := source.Registry(ctx, ref, opts.Caller, opts.Transport)
	if err != nil {
		return Info{}, fmt.Errorf("pull %s: %w", short, err)
	}
	info, err := s.add(ctx, img, publication{name: short, origin: "pull", unpack: unpack, keepName: opts.KeepName}, func(w *work) error {
		return s.downloadLayers(ctx, w, img.Layers, opts)
	})
	if err != nil {
		return Info{}, fmt.Errorf("pull %s: %w", short, err)
	}
	s.forgetDownloads(img.Layers)
	return info, nil
}

// Push sends a stored image to a registry under a name, and returns the digest by which it can be pulled from there.
func (s *Store) Push(ctx context.Context, digest, name string, caller Caller) (string, error) {
	ref, _, err := parseName(name)
	if err != nil {
		return "", err
	}
	content, err := s.Content(ctx, digest)
	if err != nil {
		return "", err
	}
	defer content.Close()
	if err := source.Push(ctx, ref, content, caller); err != nil {
		return "", fmt.Errorf("push %s: %w", name, err)
	}
	pushed, err := content.Digest()
	return pushed.String(), err
}

// add stores an image, whose layers getLayers puts in a work folder.
func (s *Store) add(ctx context.Context, img *source.Image, p publication, getLayers func(*work) error) (Info, error) {
	work, err := s.newWork(ctx)
	if err != nil {
		return Info{}, err
	}
	defer work.discard()
	if err := getLayers(work); err != nil {
		return Info{}, err
	}
	var layers []layer
	for _, l := range img.Layers {
		layers = stack(layers, layer{Digest: l.Digest, Size: l.Size, DiffID: l.DiffID})
	}
	r, err := s.newRecord(work, img, layers)
	if err != nil {
		return Info{}, err
	}
	return s.publish(ctx, work, r, p)
}

// meter reports the bytes that are written to it.
type meter struct {
	mu          sync.Mutex
	done, total int64
	report      Progress
}

func (m *meter) add(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.done += n; m.report != nil && n != 0 {
		m.report(m.done, m.total)
	}
}

func (m *meter) Write(p []byte) (int, error) {
	m.add(int64(len(p)))
	return len(p), nil
}
