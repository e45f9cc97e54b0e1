package front

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
)

const (
	cleanUpEvery = 2 * time.Second
	sweepEvery   = 10 * time.Second
	// overdueAfter is how long past its grace period a pod is left to its node.
	overdueAfter = 5 * time.Second
	// maxReconciling bounds the pods that a clean-up waits for at once.
	maxReconciling = 32
)

// cleanUp removes what Kubernetes cannot. Every front does, and none is in charge:
// the caches only say where to look, and the API server decides.
func (f *Front) cleanUp() {
	for ctx, swept := f.closing, (time.Time{}); ; {
		f.cleanUpPods(ctx)
		f.cleanUpRecords(ctx)
		f.cleanUpJobs(ctx)
		f.conns.prune()
		if time.Since(swept) > sweepEvery {
			f.warn("sweeping the shared volume", errors.Join(f.sweep(ctx), f.sweepRecords()))
			swept = time.Now()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(cleanUpEvery):
		}
	}
}

// cleanUpPods counts the fronts, and removes the pods that a lost node never will.
func (f *Front) cleanUpPods(ctx context.Context) {
	fronts := int64(0)
	for _, pod := range f.pods.All() {
		if pod.Kind == frontKind && pod.Ready {
			fronts++
		} else if pod.Kind != frontKind && !pod.Due.IsZero() && time.Since(pod.Due) > overdueAfter {
			options := metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &pod.UID}}
			f.warn("removing the pod "+pod.Name, f.client.Pods.Delete(ctx, pod.Name, options))
		}
	}
	f.fronts.Store(fronts)
}

func (f *Front) cleanUpRecords(ctx context.Context) {
	var work errgroup.Group
	work.SetLimit(maxReconciling)
	revoked := keys.Remember(func(id string) bool { return f.Revoked(ctx, id) })
	for _, m := range f.records.All() {
		r := m.record
		if !r.exists() {
			continue
		}
		switch {
		case revoked(r.owner()):
			work.Go(func() error { return f.sandboxOf(r).Kill(ctx, fleet.ReasonRevoked) })
		case r.Phase == saving && time.Since(r.Since) > saveTimeout+startTimeout:
			work.Go(func() error {
				_, err := ignoreChanged(f.remove(ctx, r, func(now record) bool { return now.Phase == saving }))
				return err
			})
		case r.Phase == starting && time.Since(r.Since) > abandonedAge, r.Phase == running && f.mayHaveStopped(r):
			work.Go(func() error {
				now, err := f.read(ctx, r.name())
				if err == nil {
					_, err = f.reconcile(ctx, now)
				}
				return err
			})
		}
	}
	f.warn("cleaning up", work.Wait())
}

func (f *Front) Revoked(ctx context.Context, id string) bool {
	if _, known := f.keys.Get(cluster.KeyName(id)); known {
		return false
	}
	_, err := f.client.ConfigMaps.Get(ctx, cluster.KeyName(id))
	return apierrors.IsNotFound(err)
}

// cleanUpJobs deletes the claimed Jobs in which no sandbox runs or is starting.
func (f *Front) cleanUpJobs(ctx context.Context) {
	for _, j := range f.jobs.All() {
		wanted := func(r record) bool { return r.Phase == starting || r.Pod.ID == j.podID }
		if m, _ := f.records.Get(sandboxName(j.sandbox)); !validID(j.sandbox) || wanted(m.record) {
			continue
		}
		if r, err := f.read(ctx, sandboxName(j.sandbox)); err == nil && !wanted(r) {
			f.deleteJob(ctx, j.podRef(cluster.Pod{}))
		}
	}
}
