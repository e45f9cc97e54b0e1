package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Remember makes Cached return a stored image under one more key.
func (s *Store) Remember(key, digest string) error {
	return writeJSON(s.stepFile(key), step{V: stepVersion, Digest: digest})
}

// CacheFolder is a folder that builds keep between their steps, and that enters no image.
// While one step has it, it lies in work/, so that a process which is killed leaves nothing half written.
type CacheFolder struct {
	work *work
	kept string
}

// TakeCacheFolder returns the folder that was last kept under a key. It is empty
// if there is none, if another step has it, or with fresh.
func (s *Store) TakeCacheFolder(ctx context.Context, key string, fresh bool) (*CacheFolder, error) {
	work, err := s.newWork(ctx)
	if err != nil {
		return nil, err
	}
	c := &CacheFolder{work, s.path("mounts", fmt.Sprintf("%x", sha256.Sum256([]byte(key))))}
	if !fresh {
		err = os.Rename(c.kept, c.Dir())
	}
	if fresh || errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(os.Mkdir(c.Dir(), 0o755), os.Chmod(c.Dir(), 0o755))
	}
	if err != nil {
		work.discard()
		return nil, err
	}
	return c, nil
}

// Dir is where it is on the host.
func (c *CacheFolder) Dir() string { return filepath.Join(c.work.dir, "cache") }

// Keep gives it back, in place of any other under its key.
func (c *CacheFolder) Keep() error {
	defer c.work.discard()
	_ = os.Rename(c.kept, filepath.Join(c.work.dir, "replaced")) // usually there is none
	// A folder can be moved only if its owner may write it.
	err := errors.Join(os.MkdirAll(filepath.Dir(c.kept), 0o700), os.Chmod(c.Dir(), 0o755), os.Rename(c.Dir(), c.kept))
	if errors.Is(err, fs.ErrExist) {
		return nil // another step was quicker
	}
	return err
}

// Drop deletes it.
func (c *CacheFolder) Drop() { c.work.discard() }

// sweepCacheFolders moves away those that no step has.
func (s *Store) sweepCacheFolders(trash string) error {
	return ignoreBusy(os.Rename(s.path("mounts"), filepath.Join(trash, "mounts")))
}

// CheckName says whether a new image may have a name, so that a build need not fail at its end.
func CheckName(name string) error {
	_, err := parseNewName(name)
	return err
}
