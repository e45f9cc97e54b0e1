//go:build integration

package kube

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

// testSDK runs the very scripts that test `glassroom serve`.
func testSDK(w *world) {
	folders := filepath.SplitList(os.Getenv("PATH"))
	i := slices.IndexFunc(folders, func(folder string) bool { return strings.HasSuffix(folder, "/npm/e2b/bin") })
	if i < 0 {
		w.Fatal("the E2B SDKs are needed: export PATH=$(.ci/tools .ci/needs/*.txt)")
	}
	var running sync.WaitGroup
	defer running.Wait()
	for script, sdk := range map[string]string{"serve_control.mjs": "old", "serve_snapshots.mjs": "current"} {
		dir := w.TempDir()
		text, err := os.ReadFile("../testdata/" + script)
		w.must(errors.Join(err, os.WriteFile(dir+"/script.mjs", text, 0o600), os.Mkdir(dir+"/node_modules", 0o700),
			os.Symlink(filepath.Join(folders[i], "../lib/node_modules/e2b-"+sdk), dir+"/node_modules/e2b")))
		node := exec.CommandContext(w.Context(), "node", dir+"/script.mjs")
		node.Env = []string{
			"E2B_API_URL=" + w.service, "E2B_SANDBOX_URL=" + w.service, "E2B_VOLUME_API_URL=" + w.service, "E2B_DOMAIN=sbx.invalid",
			"E2B_API_KEY=" + w.client().Key, "OTHER_KEY=" + w.client("--sandboxes=1").Key, "SDK=" + sdk, "HOME=" + dir,
		}
		running.Go(func() {
			if out, err := node.CombinedOutput(); err != nil {
				w.Errorf("%s: %v\n%s", script, err, out)
			}
		})
	}
}

// testRace sends ten creates at once to two fronts, with three warm pods and a quota of five.
func testRace(w *world) {
	c := w.client("--sandboxes=5")
	fronts := w.fronts(c)
	for _, f := range fronts {
		w.awaitWarm(f.Client, 5)
	}
	warm := strings.Fields(w.kubectl("get", "jobs", "-o", "name"))
	var made [10]kubetest.Sandbox
	var errs [10]error
	var racing sync.WaitGroup
	for i := range made {
		racing.Go(func() { made[i], errs[i] = fronts[i%2].Create(`{"templateID":"raced"}`) })
	}
	racing.Wait()
	jobs, nodes, claimed := map[string]bool{}, map[string]bool{}, 0
	for i, s := range made {
		if errs[i] != nil {
			w.refused(errs[i], 429, "may run 5 sandboxes")
			continue
		}
		// Through the front that did not make it. mkdir fails in a sandbox that another has had.
		w.equal("the sandbox's id", w.ok(fronts[1-i%2].Sh(s, "mkdir /tmp/mine && echo $E2B_SANDBOX_ID")), s.SandboxID)
		job, node, _ := strings.Cut(w.ok(w.PodOf(s, "job.batch/{.metadata.ownerReferences[0].name} {.spec.nodeName}")), " ")
		if jobs[job], nodes[node] = true, true; slices.Contains(warm, job) {
			claimed++
		}
	}
	if len(warm) != 5 || len(jobs) != 5 || claimed != 3 || len(nodes) != 2 {
		w.Errorf("of the pool %q, %d were claimed; the sandboxes are in %v, on %v; want 5 in all, 3 of them warm, on both nodes", warm,
			claimed, jobs, nodes)
	}
	w.changeSettings(strings.Replace(settings, "warm: 3", "warm: 0", 1))
}

func testKeys(w *world) {
	c := w.client("--stored=1")
	fronts := w.fronts(c)
	var same [2]kubetest.Sandbox
	var errs [2]error
	var racing sync.WaitGroup
	for i, f := range fronts {
		racing.Go(func() { same[i], errs[i] = f.Create(`{"timeout":1800}`, "Idempotency-Key", "once") })
	}
	racing.Wait()
	w.must(errors.Join(errs[:]...))
	w.equal("a repeated create", fmt.Sprint(same[1]), fmt.Sprint(same[0]))

	s := same[0]
	w.ok(fronts[0].Call("POST", s.Path()+"/snapshots", ""))
	_, err := fronts[1].Call("POST", s.Path()+"/pause", "")
	w.refused(err, 429, "may store 1")
	w.equal("after a refused pause", w.ok(c.Sh(s, "echo alive")), "alive")

	// Each of the two fronts takes half of the rate, so a burst of 2.
	slow := fronts[0].Client
	slow.Key = w.client("--rate=2").Key
	w.ok(slow.Call("GET", "/v2/sandboxes", ""))
	w.await(func() error {
		_, err := slow.Call("GET", "/v2/sandboxes", "")
		return refusedAs(err, 429, "1 requests a second")
	})

	for _, path := range []string{"/glassroom/v1/runs", "/teams"} {
		_, err := c.Call("GET", path, "")
		w.refused(err, 501, "")
	}
	_, err = c.Create(`{"envVars":{"BIG":"` + strings.Repeat("x", 200<<10) + `"}}`)
	w.refused(err, 413, "128 KiB")

	w.revoke(c)
	w.awaitOutput("", "get", "jobs", "-l", "glassroom/sandbox="+s.SandboxID, "-o", "name")
	_, err = c.Call("GET", s.Path(), "")
	w.refused(err, 401, "revoked")
}

