package front

import (
	"context"
	"errors"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
)

// cached is a record, with the seq of the write that gave it each ticket. One that
// cannot be read does not exist.
type cached struct {
	record
	runSeq, storeSeq uint64
}

func (f *Front) viewRecord(object *corev1.ConfigMap, last cached, seq uint64) cached {
	r, err := f.unseal(object)
	f.warn("reading the namespace", err)
	if r.RunTicket != last.RunTicket {
		last.runSeq = seq
	}
	if r.StoreTicket != last.StoreTicket {
		last.storeSeq = seq
	}
	last.record = r
	return last
}

// A quota says how a record counts against it: its ticket, and the seq of that.
type quota func(cached) (ticket string, seq uint64)

func runQuota(m cached) (string, uint64) {
	if m.Phase == running && time.Now().After(m.About.End) {
		return "", 0 // it is about to go
	}
	return m.RunTicket, m.runSeq
}

func storeQuota(m cached) (string, uint64) { return m.StoreTicket, m.storeSeq }

// count counts a key's tickets up to a seq.
func (f *Front) count(q quota, owner string, upTo uint64) int {
	return len(f.records.Where(func(m cached) bool {
		ticket, seq := q(m)
		return m.owner() == owner && ticket != "" && seq <= upTo
	}))
}

func (f *Front) CountStored(key keys.Key) int { return f.count(storeQuota, key.ID, math.MaxUint64) }

// checkTicket passes check the number of the key's tickets that came before the one
// just written to a record.
//
// Every front sees the writes in one order. So once its cache shows this one, it
// has all that came before, and of racing callers the first ones get the places.
func (f *Front) checkTicket(ctx context.Context, key keys.Key, r record, q quota, check func(keys.Key, int) error) error {
	wanted, _ := q(cached{record: r})
	for late := time.After(20 * time.Second); ; {
		changed := f.records.Changed()
		m, _ := f.records.Get(r.name())
		if ticket, seq := q(m); ticket == wanted {
			return check(key, f.count(q, key.ID, seq)-1)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-late:
			return errors.New("the watch of ConfigMaps is behind, so the key's quota cannot be counted")
		}
	}
}
