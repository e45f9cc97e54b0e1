package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Pod is what Glassroom needs to know of one.
type Pod struct {
	Name, Kind, Berth string
	UID               types.UID
	Node, IP          string
	// Accepted says that the node has taken it up, and Started that its container has run.
	Accepted, Started bool
	// Ready is false again once its node is lost.
	Ready, Ended bool
	// Exit is the container's status, or -1 if it has none.
	Exit int
	// Due is when it should be gone, if it is being deleted.
	Due time.Time
	// Trouble is why it cannot start or why it failed, or nil.
	Trouble *Trouble
}

// Trouble is why a pod does not run.
type Trouble struct {
	// Reason is a word of Kubernetes's, or one of those below.
	Reason, Detail string
}

// The reasons that may pass by themselves.
const (
	FullQuota     = "FullQuota"
	Unschedulable = corev1.PodReasonUnschedulable
)

func (t *Trouble) Error() string {
	switch t.Reason {
	case FullQuota:
		return fmt.Sprintf("the namespace's ResourceQuota is full; try again later, or raise it (%.500s)", t.Detail)
	case Unschedulable:
		return fmt.Sprintf("no node can take the pod; try again later, or add a node (%.500s)", t.Detail)
	}
	return fmt.Sprintf("the pod failed (%s): %.2000s", t.Reason, t.Detail)
}

// The reasons for which a container waits: those that are not worth waiting out,
// and those of a pull that the kubelet repeats after 10 s, 20 s, 40 s and so on.
var (
	hopeless = []string{
		"ErrImageNeverPull", "InvalidImageName", "SignatureValidationFailed",
		"CreateContainerConfigError", "CreateContainerError", "RunContainerError",
	}
	failedPull = []string{"ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError"}
)

func waitingTrouble(state corev1.ContainerState) *Trouble {
	if w := state.Waiting; w != nil && (slices.Contains(hopeless, w.Reason) || slices.Contains(failedPull, w.Reason)) {
		return &Trouble{w.Reason, w.Message}
	}
	return nil
}

// Pulls waits out one pod's failed pulls, for Patience from the first.
type Pulls struct {
	Patience time.Duration
	since    time.Time
	// last is the latest failure itself. The back-off that follows it may not repeat the cause.
	last *Trouble
}

// Judge returns the error to give up with, or nil if there is no trouble or it may yet pass.
func (p *Pulls) Judge(t *Trouble) error {
	if t == nil {
		return nil
	}
	if !slices.Contains(failedPull, t.Reason) {
		return t
	}
	if p.last == nil {
		p.since = time.Now()
	}
	if p.last == nil || t.Reason != "ImagePullBackOff" {
		p.last = t
	}
	// The words of containerd and of CRI-O for a registry that has answered that it lacks the image.
	missing := strings.HasSuffix(t.Detail, ": not found") || strings.Contains(t.Detail, "manifest unknown")
	if missing || time.Since(p.since) >= p.Patience {
		return p.last
	}
	return nil
}

// ViewPod boils a pod down.
func ViewPod(object *corev1.Pod) Pod {
	status := object.Status
	p := Pod{
		Name: object.Name, Kind: object.Labels[KindLabel], Berth: object.Labels[BerthLabel], UID: object.UID, Node: object.Spec.NodeName, IP: status.PodIP,
		Accepted: status.StartTime != nil, Ended: status.Phase == corev1.PodSucceeded || status.Phase == corev1.PodFailed, Exit: -1,
	}
	if object.DeletionTimestamp != nil {
		p.Due = object.DeletionTimestamp.Time
	}
	for _, c := range status.Conditions {
		p.Ready = p.Ready || c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		if c.Type == corev1.PodScheduled && c.Reason == Unschedulable {
			p.Trouble = &Trouble{Unschedulable, c.Message}
		}
	}
	// A cluster may add containers of its own. They matter only while they keep ours from starting.
	var ours corev1.ContainerState
	for _, c := range status.ContainerStatuses {
		if c.Name == containerName {
			ours = c.State
		}
	}
	p.Started = ours.Running != nil || ours.Terminated != nil
	p.Trouble = cmp.Or(waitingTrouble(ours), p.Trouble)
	if end := ours.Terminated; end != nil {
		p.Ended, p.Exit = true, int(end.ExitCode)
		if p.Exit != 0 {
			p.Trouble = &Trouble{end.Reason, strings.TrimSpace(end.Message)}
		}
	}
	for _, c := range status.InitContainerStatuses {
		trouble := waitingTrouble(c.State)
		if end := c.State.Terminated; end != nil && end.ExitCode != 0 && p.Ended {
			trouble = &Trouble{end.Reason, fmt.Sprintf("it exited %d", end.ExitCode)}
		}
		if trouble != nil && !p.Started {
			p.Trouble = &Trouble{trouble.Reason, "its init container " + c.Name + ": " + trouble.Detail}
		}
	}
	if status.Phase == corev1.PodFailed && status.Reason != "" { // evicted, or refused by its node
		p.Trouble = &Trouble{status.Reason, status.Message}
	}
	return p
}

// QuotaTrouble returns nil unless the words of a refusal are those of a ResourceQuota that is full.
func QuotaTrouble(words string) *Trouble {
	if _, detail, full := strings.Cut(words, "exceeded quota: "); full {
		return &Trouble{FullQuota, detail}
	}
	return nil
}

// WhyNoPod returns nil unless the cluster has refused a Job its pod.
func (c *Client) WhyNoPod(ctx context.Context, job types.UID) *Trouble {
	// Without the events, the caller's own time limit holds.
	events, _ := c.Events.List(ctx, Selector{Fields: "reason=FailedCreate,involvedObject.uid=" + string(job)})
	for _, event := range events {
		if full := QuotaTrouble(event.Message); full != nil {
			return full
		} else if strings.Contains(event.Message, "forbidden") || strings.Contains(event.Message, "invalid") || strings.Contains(event.Message, "denied") {
			return &Trouble{event.Reason, event.Message}
		}
	}
	return nil
}

// PodWatch follows one pod, which need not exist yet.
type PodWatch struct{ mirror *Mirror[Pod] }

// WatchPod follows the pod that a selector picks, until ctx ends.
func (c *Client) WatchPod(ctx context.Context, s Selector) (PodWatch, error) {
	mirror, err := Watch(ctx, c.Pods, s, Viewer[corev1.Pod, Pod]{
		Key:  func(*corev1.Pod) string { return "" },
		View: func(pod *corev1.Pod, _ Pod, _ uint64) Pod { return ViewPod(pod) },
	}, func(error) {}) // the watch begins again
	return PodWatch{mirror}, err
}

// Await asks done at each change, and every second.
func (w PodWatch) Await(ctx context.Context, done func(pod Pod, exists bool) (bool, error)) (Pod, error) {
	for {
		changed := w.mirror.Changed()
		pod, exists := w.mirror.Get("")
		if ok, err := done(pod, exists); ok || err != nil {
			return pod, err
		}
		select {
		case <-ctx.Done():
			return pod, context.Cause(ctx)
		case <-changed:
		case <-time.After(time.Second):
		}
	}
}
