package local

import (
	"context"
	"slices"
	"sync"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
)

type storedSnapshot struct {
	*fleet.Snapshot
	// inUse is read-locked while a sandbox starts from the snapshot.
	inUse sync.RWMutex
}

func (b *Backend) folderOf(s *fleet.Snapshot) string {
	if s.Temporary {
		return b.path("scratch", s.Folder)
	}
	return b.path("snapshots", s.Folder)
}

func (s *sandbox) Save(ctx context.Context, key keys.Key, description *fleet.Snapshot) error {
	b, dir := s.backend, s.backend.folderOf(description)
	return s.whileRunning(func() error {
		options := glassroom.SnapshotOptions{FilesOnly: description.FilesOnly}
		if description.IsCounted() {
			if err := b.takeStored(key); err != nil {
				return err
			}
		}
		if !description.Temporary {
			options.Then = func() error { return writeAbout(b, dir, description, description.Template) }
		}
		if err := s.run.Save(ctx, stateIn(dir), options); err != nil {
			b.discardSnapshot(description)
			return err
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.snapshots[description.Folder] = &storedSnapshot{Snapshot: description}
		return nil
	})
}

// lockSnapshot returns a snapshot with inUse read-locked, or nil.
func (b *Backend) lockSnapshot(folder string) *storedSnapshot {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.snapshots[folder]
	if s != nil {
		s.inUse.RLock() // no writer waits for one that is still in the map
	}
	return s
}

// keptSnapshots returns every key's, but for the temporary ones.
func (b *Backend) keptSnapshots() (list []*fleet.Snapshot) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.snapshots {
		if !s.Temporary {
			list = append(list, s.Snapshot)
		}
	}
	return list
}

func (b *Backend) ListSnapshots(_ context.Context, key keys.Key, _ string) ([]*fleet.Snapshot, error) {
	return slices.DeleteFunc(b.keptSnapshots(), func(s *fleet.Snapshot) bool { return s.Owner != key.ID }), nil
}

func (b *Backend) RemoveSnapshot(_ context.Context, description *fleet.Snapshot) error {
	b.mu.Lock()
	s := b.snapshots[description.Folder]
	delete(b.snapshots, description.Folder)
	b.mu.Unlock()
	if s != nil {
		s.inUse.Lock()
		defer s.inUse.Unlock()
		b.discardSnapshot(s.Snapshot)
	}
	return nil
}

func (b *Backend) discardSnapshot(s *fleet.Snapshot) {
	b.discard(b.folderOf(s))
	if s.IsCounted() {
		b.addStored(s.Owner, -1)
	}
}
