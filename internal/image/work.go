package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// lock takes the flock of a folder. It fails with fs.ErrNotExist if the folder
// was moved away while it waited.
func lock(ctx context.Context, dir string, how int) (release func(), err error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	release = func() {
		// A child between fork and exec holds a copy, so closing is not enough.
		_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
		f.Close()
	}
	// A blocking flock could not be cancelled.
	for pause := time.Millisecond; err == nil; pause = min(2*pause, 100*time.Millisecond) {
		if err = unix.Flock(int(f.Fd()), how|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) || how&unix.LOCK_NB != 0 {
			break
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		err = ctx.Err()
	}
	if err == nil {
		locked, _ := f.Stat()
		if now, _ := os.Stat(dir); !os.SameFile(locked, now) {
			err = fs.ErrNotExist
		}
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// work is a private folder in which an image is made or taken apart.
type work struct {
	dir     string
	release func()
}

// newWork also clears away what killed processes left.
func (s *Store) newWork(ctx context.Context) (*work, error) {
	if _, err := s.names(); err != nil {
		return nil, err // touch nothing in a store of another version
	}
	if err := errors.Join(os.MkdirAll(s.path("work"), 0o700), os.MkdirAll(s.path("sha256"), 0o700)); err != nil {
		return nil, err
	}
	unlock, err := lock(ctx, s.path(), unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer unlock()
	others, _ := os.ReadDir(s.path("work"))
	for _, other := range others {
		dir := s.path("work", other.Name())
		if release, err := lock(ctx, dir, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			(&work{dir, release}).discard()
		}
	}
	dir, err := os.MkdirTemp(s.path("work"), "")
	if err != nil {
		return nil, err
	}
	release, err := lock(ctx, dir, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	return &work{dir, release}, nil
}

func (w *work) discard() {
	_ = store.RemoveTree(w.dir) // what stays is tried again by the next newWork
	w.release()
}

// root is where the image's files go.
func (w *work) root() string { return filepath.Join(w.dir, "image", "root") }

// fill lets build write the image's files.
func (w *work) fill(limits unpack.Limits, build func(*unpack.Tree) error) error {
	if err := errors.Join(os.MkdirAll(w.root(), 0o700), os.Chmod(w.root(), 0o755)); err != nil {
		return err
	}
	tree, err := unpack.Open(w.root(), limits)
	if err != nil {
		return err
	}
	defer tree.Close()
	return build(tree)
}

// publish moves a finished image into the store under a name. If the store has
// that digest already, only the name is new.
func (s *Store) publish(ctx context.Context, w *work, info Info, name string) (Info, error) {
	info.V, info.Added = formatVersion, time.Now().UTC()
	made := filepath.Dir(w.root())
	err := w.fill(s.limits, func(tree *unpack.Tree) (err error) {
		if info.Size, err = tree.Size(); err != nil {
			return err
		}
		if err := writeJSON(filepath.Join(made, "image.json"), info); err != nil {
			return err
		}
		// Nothing checks these files again, so a crash must not leave them half written.
		return tree.Sync()
	})
	if err != nil {
		return Info{}, err
	}
	info.Names = []string{name}
	return info, s.change(ctx, func(names map[string]string) error {
		names[name] = info.Digest
		if err := os.Rename(made, s.dirOf(info.Digest)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
}
