package front

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"net/http"
	"path"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// startTimeout bounds a start, with the pull of its image and its template's commands.
	startTimeout = 5 * time.Minute
	// pullTimeout ends before the SDKs' 60 s, so that a client that waits is answered and the log has the cause.
	pullTimeout = 50 * time.Second
	// A front renews Since while it starts a sandbox. Others give up one that it has abandoned.
	heartbeatEvery = 5 * time.Second
	abandonedAge   = 30 * time.Second
)

// origin is what a sandbox starts from. The zero value is nothing.
type origin struct {
	saved, lineage        string
	filesOnly, ofTemplate bool
}

func (f *Front) Start(ctx context.Context, key keys.Key, a fleet.About, p *policy.Policy, snapshot *fleet.Snapshot) (fleet.Info, error) {
	if err := checkSize(a.Settings); err != nil {
		return fleet.Info{}, err
	}
	// The pod checks this too, but a refusal there wastes the pod. Only a pod knows what presets allow.
	if _, err := a.FilterWithin(p, nil); err != nil && len(p.Use) == 0 {
		return fleet.Info{}, err
	}
	var from origin
	if snapshot != nil {
		r, err := f.read(ctx, snapshotName(snapshot))
		if !r.exists() {
			return fleet.Info{}, cmp.Or(err, fleet.ErrSnapshotGone)
		}
		from = origin{r.Saved, r.Lineage, snapshot.FilesOnly, snapshot.Build != ""}
	}
	if a.IdempotencyKey != "" {
		a.ID = f.secret.sandboxID(key.ID, a.IdempotencyKey)
	}
	for {
		r, err := f.insert(context.WithoutCancel(ctx), record{Phase: starting, Since: time.Now(), About: a, RunTicket: rand.Text()})
		if err == nil {
			r, err = f.start(ctx, key, r, from, a.Timeout)
		} else if apierrors.IsAlreadyExists(err) { // another front has had the same request
			if r, err = f.current(ctx, a.ID); err == nil && !r.exists() {
				continue
			}
		}
		if snapshot != nil && errors.Is(err, fs.ErrNotExist) {
			err = errors.Join(fleet.ErrSnapshotGone, err)
		}
		return r.info(), err
	}
}

