package local

import (
	"context"
	"net/http"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// queueTimeout is how long a start waits for its turn.
const queueTimeout = 45 * time.Second

func (b *Backend) Start(ctx context.Context, key keys.Key, a fleet.About, p *policy.Policy, from *fleet.Snapshot) (fleet.Info, error) {
	filter, err := a.FilterWithin(p, b.accounts.Of(key.ID).SecretValue)
	if err != nil {
		return fleet.Info{}, err
	}
	if err := b.addWork(); err != nil {
		return fleet.Info{}, err
	}
	defer b.work.Done()
	var origin runner.Origin
	if from != nil {
		stored := b.lockSnapshot(from.Folder)
		if stored == nil {
			return fleet.Info{}, fleet.ErrSnapshotGone
		}
		defer stored.inUse.RUnlock()
		origin = runner.Origin{Dir: stateIn(b.folderOf(from)), FilesOnly: from.FilesOnly, OfTemplate: from.Build != "", Filter: filter}
	}
	s := b.newSandbox(a)
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.launch(ctx, key, p, filter, origin, a.Timeout); err != nil {
		return fleet.Info{}, err
	}
	b.mu.Lock()
	closing := b.closing.Err() != nil
	b.sandboxes[s.id] = s
	b.mu.Unlock()
	if closing {
		s.destroy("the server stopped before its client had it")
		return fleet.Info{}, fleet.ErrShuttingDown
	}
	return s.Info(), nil
}

// launch gives a sandbox that has no run a new one. The caller has locked changing.
func (s *sandbox) launch(
	ctx context.Context, key keys.Key, p *policy.Policy, filter *egress.Filter, from runner.Origin, timeout time.Duration,
) error {
	b, was := s.backend, s.about
	if !s.reserved {
		if err := b.takeRunning(key); err != nil {
			return err
		}
	}
	s.reserved = false
	var r *runner.Run
	from, err := b.withAccount(from, key, was)
	if err == nil {
		r, err = b.acquireRun(ctx, was.Template, p, from)
	}
	if err == nil {
		err = r.Assign(ctx, was, filter)
	}
	if err != nil {
		b.releaseRunning(key.ID)
		return err
	}
	started := time.Now().UTC()
	end := started.Add(timeout)
	if was.Interrupted {
		started, end = was.Started, was.End
	}
	s.mu.Lock()
	s.run, s.waiting, s.about.Resumed = r, false, r.Resumed()
	s.about.Size, s.about.Started, s.about.Run, s.about.Interrupted = r.Size, started, r.ID(), false
	s.mu.Unlock()
	s.use.last.Store(time.Now().UnixNano())
	s.endAt(end)
	b.work.Go(func() { s.watchExit(r) })
	return nil
}

// withAccount adds the images and the volumes that a sandbox has of its key.
func (b *Backend) withAccount(from runner.Origin, key keys.Key, about fleet.About) (runner.Origin, error) {
	a := b.accounts.Of(key.ID)
	if about.Template.Owner != "" {
		from.Images = a.Path()
	}
	mounts, err := fleet.LiveMounts(a, about.Mounts)
	for _, m := range mounts {
		folder := a.Content(m.ID, key.Quota.VolumeStorage)
		from.Volumes = append(from.Volumes, glassroom.Volume{
			ID: m.ID, Source: folder.Source(), Target: m.Path, Ledger: folder.Ledger, Quota: folder.Quota,
		})
	}
	return from, err
}

// acquireRun takes a run from the pool if it can.
func (b *Backend) acquireRun(ctx context.Context, t templates.Template, p *policy.Policy, from runner.Origin) (*runner.Run, error) {
	if from.Dir == "" && from.Images == "" && from.Volumes == nil {
		if r := b.pool.take(t, p); r != nil {
			b.counters.WarmStarts.Add(1)
			return r, nil
		}
	}
	if from.Dir == "" {
		b.counters.ColdStarts.Add(1)
	}
	return b.startRun(ctx, t, p, from, true)
}

// startRun boots a run or restores one, and runs its template's commands. ctx bounds only that.
// If a client waits for it, others make room.
func (b *Backend) startRun(
	ctx context.Context, t templates.Template, p *policy.Policy, from runner.Origin, isAwaited bool,
) (*runner.Run, error) {
	select {
	case b.starts <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-b.closing.Done():
		return nil, fleet.ErrShuttingDown
	case <-time.After(queueTimeout):
		return nil, refusal.New(http.StatusServiceUnavailable, "the server is busy starting other sandboxes; try again later")
	}
	started, err := b.admit(from, isAwaited)
	if err != nil {
		<-b.starts
		return nil, err
	}
	r, err := b.config.Start(ctx, p, from)
	started()
	<-b.starts
	if err == nil {
		b.work.Go(func() { b.keepRecordOf(r) })
		err = r.Prepare(ctx, t)
	} else {
		b.records.startFailed.Store(true)
	}
	b.counters.CountFailure(ctx, err)
	return r, err
}
