// Command kube measures glassroom-kube on a cluster of two nodes: a warm claim and
// first command beside the start of a bare pod, and what a sandbox costs the
// cluster. It runs on the host, as root.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

const settings = `
version: 1
templates:
  base: {warm: 1}
  cold: {start: "true"}
`

// bench is a deployed cluster.
type bench struct {
	*kubetest.Cluster
	api    *cluster.Client
	client kubetest.Client
}

func main() {
	rounds := flag.Int("rounds", 5, "how often each start is timed")
	alive := flag.Int("alive", 6, "how many idle sandboxes are weighed")
	kit.Main("kube", func(l *kit.Lab) error {
		if *rounds < 1 || *alive < 1 {
			return errors.New("-rounds and -alive are at least 1")
		} else if !kubetest.Enclosed() {
			return kubetest.Enclose(os.Args[1:]...)
		}
		return measure(l, *rounds, *alive)
	})
}

func measure(l *kit.Lab, rounds, alive int) (err error) {
	var b bench
	if b.Cluster, err = kubetest.Start(); err != nil {
		return err
	}
	if b.client.URL, err = b.Deploy("version: 1", settings, ""); err != nil {
		return err
	}
	if b.client.Key, err = b.NewKey("bench"); err != nil {
		return err
	}
	if b.api, err = cluster.Connect("", kubetest.Namespace); err != nil {
		return err
	}
	return errors.Join(b.latency(l, rounds), b.cost(alive))
}

// rest waits until the pool is full, and no pod is on its way in or out but those of n sandboxes.
func (b bench) rest(n int) error {
	return kubetest.Await(func() error {
		pods, err := b.api.Pods.List(context.Background(), cluster.Selector{Labels: cluster.KindLabel + "!=front"})
		unready := func(pod corev1.Pod) bool { return !cluster.ViewPod(&pod).Ready }
		if err == nil && (len(pods) != n+1 || slices.ContainsFunc(pods, unready)) {
			err = fmt.Errorf("%d pods have not come to rest", len(pods))
		}
		return err
	})
}

// use creates a sandbox and runs a first command in it.
func (b bench) use(template string) (kubetest.Sandbox, error) {
	s, err := b.client.Create(`{"timeout":600,"templateID":"` + template + `"}`)
	if err != nil {
		return s, err
	}
	return s, b.echo(s)
}

func (b bench) echo(s kubetest.Sandbox) error {
	out, err := b.client.Sh(s, "echo ok")
	if err == nil && out != "ok" {
		err = fmt.Errorf("the command printed %q", out)
	}
	return err
}

func (b bench) call(method, path string) error {
	_, err := b.client.Call(method, path, "")
	return err
}
