//go:build integration

package kube

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

func testNoRoom(w *world) {
	c := w.client()
	refusesPromptly := func(words string) {
		w.Helper()
		// A start that is not refused takes five minutes to fail, and the client waits three.
		_, err := c.Create(`{"templateID":"cold"}`)
		w.refused(err, 503, words)
		w.exits(w.task("", "true"), 125, words)
	}
	w.kubectl("cordon", "node-1", "node-2")
	refusesPromptly("no node can take the pod")
	w.kubectl("uncordon", "node-1", "node-2")

	w.kubectl("create", "quota", "none", "--hard=pods=0")
	w.awaitOutput("0", "get", "quota/none", "-o", "jsonpath={.status.hard.pods}")
	refusesPromptly("ResourceQuota is full")
	w.kubectl("delete", "quota/none")
	w.equal("sandboxes after the refusals", strings.TrimSpace(w.ok(c.Call("GET", "/v2/sandboxes", ""))), "[]")

	// With room again, and a runtime class that stands for Kata.
	w.ok(w.Kubectl("kind: RuntimeClass\napiVersion: node.k8s.io/v1\nmetadata: {name: outer}\nhandler: runc", "create", "-f", "-"))
	w.kubectl("patch", "podtemplate/glassroom-sandbox", "-p", `{"template":{"spec":{"runtimeClassName":"outer"}}}`)
	w.await(func() error {
		s, err := c.Create(`{"templateID":"cold"}`)
		if err == nil && w.ok(w.PodOf(s, "{.spec.runtimeClassName}")) != "outer" {
			err = errors.New("the pod has no runtime class")
		}
		return err
	})
}

