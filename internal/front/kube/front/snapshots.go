package front

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

func (s *sandbox) Save(ctx context.Context, key keys.Key, snapshot *fleet.Snapshot) error {
	f, ctx := s.front, context.WithoutCancel(ctx)
	if s.Phase != running {
		return fleet.ErrPaused
	}
	r := record{Phase: saving, Since: time.Now(), Snapshot: snapshot, Saved: snapshot.Folder, Lineage: s.Lineage}
	if snapshot.IsCounted() {
		r.StoreTicket = rand.Text()
	}
	// The record comes first, so that no sweep takes the folder.
	r, err := f.insert(ctx, r)
	if err != nil {
		return err
	}
	if snapshot.Temporary {
		err = s.saveTo(ctx, snapshot)
	} else {
		err = s.keep(ctx, key, r)
	}
	if err != nil {
		f.warn("deleting "+r.name(), f.RemoveSnapshot(ctx, snapshot))
	}
	return err
}

// keep takes a snapshot's record from saving to stored, within the key's quota.
func (s *sandbox) keep(ctx context.Context, key keys.Key, r record) error {
	if r.Snapshot.IsCounted() {
		if err := s.front.checkTicket(ctx, key, r, storeQuota, fleet.CheckStored); err != nil {
			return err
		}
	}
	if err := s.saveTo(ctx, r.Snapshot); err != nil {
		return err
	}
	_, err := s.front.update(ctx, r, always, func(next *record) { next.Phase = stored })
	return err
}

// saveTo has the pod save its sandbox, and moves that out of the pod's reach.
func (s *sandbox) saveTo(ctx context.Context, snapshot *fleet.Snapshot) error {
	return s.whileRunning(ctx, func() error {
		if _, err := s.call(ctx, wire.Request{Op: wire.OpSave, Folder: snapshot.Folder, FilesOnly: snapshot.FilesOnly}); err != nil {
			return err
		}
		found, err := s.front.volume.collect(s.Pod.ID, snapshot.Folder, snapshot.Folder)
		if !found {
			return errors.Join(errors.New("what the pod saved is not on the fronts' volume; all must mount the same one"), err)
		}
		return nil
	})
}

// ListSnapshots asks the API server nothing for a create from a template. A snapshot
// is in every cache, as saving, well before its client is told of it.
func (f *Front) ListSnapshots(ctx context.Context, key keys.Key, id string) (list []*fleet.Snapshot, err error) {
	name, _, _ := strings.Cut(id, ":")
	if _, err := f.Template(name); err == nil {
		hasID := func(m cached) bool { return m.Snapshot != nil && m.Snapshot.ID == id && m.owner() == key.ID }
		if len(f.records.Where(hasID)) == 0 {
			return nil, nil
		}
	}
	all, err := f.readAll(ctx, snapshotKind, key.ID)
	for _, r := range all {
		if r.Phase == stored {
			list = append(list, r.Snapshot)
		}
	}
	return list, err
}

func (f *Front) RemoveSnapshot(ctx context.Context, snapshot *fleet.Snapshot) error {
	r, err := f.read(ctx, snapshotName(snapshot))
	if err == nil {
		_, err = ignoreChanged(f.remove(ctx, r, always))
	}
	return err
}
