package front

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

const (
	// A pod ends its sandbox at the timeout. Kubernetes ends a pod that has not
	// done so this much later, which leaves time to save it.
	deadlineSlack = 5 * time.Minute
	// linger keeps a failed pod long enough for its error to be read.
	linger = 3 * time.Second
	// acceptTimeout is how long a node may take to say that it has a pod.
	acceptTimeout = 15 * time.Second
	// maxPodAttempts bounds the pods that one start tries, if their nodes do not answer.
	maxPodAttempts = 3

	deadlinePath = "/spec/activeDeadlineSeconds"
)

// podRef is where a sandbox runs: a Job and its pod.
type podRef struct {
	// ID is that of cluster.PodIDLabel.
	ID     string    `json:"name"`
	Job    string    `json:"job"`
	JobUID types.UID `json:"job_uid"`
	Name   string    `json:"pod"`
	Node   string    `json:"node"`
	IP     string    `json:"ip"`
}

func (j job) podRef(pod cluster.Pod) podRef {
	return podRef{ID: j.podID, Job: j.name, JobUID: j.uid, Name: pod.Name, Node: pod.Node, IP: pod.IP}
}

// errNode is a pod that was given up because its node seems lost.
var errNode = errors.New("its node does not answer")

// podNeeds are those of the record with an id.
type podNeeds struct {
	id string
	// template is one of the operator's.
	template templates.Template
	timeout  time.Duration
	// mounts are those of cluster.Plan. No warm pod has any.
	mounts map[string]string
}

// acquirePod returns a connected pod that is a record's alone, and lasts for its timeout.
func (f *Front) acquirePod(ctx context.Context, p config, needs podNeeds) (ref podRef, warm bool, err error) {
	life := time.Minute + needs.timeout + deadlineSlack
	for range maxPodAttempts {
		var j job
		if warm, err = false, nil; needs.mounts == nil {
			j, warm, err = f.claim(ctx, p.poolID(needs.template), needs.id, life)
		}
		if err == nil && !warm {
			plan := cluster.Plan{Labels: map[string]string{sandboxLabel: needs.id}, Deadline: life, Mounts: needs.mounts}
			j, err = f.createJob(ctx, p, needs.template, plan)
		}
		if err != nil {
			return podRef{}, false, asRefusal(err)
		}
		if ref, err = f.awaitPod(ctx, j, warm); err == nil {
			return ref, warm, nil
		}
		f.deleteJob(context.WithoutCancel(ctx), j.podRef(cluster.Pod{}))
		if ctx.Err() != nil || !warm && !errors.Is(err, errNode) {
			return podRef{}, false, asRefusal(err)
		}
		f.warn("giving up the pod of "+j.name, err)
	}
	return podRef{}, false, refusal.New(http.StatusServiceUnavailable,
		"%d pods in a row did not answer, so their nodes may be lost; try again later", maxPodAttempts)
}

// asRefusal lets a client see the problems that it can wait out.
func asRefusal(err error) error {
	problem, ok := errors.AsType[*cluster.Problem](err)
	if apierrors.IsForbidden(err) {
		problem = cluster.QuotaProblem(err.Error())
		ok = problem != nil
	}
	if ok && (problem.Reason == cluster.FullQuota || problem.Reason == cluster.Unschedulable) {
		return refusal.New(http.StatusServiceUnavailable, "%v", problem)
	}
	return err
}

// claim takes a warm Job, if there is one. The API server lets one caller's patch through.
func (f *Front) claim(ctx context.Context, poolID, id string, life time.Duration) (job, bool, error) {
	suspects := f.conns.suspected()
	warm := f.jobs.Where(func(j job) bool {
		if j.poolID != poolID || !f.isWarm(j) {
			return false
		}
		pod, _ := f.pods.Get(j.podID)
		return !slices.Contains(suspects, pod.Node)
	})
	rand.Shuffle(len(warm), func(a, b int) { warm[a], warm[b] = warm[b], warm[a] }) // so that fronts rarely meet
	label := "/metadata/labels/" + strings.ReplaceAll(sandboxLabel, "/", "~1")
	for _, j := range warm {
		_, err := f.client.Jobs.Patch(ctx, j.name,
			cluster.Expect("/metadata/uid", j.uid), cluster.Expect(label, unclaimed),
			cluster.Set(label, id), cluster.Set(deadlinePath, cluster.Seconds(time.Since(j.created)+life)))
		if err == nil {
			f.wakePool()
			return j, true, nil
		} else if !apierrors.IsInvalid(err) && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return job{}, false, err
		}
	}
	return job{}, false, nil
}

