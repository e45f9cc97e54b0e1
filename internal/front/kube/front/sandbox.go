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

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

// saveTimeout bounds a call that saves a sandbox, or waits for that.
const saveTimeout = 6 * time.Minute

// sandbox is a fleet.Sandbox: one request's view of a record.
type sandbox struct {
	front *Front
	id    string
	record
}

func (f *Front) sandboxOf(r record) *sandbox { return &sandbox{f, r.About.ID, r} }

func (f *Front) Get(ctx context.Context, key keys.Key, id string) (fleet.Sandbox, error) {
	if !validID(id) {
		return nil, fleet.NotFound(id)
	}
	r, err := f.current(ctx, id)
	if err == nil && r.owner() != key.ID {
		err = fleet.NotFound(id)
	}
	return f.sandboxOf(r), err
}

// Find asks the API server only for a sandbox that the cache does not have yet.
func (f *Front) Find(ctx context.Context, id string) (fleet.Sandbox, error) {
	if !validID(id) {
		return nil, fleet.NotFound(id)
	}
	if m, _ := f.records.Get(sandboxName(id)); m.exists() {
		return f.sandboxOf(m.record), nil
	}
	if err := f.allowCacheMiss(); err != nil {
		return nil, err
	}
	r, err := f.read(ctx, sandboxName(id))
	if !r.exists() {
		return nil, cmp.Or(err, fleet.NotFound(id))
	}
	return f.sandboxOf(r), nil
}

