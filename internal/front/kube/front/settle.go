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

// callPatience bounds a call to a pod that has nothing to wait for, unless the sandbox is being saved.
const callPatience = 30 * time.Second

// current returns a sandbox as it is now, once any start of it is over.
func (f *Front) current(ctx context.Context, id string) (r record, err error) {
	err = poll(ctx, 200*time.Millisecond, func() (bool, error) {
		if r, err = f.read(ctx, sandboxName(id)); err == nil {
			r, err = f.settle(ctx, r)
		}
		return r.Phase != starting, err
	})
	return r, err
}

// inDoubt reports whether a running sandbox may have paused or ended.
func (f *Front) inDoubt(r record) bool {
	pod, known := f.pods.Get(r.Berth.Name)
	return !known || pod.Ended || !pod.Due.IsZero() || r.StoreTicket != "" || time.Now().After(r.About.End)
}

// settle brings a record up to date with what its pod or its front has done unseen.
func (f *Front) settle(ctx context.Context, r record) (record, error) {
	abandoned := func(r record) bool { return r.Phase == starting && time.Since(r.Since) > abandonedAge }
	if abandoned(r) {
		return lenient(f.giveUp(ctx, r, abandoned))
	} else if r.Phase != running || !f.inDoubt(r) {
		return r, nil
	}
	pod, err := f.podOf(ctx, r.Berth)
	switch {
	case err != nil:
		return r, err
	case r.mayPause():
		if r, err = f.conclude(ctx, r, pod.Ended); err != nil {
			return r, err
		}
		return lenient(f.change(ctx, r, func(next *record) bool { // a front died before it asked for a pause
			forsaken := next.Phase == running && next.StoreTicket != "" && time.Since(next.Since) > savePatience
			next.StoreTicket = ""
			return forsaken
		}))
	case pod.Ended || !pod.Due.IsZero():
		return f.conclude(ctx, r, true)
	case time.Now().Before(r.About.End):
		return r, nil
	}
	// The pod has the last word: a front may have died as it moved the timeout.
	asking, cancel := context.WithTimeout(ctx, callPatience)
	defer cancel()
	reply, err := f.linkTo(r.Berth).call(asking, wire.Request{Op: wire.OpDescribe})
	switch {
	case errors.Is(err, errUnreachable) || reply.Over:
		return f.conclude(ctx, r, true)
	case err != nil:
		return r, nil // it is busy, and ends by itself
	}
	return f.note(ctx, r, reply.State)
}

// podOf takes a pod that is gone for one that has ended.
func (f *Front) podOf(ctx context.Context, b berth) (cluster.Pod, error) {
	if pod, known := f.pods.Get(b.Name); known {
		return pod, nil
	}
	object, err := f.client.Pods.Get(ctx, b.Pod)
	if apierrors.IsNotFound(err) || err == nil && object.Labels[cluster.BerthLabel] != b.Name {
		return cluster.Pod{Ended: true}, nil
	} else if err != nil {
		return cluster.Pod{}, err
	}
	return cluster.ViewPod(object), nil
}

// runsAt returns a test of whether a record still runs in a berth.
func runsAt(b berth) func(record) bool {
	return func(r record) bool { return r.Phase == running && r.Berth == b }
}

// conclude makes a running sandbox a paused one if its pod has saved it. If not,
// and the pod was known to be over before this looked, the sandbox is gone.
func (f *Front) conclude(ctx context.Context, r record, over bool) (record, error) {
	ctx, b := context.WithoutCancel(ctx), r.Berth
	saved, err := f.volume.collect(b.Name, wire.PausedFolder, b.Name)
	switch {
	case err != nil || !saved && !over:
		return r, err
	case !saved:
		return lenient(f.remove(ctx, r, runsAt(b)))
	}
	r, err = f.change(ctx, r, func(next *record) bool {
		was := *next
		if was.StoreTicket == "" { // no client asked
			next.StoreTicket, next.About.FilesOnly = rand.Text(), was.About.AutoPauseFilesOnly
		}
		next.Phase, next.Saved, next.Berth, next.RunTicket = paused, b.Name, berth{}, ""
		if now := time.Now().UTC(); now.Before(was.About.End) {
			next.About.End = now
		}
		return runsAt(b)(was)
	})
	if err == nil {
		f.pauses.Add(1)
		f.vacate(ctx, b)
	}
	return lenient(r, err)
}

// note stores what a pod has said of its sandbox, if that is news.
func (f *Front) note(ctx context.Context, r record, state wire.State) (record, error) {
	b := r.Berth
	return lenient(f.change(context.WithoutCancel(ctx), r, func(next *record) bool {
		was := *next
		next.adopt(state)
		return runsAt(b)(was) && !next.About.End.Equal(was.About.End)
	}))
}