// start launches the sandbox of a record that the caller has put in the phase starting. If that fails, it undoes the phase.
func (f *Front) start(ctx context.Context, key keys.Key, r record, from origin, timeout time.Duration) (record, error) {
	f.starts.RLock()
	defer f.starts.RUnlock()
	detached := context.WithoutCancel(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(f.closing, func() { cancel(fleet.ErrShuttingDown) })()
	ours := func(now record) bool { return now.Phase == starting && now.RunTicket == r.RunTicket }
	go f.sendHeartbeats(ctx, cancel, r, ours, startTimeout)

	ref, state, err := f.launch(ctx, key, r, from, timeout)
	var now record
	if err == nil {
		now, err = f.update(detached, r, ours, func(next *record) {
			next.Phase, next.Pod, next.Saved, next.StoreTicket = running, ref, "", ""
			next.Lineage, next.Revision, next.EgressRevision = cmp.Or(from.lineage, ref.ID), 0, 0
			next.applyState(state)
		})
		// After any other error the write may have been made, so cleanUp decides.
		if err == nil {
			f.warn("deleting a saved state", f.volume.discard(r.Saved))
			return now, nil
		} else if !errors.Is(err, errChanged) {
			return r, err
		}
		err = fleet.NotFound(r.About.ID)
	}
	f.counters.CountFailure(ctx, err)
	f.deleteJob(detached, ref)
	_, undoErr := ignoreChanged(f.undoStart(detached, r, ours))
	f.warn("undoing a start", undoErr)
	return r, err
}

// sendHeartbeats keeps a start from being taken for abandoned, and cancels one that is killed or too slow.
func (f *Front) sendHeartbeats(ctx context.Context, cancel context.CancelCauseFunc, r record, ours func(record) bool, limit time.Duration) {
	for id, late := r.About.ID, time.After(limit); ; {
		select {
		case <-ctx.Done():
			return
		case <-late:
			cancel(refusal.New(http.StatusServiceUnavailable, "the sandbox's pod did not start within %s; try again later", limit))
		case <-time.After(heartbeatEvery):
			var err error
			r, err = f.update(ctx, r, ours, func(next *record) { next.Since = time.Now() })
			if errors.Is(err, errChanged) {
				cancel(fleet.NotFound(id))
			}
		}
	}
}

// launch returns the pod even if it fails in it.
func (f *Front) launch(ctx context.Context, key keys.Key, r record, from origin, timeout time.Duration) (podRef, wire.State, error) {
	p, err := f.config()
	if err == nil {
		err = f.checkTicket(ctx, key, r, runQuota, fleet.CheckRunning)
	}
	var req wire.Request
	if err == nil {
		req, err = f.launchRequest(key, r, from, timeout)
	}
	if err != nil {
		return podRef{}, wire.State{}, err
	}
	about := req.Launch.About
	needs := podNeeds{about.ID, about.Template, min(timeout, cmp.Or(p.policy.Limits.Time.Std(), timeout)), f.mountsOf(key.ID, about.Mounts)}
	if about.Template.Owner != "" {
		needs.template = p.base() // a key's image is only ever a sandbox's root, and never the supervisor's
	}
	ref, warm, err := f.acquirePod(ctx, p, needs)
	switch {
	case err != nil:
		return ref, wire.State{}, err
	case from.saved != "":
	case warm:
		f.counters.WarmStarts.Add(1)
	default:
		f.counters.ColdStarts.Add(1)
	}
	if from.saved != "" {
		if err := f.volume.linkInto(from.saved, ref.ID); err != nil {
			return ref, wire.State{}, err
		}
	}
	reply, err := f.connTo(ref).call(ctx, req)
	if err = cmp.Or(err, reply.Err()); err != nil {
		return ref, wire.State{}, err
	}
	if reply.State.AboutVersion < wire.AboutVersion && (about.Template.Owner != "" || len(about.Mounts) > 0) {
		return ref, wire.State{}, errors.New("the pod's image has a Glassroom without volumes and built templates; build the image again")
	}
	// The claim allowed a minute for the start.
	if time.Since(r.Since) > time.Minute {
		err = f.extendDeadline(ctx, ref, reply.State.End)
	}
	return ref, reply.State, err
}

func (f *Front) launchRequest(key keys.Key, r record, from origin, timeout time.Duration) (req wire.Request, err error) {
	a, about := f.accounts.Of(key.ID), r.About
	about.AccessToken, about.TrafficToken, about.IdempotencyKey, about.Metadata = "", "", "", nil // only the fronts need these
	if about.Mounts, err = fleet.LiveMounts(a, about.Mounts); err != nil {
		return req, err
	}
	req = wire.Request{Op: wire.OpLaunch, Launch: &wire.Launch{
		About: about, Timeout: timeout, FilesOnly: from.filesOnly, OfTemplate: from.ofTemplate, Resume: r.Saved != "",
		VolumeQuota: key.Quota.VolumeStorage, Ledger: path.Base(a.Ledger()),
	}}
	if from.saved != "" {
		req.Launch.From, req.SnapshotKey = path.Join(wire.PodDir, wire.RestoreFolder), f.secret.snapshotKey(from.lineage)
	}
	req.Secrets, err = f.secretsOf(about)
	return req, err
}

// undoStart makes a sandbox that was paused so again, and removes a new one.
func (f *Front) undoStart(ctx context.Context, r record, matches func(record) bool) (record, error) {
	if r.Saved == "" {
		return f.remove(ctx, r, matches)
	}
	return f.update(ctx, r, matches, func(next *record) { next.Phase, next.RunTicket = paused, "" })
}

func (s *sandbox) Resume(ctx context.Context, key keys.Key, timeout time.Duration, filesOnly bool) error {
	f := s.front
	return s.retry(ctx, func() error {
		if s.Phase == running {
			return fleet.ErrRunning
		}
		isPaused := func(now record) bool { return now.Phase == paused }
		r, err := f.update(context.WithoutCancel(ctx), s.record, isPaused, func(next *record) {
			next.Phase, next.Since, next.RunTicket = starting, time.Now(), rand.Text()
		})
		if err == nil {
			r, err = f.start(ctx, key, r, origin{saved: r.Saved, lineage: r.Lineage, filesOnly: filesOnly || r.About.FilesOnly}, timeout)
		}
		if err == nil {
			s.record = r
			f.counters.Resumes.Add(1)
		}
		return err
	})
}
