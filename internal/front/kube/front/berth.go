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
	backstop = 5 * time.Minute
	// linger keeps a failed pod long enough for its last words to be read.
	linger = 3 * time.Second
	// acceptPatience is how long a node may take to say that it has a pod.
	acceptPatience = 15 * time.Second
	// berthTries bounds the pods that one start gives up for their node's sake.
	berthTries = 3

	deadlinePath = "/spec/activeDeadlineSeconds"
)

// berth is where a sandbox runs.
type berth struct {
	Name   string    `json:"name"`
	Job    string    `json:"job"`
	JobUID types.UID `json:"job_uid"`
	Pod    string    `json:"pod"`
	Node   string    `json:"node"`
	IP     string    `json:"ip"`
}

func (j job) berthAt(pod cluster.Pod) berth {
	return berth{Name: j.berth, Job: j.name, JobUID: j.uid, Pod: pod.Name, Node: pod.Node, IP: pod.IP}
}

// errNode is a pod that was given up because its node seems lost.
var errNode = errors.New("its node does not answer")

// obtain returns a connected berth that is a sandbox's alone, and lasts for its timeout.
func (f *Front) obtain(ctx context.Context, p plans, about fleet.About, timeout time.Duration) (b berth, err error) {
	if limit := p.policy.Limits.Time.Std(); limit > 0 {
		timeout = min(timeout, limit)
	}
	life := time.Minute + timeout + backstop
	for range berthTries {
		j, warm, err := f.claim(ctx, p.recipe(about.Template), about.ID, life)
		if err == nil && !warm {
			j, err = f.build(ctx, p, about.Template, cluster.Plan{Labels: map[string]string{sandboxLabel: about.ID}, Deadline: life})
		}
		if err != nil {
			return berth{}, explain(err)
		}
		if b, err = f.await(ctx, j, warm); err == nil && warm {
			f.warmHits.Add(1)
		} else if err == nil {
			f.coldStarts.Add(1)
		}
		if err == nil {
			return b, nil
		}
		f.vacate(context.WithoutCancel(ctx), j.berthAt(cluster.Pod{}))
		if ctx.Err() != nil || !warm && !errors.Is(err, errNode) {
			return berth{}, explain(err)
		}
		f.warn("giving up the pod of "+j.name, err)
	}
	return berth{}, refusal.New(http.StatusServiceUnavailable, "%d pods in a row did not answer, so their nodes may be lost; try again later", berthTries)
}

// explain lets a client see the troubles that it can wait out.
func explain(err error) error {
	trouble, ok := errors.AsType[*cluster.Trouble](err)
	if apierrors.IsForbidden(err) {
		trouble = cluster.QuotaTrouble(err.Error())
		ok = trouble != nil
	}
	if ok && (trouble.Reason == cluster.FullQuota || trouble.Reason == cluster.Unschedulable) {
		return refusal.New(http.StatusServiceUnavailable, "%v", trouble)
	}
	return err
}

