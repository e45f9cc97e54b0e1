package front

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
)

// mirrored is a record, with the moments at which it drew its tickets. One that
// cannot be read does not exist.
type mirrored struct {
	record
	runMoment, storeMoment uint64
}

func (f *Front) viewRecord(object *corev1.ConfigMap, last mirrored, moment uint64) mirrored {
	r, err := f.unseal(object)
	f.warn("reading the namespace", err)
	if r.RunTicket != last.RunTicket {
		last.runMoment = moment
	}
	if r.StoreTicket != last.StoreTicket {
		last.storeMoment = moment
	}
	last.record = r
	return last
}

// A quota says how a record counts against it: its ticket, and when that was drawn.
type quota func(mirrored) (ticket string, moment uint64)

func runQuota(m mirrored) (string, uint64) {
	if m.Phase == running && time.Now().After(m.About.End) {
		return "", 0 // it is about to go
	}
	return m.RunTicket, m.runMoment
}

func storeQuota(m mirrored) (string, uint64) { return m.StoreTicket, m.storeMoment }

// held counts a key's tickets that were drawn by a moment.
func (f *Front) held(q quota, owner string, by uint64) int {
	return len(f.records.Where(func(m mirrored) bool {
		if m.owner() != owner {
			return false
		}
		ticket, moment := q(m)
		return ticket != "" && moment <= by
	}))
}

// admit reports whether the ticket that was just written to a record is within a limit.
//
// Every front sees the writes in one order. So once its mirror shows this one, it
// has all that came before, and of racing callers the first ones get the places.
func (f *Front) admit(ctx context.Context, q quota, r record, limit int) (bool, error) {
	wanted, _ := q(mirrored{record: r})
	for late := time.After(20 * time.Second); ; {
		changed := f.records.Changed()
		m, _ := f.records.Get(r.name())
		if ticket, moment := q(m); ticket == wanted {
			return f.held(q, r.owner(), moment) <= limit, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false, context.Cause(ctx)
		case <-late:
			return false, errors.New("the watch of ConfigMaps is behind, so the key's quota cannot be counted")
		}
	}
}

func (f *Front) admitRun(ctx context.Context, key keys.Key, r record) error {
	ok, err := f.admit(ctx, runQuota, r, key.Quota.Sandboxes)
	if !ok && err == nil {
		return key.Quota.ErrSandboxes()
	}
	return err
}

func (f *Front) admitStored(ctx context.Context, key keys.Key, r record) error {
	ok, err := f.admit(ctx, storeQuota, r, key.Quota.Stored)
	if !ok && err == nil {
		return key.Quota.ErrStored()
	}
	return err
}
