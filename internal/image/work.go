package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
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
	if err := errors.Join(os.MkdirAll(s.path("work"), 0o700), os.MkdirAll(s.path("sha256"), 0o700)); err != nil {
		return nil, err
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
