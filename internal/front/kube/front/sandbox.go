package front

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

// savePatience bounds a call that saves a sandbox, or waits for that.
const savePatience = 6 * time.Minute

// sandbox is one request's view of a record.
type sandbox struct {
	front *Front
	id    string
	record
}

func (f *Front) sandboxOf(r record) *sandbox { return &sandbox{f, r.About.ID, r} }

// Get returns a key's sandbox. Another key's is not found.
func (f *Front) Get(ctx context.Context, key keys.Key, id string) (e2b.Sandbox, error) {
	if !validID(id) {
		return nil, fleet.NotFound(id)
	}
	r, err := f.current(ctx, id)
	if err == nil && r.owner() != key.ID {
		err = fleet.NotFound(id)
	}
	return f.sandboxOf(r), err
}

// Find asks the API server only for a sandbox that the mirror does not have yet.
func (f *Front) Find(ctx context.Context, id string) (e2b.Sandbox, error) {
	if !validID(id) {
		return nil, nil
	} else if m, _ := f.records.Get(sandboxName(id)); m.exists() {
		return f.sandboxOf(m.record), nil
	} else if err := f.lookBeyond(); err != nil {
		return nil, err
	}
	r, err := f.read(ctx, sandboxName(id))
	if !r.exists() {
		return nil, err
	}
	return f.sandboxOf(r), nil
}

// All is a moment behind the cluster.
func (f *Front) All() (all []e2b.Sandbox) {
	for _, m := range f.records.All() {
		if m.exists() && m.kind() == sandboxKind {
			all = append(all, f.sandboxOf(m.record))
		}
	}
	return all
}

// List waits for no pod. It leaves out what is past its timeout, and what has yet to start.
func (f *Front) List(ctx context.Context, key keys.Key) (list []fleet.Info, err error) {
	records, err := f.readAll(ctx, sandboxKind, key.ID)
	for _, r := range records {
		if r.Phase == running && !r.mayPause() && time.Now().After(r.About.End) {
			continue
		}
		if r, err = f.settle(ctx, r); err != nil {
			return nil, err
		} else if r.Phase == running || r.Saved != "" {
			list = append(list, r.info())
		}
	}
	return list, err
}

func (s *sandbox) Info() fleet.Info { return s.info() }

func (s *sandbox) refresh(ctx context.Context) (err error) {
	if s.record, err = s.front.current(ctx, s.id); err == nil && !s.exists() {
		return fleet.NotFound(s.id)
	}
	return err
}

// steadily repeats an operation for as long as others change the sandbox under it.
func (s *sandbox) steadily(ctx context.Context, operation func() error) error {
	for {
		if err := operation(); !errors.Is(err, errMoved) {
			return err
		} else if err := s.refresh(ctx); err != nil {
			return err
		}
	}
}

func (s *sandbox) errLost() error {
	return refusal.New(http.StatusBadGateway,
		"sandbox %s does not answer: its node %s may be lost, and a running sandbox is lost with it; create another", s.id, s.Berth.Node)
}

// ask calls the pod of a running sandbox. If the sandbox turns out to be over, it returns errMoved.
func (s *sandbox) ask(ctx context.Context, req wire.Request) (wire.Reply, error) {
	f := s.front
	asking, cancel := context.WithTimeout(ctx, savePatience)
	defer cancel()
	reply, err := f.linkTo(s.Berth).call(asking, req)
	switch {
	case errors.Is(err, errUnreachable):
		return reply, s.explainSilence(ctx, err)
	case err != nil:
		return reply, err
	case !reply.Over:
		return reply, reply.Err()
	}
	_, err = f.conclude(ctx, s.record, true)
	return reply, cmp.Or(err, errMoved)
}

// explainSilence returns errMoved if the pod was right not to answer.
func (s *sandbox) explainSilence(ctx context.Context, silence error) error {
	f, b := s.front, s.Berth
	if failed, ok := errors.AsType[*net.OpError](silence); !ok || failed.Op != "dial" {
		_, silence = f.linkTo(b).connect()
	}
	// A pod that has just ended refuses connections before its node reports that.
	ending := silence == nil || errors.Is(silence, syscall.ECONNREFUSED)
	late := time.Now().Add(dialPatience)
	return poll(ctx, 200*time.Millisecond, func() (bool, error) {
		r, err := f.current(ctx, s.id)
		switch {
		case err != nil:
			return false, err
		case !runsAt(b)(r):
			return false, errMoved
		case ending && time.Now().Before(late):
			return false, nil
		case ending:
			return false, refusal.New(http.StatusBadGateway, "the connection to the pod of sandbox %s broke; try again", s.id)
		}
		f.links.suspect(b.Node)
		return false, s.errLost()
	})
}

// whileRunning does an operation, or refuses a paused sandbox with a status.
func (s *sandbox) whileRunning(ctx context.Context, status int, operation func() error) error {
	return s.steadily(ctx, func() error {
		if s.Phase != running {
			return fleet.ErrPaused(s.id, status)
		}
		return operation()
	})
}