func testPorts(w *world) {
	c := w.client()
	s := w.create(c, "base")
	visit := func() (string, error) {
		return c.Call("GET", "/big", "", "E2b-Sandbox-Id", s.SandboxID, "E2b-Sandbox-Port", "3000")
	}
	_, err := visit()
	w.refused(err, 502, "nothing listens on 3000")
	w.ok(c.Sh(s, "seq 500000 >big; httpd -p 3000"))
	if page := w.ok(visit()); len(page) != 3388895 || !strings.HasSuffix(page, "\n500000\n") {
		w.Errorf("the page has %d bytes", len(page))
	}
	_, err = c.Sh(kubetest.Sandbox{SandboxID: s.SandboxID, EnvdAccessToken: "wrong"}, "true")
	w.refused(err, 401, "access token")

	attached := make(chan error, 1)
	go func() {
		_, err := c.Sh(s, "touch attached; sleep 999")
		attached <- err
	}()
	w.ok(c.Sh(s, "until [ -e attached ]; do sleep 0.1; done"))
	w.ok(c.Call("DELETE", s.Path(), ""))
	if err := <-attached; !strings.Contains(fmt.Sprint(err), "killed by its client") {
		w.Errorf("an attached command is told %v", err)
	}
}

func testTemplates(w *world) {
	c := w.client()
	w.equal("the template's image and commands", w.ok(c.Sh(w.create(c, "other"), "cat /usr/share/other /tmp/mark")), "other\nstarted")
	_, err := c.Create(`{"templateID":"imageless"}`)
	w.refused(err, 500, "its log has the cause")
	if log := w.kubectl("logs", "-l", "glassroom/kind=front", "--tail=-1"); !strings.Contains(log, "InvalidImageName") {
		w.Errorf("the fronts' log lacks the cause: %s", log)
	}
}

// testWalls looks at a sandbox's pod from its node, and at the front's rights.
func testWalls(w *world) {
	c := w.client()
	s := w.create(c, "base")
	pod, address, _ := strings.Cut(w.ok(w.PodOf(s, "{.metadata.name} {.status.podIP}")), " ")
	pids, err := w.processes(pod)
	w.must(err)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pids[0]))
	w.must(err)
	for _, line := range []string{"Uid:\t1000\t1000\t1000\t1000\n", "CapBnd:\t0000000000000000\n", "NoNewPrivs:\t1\n", "Seccomp:\t2\n"} {
		if !strings.Contains(string(status), line) {
			w.Errorf("the supervisor's status lacks %q:\n%s", line, status)
		}
	}
	w.equal("host paths and tokens", w.ok(w.PodOf(s, "{.spec.volumes[*].hostPath}{.spec.volumes[*].projected}")), "")
	w.equal("the pod's memory", w.ok(w.PodOf(s, "{.spec.containers[0].resources.limits.memory}")), "768Mi")
	w.equal("the pod's part of the volume", w.ok(w.PodOf(s, `{.spec.containers[0].volumeMounts[?(@.name=="shared")].subPath}`)),
		w.ok(w.PodOf(s, "berths/{.metadata.labels.glassroom/berth} budgets")))
	w.equal("the pod's own folders", w.ok(c.Sh(s, "ls -d /usr /glassroom 2>/dev/null; true")), "/usr")

	// The seccomp profile applies to whatever runs in the pod.
	w.equal("an allowed call", w.kubectl("exec", pod, "--", "/bin/uname"), "Linux")
	if _, err := w.Kubectl("", "exec", pod, "--", "/bin/unshare", "-U", "true"); err == nil ||
		!strings.Contains(err.Error(), "not implemented") {
		w.Errorf("unshare in the pod: %v", err)
	}

	// This cluster enforces no NetworkPolicy, so only the pod's check of its peer is in the way.
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: time.Minute}, "tcp", address+":8791", &tls.Config{InsecureSkipVerify: true})
	w.must(err)
	defer conn.Close()
	if _, err := conn.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "certificate required") {
		w.Errorf("a stranger's connection to the pod: %v", err)
	}

	for question, want := range map[string]string{
		"create jobs": "yes", "get secrets": "no", "list secrets": "no",
		"create pods --subresource=exec": "no", "create jobs -n default": "no",
	} {
		got, _ := w.Kubectl("", append([]string{"auth", "can-i", "--as=system:serviceaccount:glassroom:glassroom-front"},
			strings.Fields(question)...)...)
		w.equal("may a front "+question, got, want)
	}
}