func (f *Front) All() (all []fleet.Sandbox) {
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
		if r, err = f.reconcile(ctx, r); err != nil {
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

// retry repeats an operation for as long as others change the sandbox under it.
func (s *sandbox) retry(ctx context.Context, operation func() error) error {
	for {
		if err := operation(); !errors.Is(err, errChanged) {
			return err
		}
		if err := s.refresh(ctx); err != nil {
			return err
		}
	}
}

func (s *sandbox) errLost() error {
	return refusal.New(http.StatusBadGateway,
		"sandbox %s does not answer: its node %s may be lost, and a running sandbox is lost with it; create another", s.id, s.Pod.Node)
}

// call calls the pod of a running sandbox. If the sandbox turns out to be over, it returns errChanged.
func (s *sandbox) call(ctx context.Context, req wire.Request) (wire.Reply, error) {
	f := s.front
	asking, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	reply, err := f.connTo(s.Pod).call(asking, req)
	switch {
	case errors.Is(err, errUnreachable):
		return reply, s.explainUnreachable(ctx, err)
	case err != nil:
		return reply, err
	case !reply.Over:
		return reply, reply.Err()
	}
	_, err = f.finishRun(ctx, s.record, true)
	return reply, cmp.Or(err, errChanged)
}

// explainUnreachable returns errChanged if the pod is unreachable because its sandbox has stopped.
func (s *sandbox) explainUnreachable(ctx context.Context, cause error) error {
	f, ref := s.front, s.Pod
	if failed, ok := errors.AsType[*net.OpError](cause); !ok || failed.Op != "dial" {
		_, cause = f.connTo(ref).connect()
	}
	// A pod that has just ended refuses connections before its node reports that.
	ending := cause == nil || errors.Is(cause, syscall.ECONNREFUSED)
	late := time.Now().Add(dialTimeout)
	return poll(ctx, 200*time.Millisecond, func() (bool, error) {
		r, err := f.current(ctx, s.id)
		switch {
		case err != nil:
			return false, err
		case !runsAt(ref)(r):
			return false, errChanged
		case ending && time.Now().Before(late):
			return false, nil
		case ending:
			return false, refusal.New(http.StatusBadGateway, "the connection to the pod of sandbox %s broke; try again", s.id)
		}
		f.conns.suspect(ref.Node)
		return false, s.errLost()
	})
}

// whileRunning is retry for an operation that needs a pod.
func (s *sandbox) whileRunning(ctx context.Context, operation func() error) error {
	return s.retry(ctx, func() error {
		if s.Phase != running {
			return fleet.ErrPaused
		}
		return operation()
	})
}

func (s *sandbox) Kill(ctx context.Context, reason string) error {
	ctx = context.WithoutCancel(ctx)
	if s.Phase == running {
		// If the pod does not get this, it ends with its Job.
		asking, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		_, _ = s.front.connTo(s.Pod).call(asking, wire.Request{Op: wire.OpKill, Reason: reason})
	}
	_, err := ignoreChanged(s.front.remove(ctx, s.record, always))
	return err
}

// SetTimeout has the pod move the sandbox's end, once its Job is sure to last that long.
func (s *sandbox) SetTimeout(ctx context.Context, timeout time.Duration, onlyLater bool) error {
	req := wire.Request{Op: wire.OpSetTimeout, Timeout: timeout}
	if onlyLater {
		req.Op = wire.OpExtend
	}
	return s.whileRunning(ctx, func() error {
		if err := s.front.extendDeadline(ctx, s.Pod, time.Now().Add(timeout)); err != nil {
			return err
		}
		reply, err := s.call(context.WithoutCancel(ctx), req)
		if err == nil {
			_, err = s.front.saveState(ctx, s.record, reply.State)
		}
		return err
	})
}

func (s *sandbox) SetEgress(ctx context.Context, options egress.Options, internet *bool) error {
	ctx, settings := context.WithoutCancel(ctx), s.About.Settings
	settings.Egress, settings.Internet = options, internet
	if err := checkSize(settings); err != nil {
		return err
	}
	secrets, err := s.front.secretsOf(fleet.About{Owner: s.owner(), Settings: settings})
	if err != nil {
		return err
	}
	return s.whileRunning(ctx, func() error {
		reply, err := s.call(ctx, wire.Request{Op: wire.OpSetEgress, Egress: options, Internet: internet, Secrets: secrets})
		if err != nil {
			return err
		}
		// A resume takes its options from the record, so they go there even if a pause has come between.
		ref := s.Pod
		applies := func(now record) bool {
			later := now.Pod == ref && now.EgressRevision > reply.State.Revision
			return !later && (now.Pod == ref || now.Phase == paused && now.Saved == ref.ID)
		}
		now, err := s.front.update(ctx, s.record, applies, func(next *record) {
			next.About.Settings, next.EgressRevision = settings, reply.State.Revision
		})
		if err != nil && (!errors.Is(err, errChanged) || now.Pod != ref) {
			return err
		}
		return s.front.sandboxOf(now).sendSecrets(ctx) // one may have changed before the record named it
	})
}

func (s *sandbox) Samples(ctx context.Context) (samples []fleet.Sample, err error) {
	err = s.retry(ctx, func() error {
		if s.Phase != running {
			return nil
		}
		reply, err := s.call(ctx, wire.Request{Op: wire.OpSamples})
		samples = reply.Samples
		return err
	})
	return samples, err
}

// Logs has only the present run's.
func (f *Front) Logs(ctx context.Context, key keys.Key, id string, q fleet.LogQuery) (entries []fleet.LogEntry, err error) {
	found, err := f.Get(ctx, key, id)
	if err != nil {
		return nil, err
	}
	s := found.(*sandbox)
	err = s.retry(ctx, func() error {
		if s.Phase != running {
			return nil
		}
		reply, err := s.call(ctx, wire.Request{Op: wire.OpLogs, Logs: q})
		entries = reply.Logs
		return err
	})
	return entries, err
}

// Pause first frees the record from its Job, so that it outlives the pod whatever becomes of this front.
func (s *sandbox) Pause(ctx context.Context, key keys.Key, filesOnly bool) error {
	f, ctx := s.front, context.WithoutCancel(ctx)
	return s.whileRunning(ctx, func() (err error) {
		ref, ticket := s.Pod, rand.Text()
		if s.record, err = f.update(ctx, s.record, runsAt(ref), func(next *record) {
			next.StoreTicket, next.Since, next.About.FilesOnly = cmp.Or(next.StoreTicket, ticket), time.Now(), filesOnly
		}); err != nil {
			return err
		}
		var reply wire.Reply
		if err = f.checkTicket(ctx, key, s.record, storeQuota, fleet.CheckStored); err == nil {
			reply, err = s.call(ctx, wire.Request{Op: wire.OpPause, FilesOnly: filesOnly})
			if reply.Err() == nil {
				// Without a refusal, the pod has saved it or may still do so.
				if reply.Over && errors.Is(err, errChanged) {
					return nil
				}
				return err
			}
		}
		ours := func(now record) bool { return runsAt(ref)(now) && now.StoreTicket == ticket }
		_, undoErr := ignoreChanged(f.update(ctx, s.record, ours, dropStoreTicket))
		return cmp.Or(undoErr, err)
	})
}