func testNoAPIServer(w *world) {
	c := w.fronts(w.client())[0].Client
	s := w.create(c, "base")
	w.ok(c.Sh(s, "true"))
	w.ok(c.Call("GET", s.Path(), "")) // time for the front's watch
	text, err := os.ReadFile(w.Dir + "/apiserver.pid")
	w.must(err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	w.must(err)
	w.must(syscall.Kill(pid, syscall.SIGSTOP))
	out, err := c.Sh(s, "echo alive")
	w.must(errors.Join(err, syscall.Kill(pid, syscall.SIGCONT)))
	w.equal("a command while the API server stands still", out, "alive")
}

// process is a front's, for signals that no call to Kubernetes can send.
func (w *world) process(f front) int {
	w.Helper()
	pids, err := w.processes(f.pod)
	w.must(err)
	return pids[0]
}

// testFrontKilled kills a front that carries a command and is starting another sandbox.
func testFrontKilled(w *world) {
	c := kubetest.Client{Key: w.ok(w.NewKey("survivor"))} // not revoked, so that its half-made sandbox must go by itself
	fronts := w.fronts(c)
	doomed, other := fronts[1], fronts[0]
	s := w.create(doomed.Client, "base")
	broken := make(chan error, 2)
	go func() { _, err := doomed.Create(`{"templateID":"stuck","timeout":1800}`); broken <- err }()
	go func() {
		_, err := doomed.Sh(s, "touch begun; until [ -e go ]; do sleep 0.1; done; echo finished >result")
		broken <- err
	}()
	w.await(func() error { _, err := other.Sh(s, "test -e begun"); return err })
	w.awaitOutput("starting", "get", "configmaps", "-l", "glassroom/phase=starting", "-o",
		"jsonpath={.items[*].metadata.labels.glassroom/phase}")
	w.must(syscall.Kill(w.process(doomed), syscall.SIGKILL))
	for range cap(broken) {
		if <-broken == nil {
			w.Error("a request outlived its front")
		}
	}
	w.equal("the command", w.ok(other.Sh(s, "touch go; until [ -s result ]; do sleep 0.1; done; cat result")), "finished")
	w.ok(other.Call("DELETE", s.Path(), ""))
}

// testNoFronts lets the deadlines of two sandboxes and of the pool pass with no front running.
func testNoFronts(w *world) {
	c := w.client()
	fronts := w.fronts(c)
	c = fronts[0].Client
	ending, lasting := w.create(c, "base"), w.create(c, "base")
	pausing, err := c.Create(`{"timeout":1800,"autoPause":true}`)
	w.must(err)
	w.ok(c.Sh(pausing, "echo kept >/dev/shm/memory; sleep 3600 &>/dev/null & echo $! >pid"))
	var podIDs []string
	for _, s := range []kubetest.Sandbox{ending, pausing, lasting} {
		podIDs = append(podIDs, w.ok(w.PodOf(s, "{.metadata.labels.glassroom/berth}")))
	}
	// A Job's deadline follows its sandbox's.
	w.ok(c.Call("POST", lasting.Path()+"/timeout", `{"timeout":3000}`))
	deadline, err := time.ParseDuration(w.kubectl("get", "jobs", "-l", "glassroom/berth="+podIDs[2], "-o",
		"jsonpath={.items[0].spec.activeDeadlineSeconds}s"))
	if err != nil || deadline < 3300*time.Second || deadline > 4500*time.Second {
		w.Errorf("the Job's deadline is %s (%v), want five minutes past the sandbox's", deadline, err)
	}

	w.changeSettings("version: 1\nwarm_life: 10s\ntemplates: {base: {warm: 1, start: short-lived}}")
	w.awaitOutput("10", "get", "jobs", "-l", "glassroom/sandbox=none", "-o", "jsonpath={.items[*].spec.activeDeadlineSeconds}")
	pids := []int{w.process(fronts[0]), w.process(fronts[1])}
	for _, s := range []kubetest.Sandbox{ending, pausing} {
		w.ok(c.Call("POST", s.Path()+"/timeout", `{"timeout":5}`))
	}
	w.must(errors.Join(syscall.Kill(pids[0], syscall.SIGSTOP), syscall.Kill(pids[1], syscall.SIGSTOP)))
	w.kubectl("scale", "deployment/glassroom-front", "--replicas=0")
	w.kubectl("delete", "pods", "-l", "glassroom/kind=front", "--grace-period=1", "--wait=false")
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // its kubelet may have been quicker
	}

	w.awaitOutput("", "get", "jobs,pods", "-l", "glassroom/berth in ("+podIDs[0]+","+podIDs[1]+")", "-o", "name")
	w.awaitOutput("", "get", "jobs", "-l", "glassroom/sandbox=none", "-o", "name")
	w.awaitOutput("", "get", "--ignore-not-found", "-o", "name", "configmap/sandbox-"+ending.SandboxID, "secret/setup-"+podIDs[0],
		"secret/setup-"+podIDs[1])
	w.awaitOutput("", "get", "pods", "-l", "glassroom/kind=front", "-o", "name")

	w.changeSettings("version: 1\ntemplates: {base: {warm: 2}, cold: {start: 'true'}}")
	w.kubectl("scale", "deployment/glassroom-front", "--replicas=2")
	c = w.fronts(c)[1].Client
	_, err = c.Call("GET", ending.Path(), "")
	w.refused(err, 404, "not found")
	w.equal("the sandbox with time left", w.ok(c.Sh(lasting, "echo alive")), "alive")
	if state := w.ok(c.Call("GET", pausing.Path(), "")); !strings.Contains(state, `"state":"paused"`) {
		w.Errorf("the sandbox that was to pause: %s", state)
	}
	w.ok(c.Call("POST", pausing.Path()+"/connect", ""))
	w.equal("its memory", w.ok(c.Sh(pausing, "kill -0 $(cat pid) && cat /dev/shm/memory")), "kept")

	// A node that is drained pauses it again.
	w.kubectl("delete", "pod", w.ok(w.PodOf(pausing, "{.metadata.name}")))
	w.ok(c.Call("POST", pausing.Path()+"/connect", ""))
	w.equal("its memory after an eviction", w.ok(c.Sh(pausing, "kill -0 $(cat pid) && cat /dev/shm/memory")), "kept")
}

