//go:build integration

package kube

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

func (w *world) task(policy string, args ...string) *exec.Cmd {
	file := filepath.Join(w.TempDir(), "policy.yaml")
	w.must(os.WriteFile(file, []byte("version: 1\n"+policy), 0o600))
	return exec.CommandContext(w.Context(), w.Program("glassroom-kube"), append([]string{"run", "-p", file}, args...)...)
}

func (w *world) exits(cmd *exec.Cmd, status int, words ...string) {
	w.Helper()
	out, _ := cmd.CombinedOutput()
	for _, word := range words {
		if cmd.ProcessState.ExitCode() != status || !strings.Contains(string(out), word) {
			w.Fatalf("want status %d and %q, got %v:\n%s", status, word, cmd.ProcessState, out)
		}
	}
}

func testTask(w *world) {
	const sink = `audit: {sinks: [{type: webhook, url: "http://10.77.0.1/sink"}]}` + "\n"
	task := w.task(sink+"network: {allow: [api.test], hosts: {api.test: 10.77.0.1}}", "--image", kubetest.OtherImage, "--", "sh", "-c",
		`cat /usr/share/other; dmesg | grep -om1 gVisor; wget -qO- http://api.test/task; printf '\377\0'; echo "$1" >&2; exit 7`,
		"task-mark", "$(HOME) $$")
	var stderr strings.Builder
	task.Stderr = &stderr
	stdout, _ := task.Output() // its status is looked at
	w.equal("the output", string(stdout), "other\ngVisor\nheard\xff\x00")
	if task.ProcessState.ExitCode() != 7 || !strings.HasPrefix(stderr.String(), "$(HOME) $$\n") {
		w.Fatalf("want status 7 and the argument, got %v and %q", task.ProcessState, &stderr)
	}
	w.awaitEvent(w.awaitEvent("task-mark"), "run.end")
	w.exits(w.task("isolation: container", "true"), 125, "policy.yaml:2", "a pod needs gvisor")
	w.exits(w.task("", "--namespace=default", "true"), 125, "has no PodTemplate")

	// The output comes while the command runs, and an interrupt takes the Job away.
	w.equal("the status after an interrupt", strconv.Itoa(w.begin(sink, "endless-mark")()), "130")
	w.awaitOutput("", "get", "jobs,pods", "-l", "glassroom/kind=task", "-o", "name")
	w.awaitEvent(w.awaitEvent("endless-mark"), "run.end")
}

// begin starts a task that prints a word and then waits. The function that it returns interrupts it, and gives its status.
func (w *world) begin(policy, word string) (interrupt func() int) {
	w.Helper()
	task := w.task(policy, "sh", "-c", "echo "+word+"; sleep 3600")
	out, err := task.StdoutPipe()
	w.must(errors.Join(err, task.Start()))
	line, _ := bufio.NewReader(out).ReadString('\n')
	w.equal("the first line", line, word+"\n")
	return func() int {
		w.must(task.Process.Signal(syscall.SIGINT))
		_ = task.Wait() // its status is returned
		return task.ProcessState.ExitCode()
	}
}

// testVerify runs verify on the sandboxes' policy, in a task's pod, which needs no front.
func testVerify(w *world) {
	defer w.begin(strings.Replace(policy, "version: 1", "", 1), "verifying")()
	pod := w.kubectl("get", "pods", "-l", "glassroom/kind=task", "-o", "name")
	out, err := w.Kubectl("", "exec", pod, "--", "/usr/local/bin/glassroom", "verify", "-p", "/glassroom/setup/policy.yaml",
		"--workspace=none")
	tally := regexp.MustCompile(`(\d+) passed, 0 failed.*`).FindStringSubmatch(out)
	if err != nil || tally == nil {
		w.Fatalf("%v\n%s", err, out)
	}
	if passed, _ := strconv.Atoi(tally[1]); passed < 70 {
		w.Errorf("too few probes passed:\n%s", out)
	}
	w.Log(tally[0])
}

// testComponents has the API server check deploy/ with its components.
func testComponents(w *world) {
	dir := filepath.Join(w.Dir, "unconfined")
	w.must(os.Mkdir(dir, 0o700))
	w.must(os.WriteFile(dir+"/kustomization.yaml",
		[]byte("resources: [../../deploy]\ncomponents: [../../deploy/components/no-seccomp, ../../deploy/components/no-apparmor]"), 0o600))
	w.equal("the level and the profiles", w.kubectl("apply", "--dry-run=server", "-k", dir, "-o",
		`jsonpath={.items[*].metadata.labels.pod-security\.kubernetes\.io/enforce} {.items[*].template.spec.securityContext..type}`),
		"privileged Unconfined Unconfined")
}

// testExport applies the Job of `glassroom policy export kubernetes`. The nodes have no gVisor runtime.
func testExport(w *world) {
	export := exec.Command(w.Program("glassroom"), "policy", "export", "kubernetes", "--name=exported", "--isolation=container",
		"--workspace=none",
		"--image="+kubetest.Image, "-e", "WORD=$(HOME)", "--", "sh", "-c",
		`id -u; echo "$WORD"; touch /tmp/a && echo scratch; touch /a 2>&1; true`)
	export.Dir, export.Env = w.TempDir(), []string{"HOME=" + w.TempDir()}
	manifest, err := export.Output()
	w.must(err)
	w.ok(w.Kubectl(string(manifest), "apply", "-f", "-"))
	w.kubectl("wait", "--for=condition=Complete", "job/exported", "--timeout", kubetest.Patience.String())
	w.equal("the Job's output", w.kubectl("logs", "job/exported"), "1000\n$(HOME)\nscratch\ntouch: /a: Read-only file system")
	w.ok(w.Kubectl(string(manifest), "delete", "-f", "-"))
}
