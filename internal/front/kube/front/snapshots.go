package front

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

func (r record) asOrigin() origin {
	if r.Snapshot == nil {
		return origin{}
	}
	return origin{r.Saved, r.Lineage, r.Snapshot.FilesOnly}
}

// save returns the record of a copy of the sandbox, which is still called saving.
// It counts against the key's quota if it is to be kept.
func (s *sandbox) save(ctx context.Context, key keys.Key, snapshot *fleet.Snapshot, kept bool) (r record, err error) {
	f, ctx := s.front, context.WithoutCancel(ctx)
	if s.Phase != running {
		return r, fleet.ErrPaused(s.id, http.StatusConflict)
	}
	r = record{Phase: saving, Since: time.Now(), Snapshot: snapshot, Saved: snapshot.Folder, Lineage: s.Lineage}
	if snapshot.Created = r.Since.UTC(); kept {
		r.StoreTicket = rand.Text()
	}
	// The record comes first, so that no sweep takes the folder.
	if r, err = f.insert(ctx, r); err != nil {
		return r, err
	}
	if kept {
		err = f.admitStored(ctx, key, r)
	}
	if err == nil {
		err = s.whileRunning(ctx, http.StatusConflict, func() error {
			if _, err := s.ask(ctx, wire.Request{Op: wire.OpSave, Folder: r.Saved}); err != nil {
				return err
			} else if found, err := f.volume.collect(s.Berth.Name, r.Saved, r.Saved); !found {
				return errors.Join(errors.New("what the pod saved is not on the fronts' volume; all must mount the same one"), err)
			}
			return nil
		})
	}
	if err != nil {
		f.drop(ctx, r)
	}
	return r, err
}

// drop removes a record for which no client waits.
func (f *Front) drop(ctx context.Context, r record) {
	_, err := lenient(f.remove(context.WithoutCancel(ctx), r, always))
	f.warn("deleting "+r.name(), err)
}

func (s *sandbox) Snapshot(ctx context.Context, key keys.Key, name string, filesOnly bool) (*fleet.Snapshot, error) {
	f, ctx := s.front, context.WithoutCancel(ctx)
	snapshot, err := fleet.NewSnapshot(s.About, name, filesOnly)
	if err != nil {
		return nil, err
	}
	r, err := s.save(ctx, key, snapshot, true)
	if err == nil {
		_, err = f.change(ctx, r, func(next *record) bool { next.Phase = stored; return true })
	}
	if err != nil {
		return nil, err
	}
	all, err := f.snapshotsNamed(ctx, key, snapshot.ID)
	for _, replaced := range all[min(1, len(all)):] {
		f.drop(ctx, replaced)
	}
	return snapshot, err
}

func (s *sandbox) Fork(ctx context.Context, key keys.Key, copies int, timeout time.Duration) ([]fleet.Forked, error) {
	f := s.front
	p, err := f.plans()
	if err != nil {
		return nil, err
	}
	snapshot, err := fleet.NewSnapshot(s.About, "", false)
	if err = errors.Join(err, fleet.CheckTimeout(timeout, p.policy.Limits.Time)); err != nil {
		return nil, err
	}
	r, err := s.save(ctx, key, snapshot, false)
	if err != nil {
		return nil, err
	}
	defer f.drop(ctx, r)
	settings := s.About.Settings
	settings.Timeout = timeout
	forks := make([]fleet.Forked, copies)
	var starting sync.WaitGroup
	for i := range forks {
		starting.Go(func() {
			forks[i].Info, forks[i].Err = f.create(ctx, key, p, fleet.NewAbout(key, settings, s.About.Template), r.asOrigin())
		})
	}
	starting.Wait()
	return forks, nil
}

func (r record) isSnapshot(name string) bool {
	return r.Phase == stored && r.Snapshot.ID == fleet.SnapshotID(name)
}

// mayHaveSnapshot spares a create from a template a request to the API server.
func (f *Front) mayHaveSnapshot(key keys.Key, name string) bool {
	return len(f.records.Where(func(m mirrored) bool { return m.isSnapshot(name) && m.owner() == key.ID })) > 0
}

// snapshotsNamed returns the newest first. Any others are being replaced.
func (f *Front) snapshotsNamed(ctx context.Context, key keys.Key, name string) ([]record, error) {
	all, err := f.readAll(ctx, snapshotKind, key.ID)
	all = slices.DeleteFunc(all, func(r record) bool { return !r.isSnapshot(name) })
	slices.SortFunc(all, func(a, b record) int { return b.Snapshot.Created.Compare(a.Snapshot.Created) })
	return all, err
}

func (f *Front) findSnapshot(ctx context.Context, key keys.Key, name string) (record, error) {
	all, err := f.snapshotsNamed(ctx, key, name)
	if len(all) == 0 {
		return record{}, err
	}
	return all[0], err
}

// Snapshots returns a key's snapshots, in no order.
func (f *Front) Snapshots(ctx context.Context, key keys.Key) (list []*fleet.Snapshot, err error) {
	all, err := f.readAll(ctx, snapshotKind, key.ID)
	for _, r := range all {
		if r.Phase == stored {
			list = append(list, r.Snapshot)
		}
	}
	return list, err
}

// DeleteSnapshot leaves alone the sandboxes that were started from it.
func (f *Front) DeleteSnapshot(ctx context.Context, key keys.Key, name string) error {
	all, err := f.snapshotsNamed(ctx, key, name)
	for _, r := range all {
		_, removeErr := lenient(f.remove(ctx, r, always))
		err = errors.Join(err, removeErr)
	}
	if err != nil || len(all) > 0 {
		return err
	}
	if p, err := f.plans(); err == nil {
		if _, err := p.templateNamed(name); err == nil {
			return refusal.New(http.StatusForbidden, "%s is a template of the server; only its operator can remove it", name)
		}
	}
	return refusal.New(http.StatusNotFound, "snapshot %.140q was not found", name)
}