// claim takes a warm Job, if there is one. The API server lets one caller's patch through.
func (f *Front) claim(ctx context.Context, recipe, id string, life time.Duration) (job, bool, error) {
	suspects := f.links.suspected()
	warm := f.jobs.Where(func(j job) bool {
		if j.recipe != recipe || !f.isWarm(j) {
			return false
		}
		pod, _ := f.pods.Get(j.berth)
		return !slices.Contains(suspects, pod.Node)
	})
	rand.Shuffle(len(warm), func(a, b int) { warm[a], warm[b] = warm[b], warm[a] }) // so that fronts seldom meet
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

// build makes a berth. The plan brings its labels and deadline, and a name if it is to be warm.
func (f *Front) build(ctx context.Context, p plans, t templates.Template, plan cluster.Plan) (job, error) {
	ctx = context.WithoutCancel(ctx) // half a berth would only wait for its deadline
	plan.Berth, plan.Kind, plan.Image, plan.Policy, plan.Linger, plan.AvoidNodes = fleet.NewID(), sandboxKind, t.Image, p.policy, linger, f.avoidable()
	setup, err := json.Marshal(wire.Setup{
		V: wire.Version, Key: f.seed.podKey(plan.Berth), Front: public(f.seed.frontKey()), SnapshotKey: f.seed.snapshotKey(plan.Berth),
		Template: templates.Template{Start: t.Start, Ready: t.Ready}, Warm: plan.Name != "",
	})
	if err != nil {
		return job{}, err
	}
	plan.Name = cmp.Or(plan.Name, "sandbox-"+plan.Berth)
	object, err := f.client.Jobs.Create(ctx, plan.Job(p.pod))
	if err != nil {
		return job{}, err
	}
	// After the Job, so that no sweep takes the folder; before the Secret, which holds the pod back.
	if err := f.volume.open(plan.Berth); err != nil {
		return job{}, errors.Join(err, f.client.DeleteJob(ctx, object.Name, object.UID))
	}
	return viewJob(object), f.client.GiveSetup(ctx, object, map[string][]byte{wire.SetupFile: setup, wire.PolicyFile: []byte(p.policyText)})
}

// avoidable lists the suspected nodes, unless no other is known to work.
func (f *Front) avoidable() []string {
	suspects := f.links.suspected()
	if len(suspects) > 0 && slices.ContainsFunc(f.pods.All(), func(pod cluster.Pod) bool { return pod.Ready && !slices.Contains(suspects, pod.Node) }) {
		return suspects
	}
	return nil
}

// await connects to a Job's pod as soon as it listens, which is before Kubernetes calls it ready.
func (f *Front) await(ctx context.Context, j job, warm bool) (b berth, err error) {
	asked, bound, existed := time.Now(), time.Time{}, warm
	pulls := cluster.Pulls{Patience: pullPatience}
	err = poll(ctx, 20*time.Millisecond, func() (bool, error) {
		pod, exists := f.pods.Get(j.berth)
		if !exists && time.Since(asked) > time.Second {
			pod.Trouble, asked = f.client.WhyNoPod(ctx, j.uid), time.Now()
		}
		if pod.Node == "" || bound.IsZero() {
			bound = time.Now()
		}
		switch err := pulls.Judge(pod.Trouble); {
		case err != nil:
			return false, err
		case pod.Ended || existed && !exists:
			return false, errors.New("the pod was ended before it had a sandbox")
		case !pod.Accepted && time.Since(bound) > acceptPatience:
			f.links.suspect(pod.Node)
			return false, errNode
		case pod.IP == "" || pod.Trouble != nil:
			existed = existed || exists
			return false, nil
		}
		b, existed = j.berthAt(pod), true
		_, err := f.linkTo(b).connect()
		if err == nil || !pod.Ready && !warm {
			return err == nil, nil
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			return false, fmt.Errorf("%w; does a NetworkPolicy keep the fronts from it?", err)
		}
		f.links.suspect(pod.Node)
		return false, fmt.Errorf("%w: %w", errNode, err)
	})
	return b, err
}

// vacate deletes a berth. Its pod has the grace period in which to hand over its record.
func (f *Front) vacate(ctx context.Context, b berth) {
	if b.Job != "" {
		f.warn("deleting the Job "+b.Job, f.client.DeleteJob(ctx, b.Job, b.JobUID))
	}
}

// prolong makes a berth's Job last beyond end. A deadline only ever grows, so callers may race.
func (f *Front) prolong(ctx context.Context, b berth, end time.Time) error {
	for j, _ := f.jobs.Get(b.Job); ; {
		if j.uid == b.JobUID {
			wanted := cluster.Seconds(end.Sub(j.created) + backstop)
			if j.deadline >= wanted {
				return nil
			}
			_, err := f.client.Jobs.Patch(ctx, j.name, cluster.Expect(deadlinePath, j.deadline), cluster.Set(deadlinePath, wanted))
			if !apierrors.IsInvalid(err) && !apierrors.IsNotFound(err) {
				return err
			}
		}
		object, err := f.client.Jobs.Get(ctx, b.Job)
		if apierrors.IsNotFound(err) || err == nil && object.UID != b.JobUID {
			return nil // there is nothing left to prolong
		} else if err != nil {
			return err
		} else if object.UID == j.uid && viewJob(object).deadline == j.deadline {
			return fmt.Errorf("the cluster does not let the deadline of the Job %s be moved", b.Job)
		}
		j = viewJob(object)
	}
}
