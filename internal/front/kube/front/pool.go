package front

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/time/rate"
	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
)

// The labels of a sandbox's Job. The last two are on those that began in the pool.
const (
	sandboxLabel = "glassroom/sandbox" // an id, or unclaimed
	poolLabel    = "glassroom/recipe"
	numberLabel  = "glassroom/number"
	unclaimed    = "none"
)

// refillDelay keeps a pod's start from competing with the first command of the one that it replaces.
const refillDelay = 200 * time.Millisecond

// job is what a front needs to know of one.
type job struct {
	name, version          string
	uid                    types.UID
	podID, sandbox, poolID string
	number                 int
	created                time.Time
	deadline               int64 // in seconds from created, or a moment after
}

func viewJob(object *batchv1.Job) job {
	labels := object.Labels
	number, _ := strconv.Atoi(labels[numberLabel]) // zero for a cold one
	return job{
		name: object.Name, version: object.ResourceVersion, uid: object.UID, created: object.CreationTimestamp.Time,
		podID: labels[cluster.PodIDLabel], sandbox: labels[sandboxLabel], poolID: labels[poolLabel], number: number,
		deadline: *cmp.Or(object.Spec.ActiveDeadlineSeconds, new(int64)),
	}
}

// stale reports whether a Job is so near its deadline that a claim might come too late.
func (j job) stale() bool {
	life := time.Duration(j.deadline) * time.Second
	return time.Since(j.created) > life-min(life/5, time.Minute)
}

// isWarm reports whether a Job can be claimed now.
func (f *Front) isWarm(j job) bool {
	if j.sandbox != unclaimed || j.stale() {
		return false
	}
	pod, _ := f.pods.Get(j.podID)
	return pod.Ready && !pod.Ended && pod.Due.IsZero()
}

func (f *Front) wakePool() {
	select {
	case f.refill <- struct{}{}:
	default:
	}
}

func (f *Front) maintainPoolsLoop() {
	rarely := rate.Sometimes{Interval: 30 * time.Second} // a fault tends to last
	for {
		if err := f.maintainPools(f.closing); err != nil {
			rarely.Do(func() { f.warn("keeping the warm pool", err) })
		}
		select {
		case <-f.closing.Done():
			return
		case <-f.refill:
			time.Sleep(refillDelay)
		case <-time.After(cleanUpEvery):
		}
	}
}

// pool is the warm Jobs of templates that can stand in for each other.
type pool struct {
	template templates.Template
	wanted   int
	// have counts the unclaimed Jobs, and last is the highest number of any.
	have, last int
}

// maintainPools deletes the unclaimed Jobs that are of no use, and makes those that are missing.
func (f *Front) maintainPools(ctx context.Context) error {
	p, err := f.config()
	if err != nil {
		return err
	}
	pools := map[string]*pool{}
	for name, listed := range p.Templates {
		t, _ := p.template(name) // it is listed
		if s := pools[p.poolID(t)]; s == nil || s.wanted < listed.Warm {
			pools[p.poolID(t)] = &pool{template: t, wanted: listed.Warm}
		}
	}
	jobs := f.jobs.All()
	slices.SortFunc(jobs, func(a, b job) int { return a.number - b.number })
	for _, j := range jobs {
		s := cmp.Or(pools[j.poolID], &pool{})
		s.last = j.number
		if j.sandbox != unclaimed {
			continue
		}
		pod, _ := f.pods.Get(j.podID)
		if pod.Problem != nil && pod.Problem.Reason != cluster.Unschedulable {
			err = fmt.Errorf("template %s: %w", s.template.Name, pod.Problem)
		}
		if s.have < s.wanted && !j.stale() && (pod.Ready || time.Since(j.created) < startTimeout) {
			s.have++
			continue
		}
		// With the version, so that a claim wins over this.
		unchanged := metav1.NewRVDeletionPrecondition(j.version)
		if err := f.client.Jobs.Delete(ctx, j.name, *unchanged); err != nil && !apierrors.IsConflict(err) {
			return err
		}
	}
	for poolID, s := range pools {
		err = cmp.Or(f.fill(ctx, p, poolID, s), err)
	}
	return err
}

// fill numbers its Jobs, so that fronts which see the same gap do not each fill it.
func (f *Front) fill(ctx context.Context, p config, poolID string, s *pool) error {
	for n := s.last + 1; n <= s.last+s.wanted-s.have && ctx.Err() == nil; n++ {
		_, err := f.createJob(ctx, p, s.template, cluster.Plan{
			Name: fmt.Sprintf("sandbox-%s-%d", poolID, n), Deadline: p.WarmLife,
			Labels: map[string]string{sandboxLabel: unclaimed, poolLabel: poolID, numberLabel: strconv.Itoa(n)},
		})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return nil
}
