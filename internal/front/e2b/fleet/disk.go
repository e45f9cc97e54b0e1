package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const (
	aboutVersion = 1
	aboutFile    = "about.json"
	stateFolder  = "state"
)

// keep stores a run in dir. The description comes last, so a folder without one is unfinished.
func keep[T About | *Snapshot](ctx context.Context, f *Fleet, r *Run, dir string, how saving, description T) error {
	data, err := json.Marshal(description)
	if err = errors.Join(err, os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	how.Then = func() error { return atomicfile.Write(filepath.Join(dir, aboutFile), data) }
	if err = f.save(ctx, r, filepath.Join(dir, stateFolder), how); err != nil {
		f.discard(dir)
	}
	return err
}

// discard takes a folder away at once, and frees its space in the background.
func (f *Fleet) discard(dir string) {
	aside := f.path("scratch", NewID())
	if os.Rename(dir, aside) != nil || f.begin() != nil {
		// Close empties scratch.
		f.warn("deleting a snapshot", store.RemoveTree(dir))
		return
	}
	go func() {
		defer f.work.Done()
		f.warn("deleting a snapshot", store.RemoveTree(aside))
	}()
}

func (f *Fleet) load() error {
	if err := store.RemoveTree(f.path("scratch")); err != nil {
		return err
	}
	for _, name := range []string{"scratch", "paused", "snapshots"} {
		if err := os.MkdirAll(f.path(name), 0o700); err != nil {
			return err
		}
	}
	runs := f.records.load(f)
	defer f.endings.load(f, runs) // once it is known which sandboxes are left
	return errors.Join(
		loadEach(f, "paused", func(folder string, a *About) bool {
			ok := a.V == aboutVersion && a.ID == folder
			if ok {
				f.addStored(a.Owner, 1)
				f.sandboxes[a.ID] = f.newSandbox(*a)
			}
			return ok
		}),
		loadEach(f, "snapshots", func(folder string, snapshot *Snapshot) bool {
			ok := snapshot.V == aboutVersion && snapshot.Folder == folder
			if ok {
				f.addStored(snapshot.Owner, 1)
				f.addSnapshot(snapshot)
			}
			return ok
		}))
}

// loadEach offers each finished folder to take, and removes the unfinished. One
// that cannot be read is left as it is.
func loadEach[T About | Snapshot](f *Fleet, kind string, take func(folder string, description *T) bool) error {
	entries, err := os.ReadDir(f.path(kind))
	for _, entry := range entries {
		dir, description := f.path(kind, entry.Name()), new(T)
		data, err := os.ReadFile(filepath.Join(dir, aboutFile))
		if errors.Is(err, fs.ErrNotExist) {
			f.warn("cleaning up", store.RemoveTree(dir))
		} else if err != nil || json.Unmarshal(data, description) != nil || !take(entry.Name(), description) {
			f.config.Notice(fmt.Sprintf("%s is damaged, or of a newer glassroom, and is left alone", dir))
		}
	}
	return err
}
