package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

// cost measures idle sandboxes, and counts the writes of their lives.
func (b bench) cost(alive int) error {
	if err := b.rest(0); err != nil {
		return err
	}
	first, firstErr := b.revision()
	before, err := b.stored()
	if err = errors.Join(err, firstErr); err != nil {
		return err
	}
	sandboxes := make([]kubetest.Sandbox, alive)
	for i := range sandboxes {
		if sandboxes[i], err = b.use("base"); err != nil {
			return err
		}
	}
	if err := b.rest(alive); err != nil {
		return err
	}
	after, storedErr := b.stored()
	memory, cpu, err := b.usage(sandboxes)
	for _, s := range sandboxes {
		err = errors.Join(err, b.call("DELETE", s.Path()))
	}
	err = errors.Join(err, storedErr, b.rest(0))
	last, lastErr := b.revision()
	if err = errors.Join(err, lastErr); err != nil {
		return err
	}
	n := float64(alive)
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "\nEach of %d idle sandboxes\t\n", alive)
	fmt.Fprintf(out, "memory of its pod's cgroup\t%.0f MiB\n", memory/n/(1<<20))
	fmt.Fprintf(out, "CPU of its pod's cgroup\t%.1f millicores\n", cpu/n*1000)
	fmt.Fprintf(out, "its Job, pod, Secret and ConfigMap in etcd\t%.1f KiB\n", (after-before)/n/(1<<10))
	fmt.Fprintf(out, "writes to etcd in its life, at most\t%.0f\n", (last-first)/n)
	return out.Flush()
}

// usage sums the bytes and the cores that sandboxes' pods use.
func (b bench) usage(sandboxes []kubetest.Sandbox) (memory, cores float64, err error) {
	var cgroups []string
	for _, s := range sandboxes {
		cgroup, err := b.PodOf(s, "{.spec.nodeName}/kubepods/burstable/pod{.metadata.uid}")
		if err != nil {
			return 0, 0, err
		}
		cgroups = append(cgroups, cgroup)
	}
	sum := func(controller, file string) (total float64) {
		for _, cgroup := range cgroups {
			text, readErr := os.ReadFile(filepath.Join("/sys/fs/cgroup", controller, cgroup, file))
			value, parseErr := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
			total, err = total+value, errors.Join(err, readErr, parseErr)
		}
		return total
	}
	const span = 5 * time.Second
	used := sum("cpuacct", "cpuacct.usage")
	time.Sleep(span)
	cores, memory = (sum("cpuacct", "cpuacct.usage")-used)/float64(span), sum("memory", "memory.usage_in_bytes")
	return memory, cores, err
}

// revision counts every write to etcd so far, the nodes' own included.
func (b bench) revision() (float64, error) {
	out, err := b.Kubectl("", "get", "--raw", "/api/v1/namespaces/glassroom/configmaps?limit=1")
	var list struct {
		Metadata struct{ ResourceVersion string }
	}
	if err = errors.Join(err, json.Unmarshal([]byte(out), &list)); err != nil {
		return 0, err
	}
	return strconv.ParseFloat(list.Metadata.ResourceVersion, 64)
}

// stored is the size in etcd of the namespace's objects of the kinds that a sandbox has.
func (bench) stored() (bytes float64, err error) {
	for _, kind := range []string{"jobs", "pods", "secrets", "configmaps"} {
		values, err := exec.Command("etcdctl", "get", "--prefix", "--print-value-only", "/registry/"+kind+"/glassroom/").Output()
		if err != nil {
			return 0, err
		}
		bytes += float64(len(values))
	}
	return bytes, nil
}