// createJob makes a Job and what its pod needs. The plan brings its labels and deadline, and a name if it is to be warm.
func (f *Front) createJob(ctx context.Context, p config, t templates.Template, plan cluster.Plan) (job, error) {
	ctx = context.WithoutCancel(ctx) // a Job without its Secret would only wait for its deadline
	plan.PodID, plan.Kind, plan.Image, plan.Policy = fleet.NewID(), sandboxKind, t.Image, p.policy
	plan.Linger, plan.AvoidNodes = linger, f.nodesToAvoid()
	setup, err := json.Marshal(wire.Setup{
		V: wire.Version, Key: f.secret.podKey(plan.PodID), Front: public(f.secret.frontKey()),
		SnapshotKey: f.secret.snapshotKey(plan.PodID),
		Template:    templates.Template{Start: t.Start, Ready: t.Ready}, Warm: plan.Name != "",
	})
	if err != nil {
		return job{}, err
	}
	plan.Name = cmp.Or(plan.Name, "sandbox-"+plan.PodID)
	object, err := f.client.Jobs.Create(ctx, plan.Job(p.pod))
	if err != nil {
		return job{}, err
	}
	// After the Job, so that no sweep takes the folder; before the Secret, for which the pod waits.
	if err := f.volume.open(plan.PodID); err != nil {
		return job{}, errors.Join(err, f.client.DeleteJob(ctx, object.Name, object.UID))
	}
	files := map[string][]byte{wire.SetupFile: setup, wire.PolicyFile: []byte(p.policyText)}
	return viewJob(object), f.client.CreateSetup(ctx, object, files)
}

// nodesToAvoid lists the suspected nodes, unless no other is known to work.
func (f *Front) nodesToAvoid() []string {
	suspects := f.conns.suspected()
	works := func(pod cluster.Pod) bool { return pod.Ready && !slices.Contains(suspects, pod.Node) }
	if len(suspects) > 0 && slices.ContainsFunc(f.pods.All(), works) {
		return suspects
	}
	return nil
}

// awaitPod connects to a Job's pod as soon as it listens, which is before Kubernetes calls it ready.
func (f *Front) awaitPod(ctx context.Context, j job, warm bool) (ref podRef, err error) {
	asked, bound, existed := time.Now(), time.Time{}, warm
	pulls := cluster.PullWaiter{Timeout: pullTimeout}
	err = poll(ctx, 20*time.Millisecond, func() (bool, error) {
		pod, exists := f.pods.Get(j.podID)
		if !exists && time.Since(asked) > time.Second {
			pod.Problem, asked = f.client.WhyNoPod(ctx, j.uid), time.Now()
		}
		if pod.Node == "" || bound.IsZero() {
			bound = time.Now()
		}
		switch err := pulls.Check(pod.Problem); {
		case err != nil:
			return false, err
		case pod.Ended || existed && !exists:
			return false, errors.New("the pod was ended before it had a sandbox")
		case !pod.Accepted && time.Since(bound) > acceptTimeout:
			f.conns.suspect(pod.Node)
			return false, errNode
		case pod.IP == "" || pod.Problem != nil:
			existed = existed || exists
			return false, nil
		}
		ref, existed = j.podRef(pod), true
		_, err := f.connTo(ref).connect()
		if err == nil || !pod.Ready && !warm {
			return err == nil, nil
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			return false, fmt.Errorf("%w; does a NetworkPolicy keep the fronts from it?", err)
		}
		f.conns.suspect(pod.Node)
		return false, fmt.Errorf("%w: %w", errNode, err)
	})
	return ref, err
}

// deleteJob leaves the pod its grace period, in which to export its record.
func (f *Front) deleteJob(ctx context.Context, ref podRef) {
	if ref.Job != "" {
		f.warn("deleting the Job "+ref.Job, f.client.DeleteJob(ctx, ref.Job, ref.JobUID))
	}
}

// extendDeadline makes a pod's Job last beyond end. A deadline only ever grows, so callers may race.
func (f *Front) extendDeadline(ctx context.Context, ref podRef, end time.Time) error {
	for j, _ := f.jobs.Get(ref.Job); ; {
		if j.uid == ref.JobUID {
			wanted := cluster.Seconds(end.Sub(j.created) + deadlineSlack)
			if j.deadline >= wanted {
				return nil
			}
			_, err := f.client.Jobs.Patch(ctx, j.name, cluster.Expect(deadlinePath, j.deadline), cluster.Set(deadlinePath, wanted))
			if !apierrors.IsInvalid(err) && !apierrors.IsNotFound(err) {
				return err
			}
		}
		object, err := f.client.Jobs.Get(ctx, ref.Job)
		if apierrors.IsNotFound(err) || err == nil && object.UID != ref.JobUID {
			return nil // there is nothing left to extend
		} else if err != nil {
			return err
		} else if object.UID == j.uid && viewJob(object).deadline == j.deadline {
			return fmt.Errorf("the cluster does not let the deadline of the Job %s be moved", ref.Job)
		}
		j = viewJob(object)
	}
}
