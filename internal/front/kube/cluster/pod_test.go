package cluster

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func waiting(name, reason string) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: name, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}
}

func running(name string) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
}

func exited(name string, code int32) corev1.ContainerStatus {
	end := &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Error"}
	return corev1.ContainerStatus{Name: name, State: corev1.ContainerState{Terminated: end}}
}

func TestOnlyOurContainerIsThePodsState(t *testing.T) {
	type view struct {
		started, ended bool
		exit           int
		problem        string
	}
	type list = []corev1.ContainerStatus
	creating := waiting(containerName, "PodInitializing")
	for name, c := range map[string]struct {
		phase            corev1.PodPhase
		init, containers list
		want             view
	}{
		"a sidecar has failed": {containers: list{running(containerName), exited("proxy", 1)}, want: view{true, false, -1, ""}},
		"a sidecar cannot start": {containers: list{running(containerName), waiting("proxy", "ErrImagePull")},
			want: view{true, false, -1, ""}},
		"a sidecar starts first":   {containers: list{creating, running("proxy")}, want: view{false, false, -1, ""}},
		"a sidecar outlives ours":  {containers: list{exited(containerName, 3), running("proxy")}, want: view{true, true, 3, "Error"}},
		"a sidecar exits later":    {containers: list{exited(containerName, 0), exited("proxy", 143)}, want: view{true, true, 0, ""}},
		"ours cannot start":        {"", nil, list{waiting(containerName, "InvalidImageName")}, view{false, false, -1, "InvalidImageName"}},
		"an init container waits":  {"", list{waiting("mesh", "ErrImagePull")}, list{creating}, view{false, false, -1, "ErrImagePull"}},
		"an init container failed": {corev1.PodFailed, list{exited("mesh", 1)}, list{creating}, view{false, true, -1, "Error"}},
		"a native sidecar stopped": {corev1.PodSucceeded, list{exited("mesh", 137)}, list{exited(containerName, 0)},
			view{true, true, 0, ""}},
	} {
		p := ViewPod(&corev1.Pod{Status: corev1.PodStatus{Phase: c.phase, InitContainerStatuses: c.init, ContainerStatuses: c.containers}})
		got := view{p.Started, p.Ended, p.Exit, ""}
		if p.Problem != nil {
			got.problem = p.Problem.Reason
		}
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestAFailedPullIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pulls, backOff := PullWaiter{Timeout: time.Minute}, &Problem{"ImagePullBackOff", `Back-off pulling image "a"`}
		time.Sleep(time.Hour) // the wait for a node does not count
		for _, problem := range []*Problem{nil, {"ErrImagePull", "pull QPS exceeded"}, backOff} {
			if err := pulls.Check(problem); err != nil {
				t.Fatalf("gave up at %v", err)
			}
			time.Sleep(30 * time.Second)
		}
		if err := pulls.Check(backOff); err == nil || !strings.Contains(err.Error(), "QPS") {
			t.Errorf("in the end: %v", err)
		}
	})
	missing := &Problem{"ErrImagePull", `failed to resolve reference "a:1": a:1: not found`}
	for _, final := range []*Problem{{"InvalidImageName", ""}, {Unschedulable, ""}, missing} {
		if err := (&PullWaiter{Timeout: time.Minute}).Check(final); err == nil {
			t.Errorf("waits out %v", final)
		}
	}
}
