package front

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"net/http"
	"path"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

const (
	// startPatience bounds a start, with the pull of its image and its template's commands.
	startPatience = 5 * time.Minute
	// pullPatience ends before the SDKs' 60 s, so that a client that waits is answered and the log has the cause.
	pullPatience = 50 * time.Second
	// A front renews Since while it starts a sandbox. Others give up one that it has abandoned.
	heartbeat    = 5 * time.Second
	abandonedAge = 30 * time.Second
)

// origin is what a sandbox starts from. The zero value is nothing.
type origin struct {
	saved, lineage string
	filesOnly      bool
}

// Create starts a sandbox from one of the key's snapshots, or else a template.
func (f *Front) Create(ctx context.Context, key keys.Key, settings fleet.Settings, attempt string) (fleet.Info, error) {
	p, err := f.plans()
	if err != nil {
		return fleet.Info{}, err
	}
	t, templateErr := p.templateNamed(settings.TemplateID)
	var from record
	if templateErr != nil || f.mayHaveSnapshot(key, settings.TemplateID) {
		if from, err = f.findSnapshot(ctx, key, settings.TemplateID); err != nil {
			return fleet.Info{}, err
		}
	}
	var about fleet.About
	if from.exists() {
		about = fleet.NewAbout(key, from.Snapshot.Under(settings), from.Snapshot.Template)
	} else if settings.TemplateID = t.Name; templateErr == nil {
		about = fleet.NewAbout(key, settings, t)
	} else {
		return fleet.Info{}, templateErr
	}
	if attempt != "" {
		about.ID = f.seed.sandboxID(key.ID, attempt)
	}
	return f.create(ctx, key, p, about, from.asOrigin())
}

func (f *Front) create(ctx context.Context, key keys.Key, p plans, about fleet.About, from origin) (fleet.Info, error) {
	_, err := about.Egress.Compile(true) // the pod checks it too, but would be spent
	if err = errors.Join(err, checkSize(about.Settings), fleet.CheckTimeout(about.Timeout, p.policy.Limits.Time)); err != nil {
		return fleet.Info{}, err
	}
	// A pause at the timeout is never refused, so the quota is held here.
	if about.AutoPause && f.held(storeQuota, key.ID, math.MaxUint64) >= key.Quota.Stored {
		return fleet.Info{}, key.Quota.ErrStored()
	}
	for {
		r, err := f.insert(context.WithoutCancel(ctx), record{Phase: starting, Since: time.Now(), About: about, RunTicket: rand.Text()})
		if err == nil {
			r, err = f.start(ctx, key, p, r, from, about.Timeout)
		} else if apierrors.IsAlreadyExists(err) { // the same attempt, made before
			if r, err = f.current(ctx, about.ID); err == nil && !r.exists() {
				continue
			}
		}
		return r.info(), err
	}
}

// start gives a record that this caller has set starting a running sandbox, or else undoes that.
func (f *Front) start(ctx context.Context, key keys.Key, p plans, r record, from origin, timeout time.Duration) (record, error) {
	f.starts.RLock()
	defer f.starts.RUnlock()
	detached := context.WithoutCancel(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(f.closing, func() { cancel(refusal.New(http.StatusServiceUnavailable, "the front is shutting down; try again")) })()
	ours := func(now record) bool { return now.Phase == starting && now.RunTicket == r.RunTicket }
	go f.vouch(ctx, cancel, r, ours)

	b, state, err := f.launch(ctx, key, p, r, from, timeout)
	var now record
	if err == nil {
		now, err = f.change(detached, r, func(next *record) bool {
			was := *next
			next.Phase, next.Berth, next.Saved, next.StoreTicket = running, b, "", ""
			next.Lineage, next.Revision, next.EgressRevision = cmp.Or(from.lineage, b.Name), 0, 0
			next.adopt(state)
			return ours(was)
		})
		// After any other error the write may have been made, so the patrol decides.
		if err == nil {
			f.warn("deleting a saved state", f.volume.discard(r.Saved))
			return now, nil
		} else if !errors.Is(err, errMoved) {
			return r, err
		}
		err = fleet.NotFound(r.About.ID)
	}
	if _, refused := errors.AsType[*refusal.Error](err); !refused && ctx.Err() == nil {
		f.failures.Add(1)
	}
	f.vacate(detached, b)
	_, undoErr := lenient(f.giveUp(detached, r, ours))
	f.warn("undoing a start", undoErr)
	return r, err
}

// vouch keeps a start from being taken for abandoned, and cancels one that is killed or too slow.
func (f *Front) vouch(ctx context.Context, cancel context.CancelCauseFunc, r record, ours func(record) bool) {
	for id, late := r.About.ID, time.After(startPatience); ; {
		select {
		case <-ctx.Done():
			return
		case <-late:
			cancel(refusal.New(http.StatusServiceUnavailable, "the sandbox's pod did not start within %s; try again later", startPatience))
		case <-time.After(heartbeat):
			var err error
			if r, err = f.change(ctx, r, func(next *record) bool { next.Since = time.Now(); return ours(*next) }); errors.Is(err, errMoved) {
				cancel(fleet.NotFound(id))
			}
		}
	}
}

// launch returns a berth even if it fails in it.
func (f *Front) launch(ctx context.Context, key keys.Key, p plans, r record, from origin, timeout time.Duration) (b berth, _ wire.State, err error) {
	if err = f.admitRun(ctx, key, r); err == nil {
		b, err = f.obtain(ctx, p, r.About, timeout)
	}
	if err != nil {
		return b, wire.State{}, err
	}
	about := r.About
	about.AccessToken, about.TrafficToken, about.Metadata = "", "", nil // these are the fronts' business
	req := wire.Request{Op: wire.OpLaunch, Launch: &fleet.Launch{About: about, Timeout: timeout, FilesOnly: from.filesOnly, Resume: r.Saved != ""}}
	if from.saved != "" {
		req.Launch.From, req.SnapshotKey = path.Join(wire.BerthDir, wire.RestoreFolder), f.seed.snapshotKey(from.lineage)
		if err := f.volume.lend(from.saved, b.Name); err != nil {
			return b, wire.State{}, err
		}
	}
	reply, err := f.linkTo(b).call(ctx, req)
	if err = cmp.Or(err, reply.Err()); err != nil {
		return b, wire.State{}, err
	}
	// The claim allowed a minute for the start.
	if time.Since(r.Since) > time.Minute {
		err = f.prolong(ctx, b, reply.State.End)
	}
	return b, reply.State, err
}

// giveUp undoes a start: a sandbox that was paused is so again, and a new one is gone.
func (f *Front) giveUp(ctx context.Context, r record, meant func(record) bool) (record, error) {
	if r.Saved == "" {
		return f.remove(ctx, r, meant)
	}
	return f.change(ctx, r, func(next *record) bool {
		was := *next
		next.Phase, next.RunTicket = paused, ""
		return meant(was)
	})
}

// resume returns errMoved if another caller is first.
func (f *Front) resume(ctx context.Context, key keys.Key, r record, timeout time.Duration, filesOnly bool) (record, error) {
	p, err := f.plans()
	if err != nil {
		return r, err
	}
	r, err = f.change(context.WithoutCancel(ctx), r, func(next *record) bool {
		was := next.Phase
		next.Phase, next.Since, next.RunTicket = starting, time.Now(), rand.Text()
		return was == paused
	})
	if err != nil {
		return r, err
	}
	if r, err = f.start(ctx, key, p, r, origin{r.Saved, r.Lineage, filesOnly || r.About.FilesOnly}, timeout); err == nil {
		f.resumes.Add(1)
	}
	return r, err
}
