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
	Name, Kind, ID string // ID is that of PodIDLabel
	UID            types.UID
	Node, IP       string
	// Accepted says that the node has taken it up, and Started that its container has run.
	Accepted, Started bool
	// Ready is false again once its node is lost.
	Ready, Ended bool
	// Exit is the container's status, or -1 if it has none.
	Exit int
	// Due is when it should be gone, if it is being deleted.
	Due time.Time
	// Problem is why it cannot start or why it failed, or nil.
	Problem *Problem
}

// Problem is why a pod does not run.
type Problem struct {
	// Reason is one of Kubernetes's, or one of those below.
	Reason, Detail string
}

// The reasons that may pass by themselves.
const (
	FullQuota     = "FullQuota"
	Unschedulable = corev1.PodReasonUnschedulable
)

func (t *Problem) Error() string {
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
	permanent = []string{
		"ErrImageNeverPull", "InvalidImageName", "SignatureValidationFailed",
		"CreateContainerConfigError", "CreateContainerError", "RunContainerError",
	}
	failedPull = []string{"ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError"}
)

func waitingProblem(state corev1.ContainerState) *Problem {
	if w := state.Waiting; w != nil && (slices.Contains(permanent, w.Reason) || slices.Contains(failedPull, w.Reason)) {
		return &Problem{w.Reason, w.Message}
	}
	return nil
}

// PullWaiter waits out one pod's failed pulls, for Timeout from the first.
type PullWaiter struct {
	Timeout time.Duration
	since   time.Time
	// last is the latest failure itself. The back-off that follows it may not repeat the cause.
	last *Problem
}

// Check returns the error to give up with, or nil if there is no problem or it may yet pass.
func (p *PullWaiter) Check(t *Problem) error {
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
	if missing || time.Since(p.since) >= p.Timeout {
		return p.last
	}
	return nil
}

// ViewPod summarises a pod.
func ViewPod(object *corev1.Pod) Pod {
	status := object.Status
	p := Pod{
		Name: object.Name, Kind: object.Labels[KindLabel], ID: object.Labels[PodIDLabel], UID: object.UID,
		Node: object.Spec.NodeName, IP: status.PodIP,
		Accepted: status.StartTime != nil, Ended: status.Phase == corev1.PodSucceeded || status.Phase == corev1.PodFailed, Exit: -1,
	}
	if object.DeletionTimestamp != nil {
		p.Due = object.DeletionTimestamp.Time
	}
	for _, c := range status.Conditions {
		p.Ready = p.Ready || c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		if c.Type == corev1.PodScheduled && c.Reason == Unschedulable {
			p.Problem = &Problem{Unschedulable, c.Message}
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
	p.Problem = cmp.Or(waitingProblem(ours), p.Problem)
	if end := ours.Terminated; end != nil {
		p.Ended, p.Exit = true, int(end.ExitCode)
		if p.Exit != 0 {
			p.Problem = &Problem{end.Reason, strings.TrimSpace(end.Message)}
		}
	}
	for _, c := range status.InitContainerStatuses {
		problem := waitingProblem(c.State)
		if end := c.State.Terminated; end != nil && end.ExitCode != 0 && p.Ended {
			problem = &Problem{end.Reason, fmt.Sprintf("it exited %d", end.ExitCode)}
		}
		if problem != nil && !p.Started {
			p.Problem = &Problem{problem.Reason, "its init container " + c.Name + ": " + problem.Detail}
		}
	}
	if status.Phase == corev1.PodFailed && status.Reason != "" { // evicted, or refused by its node
		p.Problem = &Problem{status.Reason, status.Message}
	}
	return p
}

// QuotaProblem returns nil unless the words of a refusal are those of a ResourceQuota that is full.
func QuotaProblem(words string) *Problem {
	if _, detail, full := strings.Cut(words, "exceeded quota: "); full {
		return &Problem{FullQuota, detail}
	}
	return nil
}

// WhyNoPod returns nil unless the cluster has refused a Job its pod.
func (c *Client) WhyNoPod(ctx context.Context, job types.UID) *Problem {
	// Without the events, the caller's own time limit applies.
	events, _ := c.Events.List(ctx, Selector{Fields: "reason=FailedCreate,involvedObject.uid=" + string(job)})
	for _, event := range events {
		if full := QuotaProblem(event.Message); full != nil {
			return full
		}
		says := func(word string) bool { return strings.Contains(event.Message, word) }
		if says("forbidden") || says("invalid") || says("denied") {
			return &Problem{event.Reason, event.Message}
		}
	}
	return nil
}

// PodWatch follows one pod, which need not exist yet.
type PodWatch struct{ cache *Cache[Pod] }

// WatchPod follows the pod that a selector picks, until ctx ends.
func (c *Client) WatchPod(ctx context.Context, s Selector) (PodWatch, error) {
	cache, err := Watch(ctx, c.Pods, s, Viewer[corev1.Pod, Pod]{
		Key:  func(*corev1.Pod) string { return "" },
		View: func(pod *corev1.Pod, _ Pod, _ uint64) Pod { return ViewPod(pod) },
	}, func(error) {}) // the watch begins again
	return PodWatch{cache}, err
}

// Await asks done at each change, and every second.
func (w PodWatch) Await(ctx context.Context, done func(pod Pod, exists bool) (bool, error)) (Pod, error) {
	for {
		changed := w.cache.Changed()
		pod, exists := w.cache.Get("")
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