func (s *sandbox) Kill(ctx context.Context, reason string) error {
	ctx = context.WithoutCancel(ctx)
	if s.Phase == running {
		// If the pod does not hear this, it ends with its Job.
		asking, cancel := context.WithTimeout(ctx, dialPatience)
		defer cancel()
		_, _ = s.front.linkTo(s.Berth).call(asking, wire.Request{Op: wire.OpKill, Reason: reason})
	}
	_, err := lenient(s.front.remove(ctx, s.record, always))
	return err
}

// moveEnd has the pod move the sandbox's end, once its Job is sure to last that long.
func (s *sandbox) moveEnd(ctx context.Context, op wire.Op, timeout time.Duration) error {
	f := s.front
	if p, err := f.plans(); err == nil { // the pod checks it too, but the Job would last too long
		if err := fleet.CheckTimeout(timeout, p.policy.Limits.Time); err != nil {
			return err
		}
	}
	if err := f.prolong(ctx, s.Berth, time.Now().Add(timeout)); err != nil {
		return err
	}
	reply, err := s.ask(context.WithoutCancel(ctx), wire.Request{Op: op, Timeout: timeout})
	if err != nil {
		return err
	}
	_, err = f.note(ctx, s.record, reply.State)
	return err
}

func (s *sandbox) SetTimeout(ctx context.Context, timeout time.Duration) error {
	return s.whileRunning(ctx, http.StatusNotFound, func() error { return s.moveEnd(ctx, wire.OpSetTimeout, timeout) })
}

func (s *sandbox) Connect(ctx context.Context, key keys.Key, timeout time.Duration, filesOnly bool) (resumed bool, err error) {
	err = s.steadily(ctx, func() error {
		if resumed = s.Phase != running; !resumed {
			return s.moveEnd(ctx, wire.OpExtend, timeout)
		}
		p, err := s.front.plans()
		if err == nil {
			err = fleet.CheckTimeout(timeout, p.policy.Limits.Time)
		}
		if err == nil {
			s.record, err = s.front.resume(ctx, key, s.record, timeout, filesOnly)
		}
		return err
	})
	return resumed, err
}

func (s *sandbox) SetEgress(ctx context.Context, options egress.Options, internet *bool) error {
	ctx, settings := context.WithoutCancel(ctx), s.About.Settings
	settings.Egress, settings.Internet = options, internet
	if err := checkSize(settings); err != nil {
		return err
	}
	return s.whileRunning(ctx, http.StatusConflict, func() error {
		reply, err := s.ask(ctx, wire.Request{Op: wire.OpSetEgress, Egress: options, Internet: internet})
		if err != nil {
			return err
		}
		// A resume takes its options from the record, so they go there even if a pause has come between.
		b := s.Berth
		now, err := s.front.change(ctx, s.record, func(next *record) bool {
			later := next.Berth == b && next.EgressRevision > reply.State.Revision
			next.About.Settings, next.EgressRevision = settings, reply.State.Revision
			return !later && (next.Berth == b || next.Phase == paused && next.Saved == b.Name)
		})
		if errors.Is(err, errMoved) && now.Berth == b {
			return nil
		}
		return err
	})
}

func (s *sandbox) Samples(ctx context.Context) (samples []fleet.Sample, err error) {
	err = s.steadily(ctx, func() error {
		if s.Phase != running {
			return nil
		}
		reply, err := s.ask(ctx, wire.Request{Op: wire.OpSamples})
		samples = reply.Samples
		return err
	})
	return samples, err
}

// Pause first frees the record from its Job, so that it outlives the pod whatever becomes of this front.
func (s *sandbox) Pause(ctx context.Context, key keys.Key, filesOnly bool) error {
	f, ctx := s.front, context.WithoutCancel(ctx)
	return s.steadily(ctx, func() (err error) {
		if s.Phase != running {
			return fleet.ErrPausedAlready(s.id)
		}
		b, ticket := s.Berth, rand.Text()
		if s.record, err = f.change(ctx, s.record, func(next *record) bool {
			next.StoreTicket, next.Since, next.About.FilesOnly = cmp.Or(next.StoreTicket, ticket), time.Now(), filesOnly
			return runsAt(b)(*next)
		}); err != nil {
			return err
		}
		var reply wire.Reply
		if err = f.admitStored(ctx, key, s.record); err == nil {
			if reply, err = s.ask(ctx, wire.Request{Op: wire.OpPause}); reply.Err() == nil {
				// Without a refusal, the pod has saved it or may yet.
				if reply.Over && errors.Is(err, errMoved) {
					return nil
				}
				return err
			}
		}
		_, undoErr := lenient(f.change(ctx, s.record, func(next *record) bool {
			ours := runsAt(b)(*next) && next.StoreTicket == ticket
			next.StoreTicket = ""
			return ours
		}))
		return cmp.Or(undoErr, err)
	})
}