func testNodeLost(w *world) {
	w.awaitShelvedRecord() // before its pod can be lost
	f := w.fronts(w.client())[0]
	w.equal("the first front's node", f.node, "node-1")
	w.kubectl("cordon", "node-1")
	interruptTask := w.begin("", "doomed")
	w.kubectl("uncordon", "node-1")
	taskPod := w.kubectl("get", "pods", "-l", "glassroom/kind=task", "--field-selector=spec.nodeName=node-2",
		"--sort-by=.metadata.creationTimestamp", "-o", "jsonpath={.items[-1].metadata.name}")
	on := map[string]kubetest.Sandbox{}
	for tries := 0; len(on) < 2 && tries < 20; tries++ {
		s := w.create(f.Client, "base")
		on[w.ok(w.PodOf(s, "{.spec.nodeName}"))] = s
	}
	lost, kept := on["node-2"], on["node-1"]
	w.ok(f.Sh(lost, "true"))
	lostPod := w.ok(w.PodOf(lost, "{.metadata.name}"))

	w.must(w.Lose("node-2"))
	waiting, lostAt := make(chan error), time.Now()
	var waited time.Duration
	go func() {
		_, err := f.Sh(lost, "true")
		waited = time.Since(lostAt)
		waiting <- err
	}()
	w.equal("a sandbox of the other node", w.ok(f.Sh(kept, "echo alive")), "alive")
	for _, template := range []string{"base", "base", "cold"} {
		s := w.create(f.Client, template)
		w.equal("a new sandbox", w.ok(f.Sh(s, "echo new"))+" "+w.ok(w.PodOf(s, "{.spec.nodeName}")), "new node-1")
	}
	w.refused(<-waiting, 502, "its node node-2 may be lost")
	w.Log("the first caller waited", waited.Round(time.Second))
	_, err := f.Call("POST", lost.Path()+"/timeout", `{"timeout":60}`)
	w.refused(err, 502, "its node node-2 may be lost")

	w.equal("the status of a task that is interrupted there", strconv.Itoa(interruptTask()), "130")

	// Kubernetes would do this after five minutes, and then wait for the node for ever.
	w.kubectl("cordon", "node-2")
	w.changeSettings("version: 1")
	w.kubectl("delete", "pods", "--field-selector=spec.nodeName=node-2", "--grace-period=1", "--wait=false")
	w.awaitOutput("", "get", "--ignore-not-found", "-o", "name", "pod/"+lostPod, "pod/"+taskPod, "configmap/sandbox-"+lost.SandboxID)
	_, err = f.Call("GET", lost.Path(), "")
	w.refused(err, 404, "not found")
}

// testNothingLeft runs when every sandbox has been killed or has reached its timeout, and no pool is wanted.
func testNothingLeft(w *world) {
	w.awaitOutput("", "get", "jobs,pods,secrets,configmaps", "-l", "glassroom/kind,glassroom/kind notin (front,key)", "-o", "name")
	w.await(func() error {
		podIDs, podIDsErr := os.ReadDir(w.Volume() + "/berths")
		saved, savedErr := os.ReadDir(w.Volume() + "/saved")
		if len(podIDs)+len(saved) > 0 {
			return fmt.Errorf("the volume still has %v and %v", podIDs, saved)
		}
		return errors.Join(podIDsErr, savedErr)
	})
}

// processes lists the ids of a pod's processes, its first one first.
func (w *world) processes(pod string) (pids []int, err error) {
	uid, err := w.Kubectl("", "get", "pod", pod, "-o", "jsonpath={.metadata.uid}")
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name()) // zero for what is no process
		cgroups, _ := os.ReadFile("/proc/" + entry.Name() + "/cgroup")
		command, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
		if pid > 0 && bytes.Contains(cgroups, []byte("/pod"+uid+"/")) && !bytes.HasPrefix(command, []byte("/sleep")) {
			pids = append(pids, pid)
		}
	}
	if slices.Sort(pids); len(pids) == 0 {
		return nil, errors.Join(err, fmt.Errorf("the pod %s has no process", pod))
	}
	return pids, nil
}
