package front

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

// callTimeout bounds a call to a pod that has nothing to wait for, unless the sandbox is being saved.
const callTimeout = 30 * time.Second

// current returns a sandbox as it is now, once any start of it is over.
func (f *Front) current(ctx context.Context, id string) (r record, err error) {
	err = poll(ctx, 200*time.Millisecond, func() (bool, error) {
		r, err = f.read(ctx, sandboxName(id))
		if err == nil {
			r, err = f.reconcile(ctx, r)
		}
		return r.Phase != starting, err
	})
	return r, err
}

// mayHaveStopped reports whether a running sandbox may have paused or ended.
func (f *Front) mayHaveStopped(r record) bool {
	pod, known := f.pods.Get(r.Pod.ID)
	return !known || pod.Ended || !pod.Due.IsZero() || r.StoreTicket != "" || time.Now().After(r.About.End)
}

// reconcile brings a record up to date if its pod has stopped, or the front that was changing it has died.
func (f *Front) reconcile(ctx context.Context, r record) (record, error) {
	abandoned := func(r record) bool { return r.Phase == starting && time.Since(r.Since) > abandonedAge }
	if abandoned(r) {
		return ignoreChanged(f.undoStart(ctx, r, abandoned))
	} else if r.Phase != running || !f.mayHaveStopped(r) {
		return r, nil
	}
	pod, err := f.podOf(ctx, r.Pod)
	switch {
	case err != nil:
		return r, err
	case r.mayPause():
		if r, err = f.finishRun(ctx, r, pod.Ended); err != nil {
			return r, err
		}
		stale := func(now record) bool { // a front died before it asked for a pause
			return now.Phase == running && now.StoreTicket != "" && time.Since(now.Since) > saveTimeout
		}
		return ignoreChanged(f.update(ctx, r, stale, dropStoreTicket))
	case pod.Ended || !pod.Due.IsZero():
		return f.finishRun(ctx, r, true)
	case time.Now().Before(r.About.End):
		return r, nil
	}
	// The pod decides: a front may have died as it moved the timeout.
	asking, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := f.connTo(r.Pod).call(asking, wire.Request{Op: wire.OpDescribe})
	switch {
	case errors.Is(err, errUnreachable) || reply.Over:
		return f.finishRun(ctx, r, true)
	case err != nil:
		return r, nil // it is busy, and ends by itself
	}
	return f.saveState(ctx, r, reply.State)
}

// podOf reports a pod that is gone as ended.
func (f *Front) podOf(ctx context.Context, ref podRef) (cluster.Pod, error) {
	if pod, known := f.pods.Get(ref.ID); known {
		return pod, nil
	}
	object, err := f.client.Pods.Get(ctx, ref.Name)
	if apierrors.IsNotFound(err) || err == nil && object.Labels[cluster.PodIDLabel] != ref.ID {
		return cluster.Pod{Ended: true}, nil
	} else if err != nil {
		return cluster.Pod{}, err
	}
	return cluster.ViewPod(object), nil
}

// runsAt returns a test of whether a record still runs in a pod.
func runsAt(ref podRef) func(record) bool {
	return func(r record) bool { return r.Phase == running && r.Pod == ref }
}

// finishRun makes a running sandbox a paused one if its pod has saved it. If not,
// and the pod was known to be over before this looked, the sandbox is gone.
func (f *Front) finishRun(ctx context.Context, r record, over bool) (record, error) {
	ctx, ref := context.WithoutCancel(ctx), r.Pod
	saved, err := f.volume.collect(ref.ID, wire.PausedFolder, ref.ID)
	switch {
	case err != nil || !saved && !over:
		return r, err
	case !saved:
		return ignoreChanged(f.remove(ctx, r, runsAt(ref)))
	}
	r, err = f.update(ctx, r, runsAt(ref), func(next *record) {
		if next.StoreTicket == "" { // no client asked
			next.StoreTicket, next.About.FilesOnly = rand.Text(), next.About.AutoPauseFilesOnly
		}
		next.Phase, next.Saved, next.Pod, next.RunTicket = paused, ref.ID, podRef{}, ""
		if now := time.Now().UTC(); now.Before(next.About.End) {
			next.About.End = now
		}
	})
	if err == nil {
		f.counters.Pauses.Add(1)
		f.deleteJob(ctx, ref)
	}
	return ignoreChanged(r, err)
}

// saveState stores what a pod has said of its sandbox, if that is newer.
func (f *Front) saveState(ctx context.Context, r record, state wire.State) (record, error) {
	movesEnd := func(now record) bool {
		return runsAt(r.Pod)(now) && state.Revision > now.Revision && !state.End.Equal(now.About.End)
	}
	return ignoreChanged(f.update(context.WithoutCancel(ctx), r, movesEnd, func(next *record) { next.applyState(state) }))
}
