package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/glassroom-sandbox/glassroom/internal/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/kube/kubetest"
)

const target = 0.2

// timing is one row of the table.
type timing struct {
	what string
	ms   []float64
}

func (t *timing) take(do func() error) error {
	start := time.Now()
	err := do()
	t.ms = append(t.ms, time.Since(start).Seconds()*1000)
	return err
}

// latency takes one sample of everything in each round, so that all meet the same load.
func (b bench) latency(rounds int) error {
	bare, warm, cold := &timing{what: "cold start of a bare pod"}, &timing{what: "warm claim and first command"}, &timing{what: "cold create and first command"}
	command, pause, resume := &timing{what: "command in a live sandbox"}, &timing{what: "pause"}, &timing{what: "resume into a warm pod, and a command"}
	for range rounds {
		var s, other kubetest.Sandbox
		for _, step := range []func() error{
			func() error { return b.rest(0) },
			func() error { return warm.take(func() (err error) { s, err = b.use("base"); return err }) },
			func() error { return b.rest(1) },
			func() error { return command.take(func() error { return b.echo(s) }) },
			func() error { return b.startBarePod(bare) },
			func() error { return cold.take(func() (err error) { other, err = b.use("cold"); return err }) },
			func() error { return pause.take(func() error { return b.call("POST", s.Path()+"/pause") }) },
			func() error {
				return resume.take(func() error { return errors.Join(b.call("POST", s.Path()+"/connect"), b.echo(s)) })
			},
			func() error { return errors.Join(b.call("DELETE", s.Path()), b.call("DELETE", other.Path())) },
		} {
			if err := step(); err != nil {
				return err
			}
		}
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer out.Flush()
	fmt.Fprintf(out, "Kubernetes, median of %d\ttime\tof a bare pod's start\n", rounds)
	for _, t := range []*timing{bare, warm, cold, command, pause, resume} {
		fmt.Fprintf(out, "%s\t%.0f ms\t%.3f\n", t.what, median(t.ms), t.over(bare))
	}
	if ratio := warm.over(bare); ratio > target {
		return fmt.Errorf("a warm claim and first command take %.3f of a cold pod start; the target is %.2f", ratio, target)
	}
	return nil
}

// over is the median of the rounds' ratios.
func (t *timing) over(peer *timing) float64 {
	ratios := slices.Clone(t.ms)
	for i := range ratios {
		ratios[i] /= peer.ms[i]
	}
	return median(ratios)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// startBarePod times the cheapest pod there is, until the cluster says that it runs:
// no Job, no volume, no probe and no sandbox, and an image that the nodes have.
func (b bench) startBarePod(t *timing) error {
	ctx, cancel := context.WithTimeout(context.Background(), kubetest.Patience)
	defer cancel()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bare-", len(t.ms))},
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
	return t.take(func() error {
		if _, err := anywhere.Pods.Create(ctx, pod); err != nil {
			return err
		}
		_, err := pods.Await(ctx, func(pod cluster.Pod, _ bool) (bool, error) { return pod.Started, nil })
		return err
	})
}
