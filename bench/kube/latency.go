package main

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

// latency takes one sample of everything in each round, so that all meet the same load.
func (b bench) latency(l *kit.Lab, rounds int) error {
	var bare, warm, cold, command, pause, resume kit.Samples
	for range rounds {
		var s, other kubetest.Sandbox
		for _, step := range []func() error{
			func() error { return b.rest(0) },
			func() error { return warm.Time(func() (err error) { s, err = b.use("base"); return err }) },
			func() error { return b.rest(1) },
			func() error { return command.Time(func() error { return b.echo(s) }) },
			func() error { return b.startBarePod(&bare) },
			func() error { return cold.Time(func() (err error) { other, err = b.use("cold"); return err }) },
			func() error { return pause.Time(func() error { return b.call("POST", s.Path()+"/pause") }) },
			func() error {
				return resume.Time(func() error { return errors.Join(b.call("POST", s.Path()+"/connect"), b.echo(s)) })
			},
			func() error { return errors.Join(b.call("DELETE", s.Path()), b.call("DELETE", other.Path())) },
		} {
			if err := step(); err != nil {
				return err
			}
		}
	}
	const peer = "a bare pod's start"
	l.Compare("Kubernetes: warm claim and first command", warm, peer, bare, "ms", kit.AtMost(0.2))
	l.Compare("Kubernetes: cold create and first command", cold, peer, bare, "ms", kit.Target{})
	l.Compare("Kubernetes: command in a live sandbox", command, peer, bare, "ms", kit.Target{})
	l.Compare("Kubernetes: pause", pause, peer, bare, "ms", kit.Target{})
	l.Compare("Kubernetes: resume into a warm pod, and a command", resume, peer, bare, "ms", kit.Target{})
	return nil
}

// startBarePod times the cheapest pod there is, until the cluster says that it runs:
// no Job, no volume, no probe and no sandbox, and an image that the nodes have.
func (b bench) startBarePod(t *kit.Samples) error {
	ctx, cancel := context.WithTimeout(context.Background(), kubetest.Patience)
	defer cancel()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bare-", len(*t))},
		Spec: corev1.PodSpec{AutomountServiceAccountToken: new(false), Containers: []corev1.Container{
			{Name: "bare", Image: kubetest.Image, Command: []string{"/bin/sleep", "600"}},
		}},
	}
	anywhere, err := cluster.Connect("", "default")
	if err != nil {
		return err
	}
	pods, err := anywhere.WatchPod(ctx, cluster.Selector{Fields: "metadata.name=" + pod.Name})
	if err != nil {
		return err
	}
	return t.Time(func() error {
		if _, err := anywhere.Pods.Create(ctx, pod); err != nil {
			return err
		}
		_, err := pods.Await(ctx, func(pod cluster.Pod, _ bool) (bool, error) { return pod.Started, nil })
		return err
	})
}
