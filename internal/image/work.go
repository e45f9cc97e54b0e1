package image

import (
	"context"
	"os"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// work is a private folder in which an image is made or taken apart.
type work struct {
	dir  string
	lock *filelock.File
}

// newWork also clears away what killed processes left.
func (s *Store) newWork(ctx context.Context) (*work, error) {
	if _, err := s.names(); err != nil {
		return nil, err // touch nothing in a store of another version
	}
	for _, dir := range []string{"work", "sha256", "blobs", "downloads", "roots", "steps"} {
		if err := os.MkdirAll(s.path(dir), 0o700); err != nil {
			return nil, err
		}
	}
	turn, err := filelock.Wait(ctx, s.path(), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	others, _ := os.ReadDir(s.path("work"))
	for _, other := range others {
		dir := s.path("work", other.Name())
		if lock, err := filelock.Try(dir, os.O_RDONLY); err == nil {
			(&work{dir, lock}).discard()
		}
	}
	dir, err := os.MkdirTemp(s.path("work"), "")
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(string((&work{dir: dir}).blobs()), 0o700); err != nil {
		return nil, err
	}
	lock, err := filelock.Wait(ctx, dir, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return &work{dir, lock}, nil
}

func (w *work) discard() {
	_ = store.RemoveTree(w.dir) // what stays is tried again by the next newWork
	w.lock.Close()
}

// image is the folder that becomes sha256/HEX.
func (w *work) image() string { return filepath.Join(w.dir, "image") }

// blobs is where the new image's blobs go.
func (w *work) blobs() blobFolder { return blobsIn(w.image()) }

// takeTurn lets one process at a time do the slow work that belongs to a digest. Turns must not be nested.
func (s *Store) takeTurn(ctx context.Context, hex string) (*filelock.File, error) {
	turn := s.path("pulls", hex[:2])
	if err := os.MkdirAll(turn, 0o700); err != nil {
		return nil, err
	}
	return filelock.Wait(ctx, turn, os.O_RDONLY)
}
