package sandboxtest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// timeout bounds every command and every wait, generously, for a busy machine or an emulated one.
func timeout() time.Duration {
	if All() || InMachine() {
		return 15 * time.Minute
	}
	return 3 * time.Minute
}

// Command prepares a program of the host, to run as the host's user.
func (h *Host) Command(name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), timeout())
	h.T.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = h.Cwd, slices.Concat(h.Env, []string{"PWD=" + h.Cwd}), 10*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if h.UID != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(h.UID), Gid: uint32(h.GID), Groups: []uint32{OtherGroup}}
	}
	return cmd
}

// CLI prepares glassroom. For run, learn and verify it adds the host's kind of isolation.
func (h *Host) CLI(args ...string) *exec.Cmd {
	if len(args) > 0 && slices.Contains([]string{"run", "learn", "verify"}, args[0]) {
		args = slices.Insert(slices.Clone(args), 1, h.KindFlags()...)
	}
	if h.Binary != "" {
		return h.Command(h.Binary, args...)
	}
	return h.Command(Binary(h.T), args...)
}

// Glassroom runs CLI to its end.
func (h *Host) Glassroom(args ...string) Result {
	h.T.Helper()
	return h.Start(h.CLI(args...)).Wait()
}

// Sh runs a shell script in a sandbox, with flags of run.
func (h *Host) Sh(script string, flags ...string) Result {
	h.T.Helper()
	return h.StartSh(script, flags...).Wait()
}

// StartSh is Sh in the background.
func (h *Host) StartSh(script string, flags ...string) *Job {
	h.T.Helper()
	return h.Start(h.CLI(slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-c", script})...))
}

// HostSh runs a shell script on the host, which must succeed, and returns its output.
func (h *Host) HostSh(script string) string {
	h.T.Helper()
	return h.Start(h.Command("sh", "-ec", script)).Wait().OK().Stdout
}

// Job is a command that has started. It is killed when the test ends.
type Job struct {
	Cmd            *exec.Cmd
	Stdout, Stderr *Output
	host           *Host
	wait           func() error
}

// Start starts a command, and collects those of its outputs that are not set.
func (h *Host) Start(cmd *exec.Cmd) *Job {
	h.T.Helper()
	job := &Job{Cmd: cmd, Stdout: &Output{}, Stderr: &Output{}, host: h, wait: sync.OnceValue(cmd.Wait)}
	if cmd.Stdout == nil {
		cmd.Stdout = job.Stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = job.Stderr
	}
	h.Must(cmd.Start())
	h.T.Cleanup(func() {
		// It has usually ended already. A plain end lets it remove its cgroups.
		_ = cmd.Process.Signal(syscall.SIGTERM)
		defer time.AfterFunc(5*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = job.wait()
	})
	return job
}

// Await waits until the job has printed text on either output.
func (j *Job) Await(text string) *Job {
	j.host.T.Helper()
	if !Eventually(func() bool { return strings.Contains(j.Stdout.String()+j.Stderr.String(), text) }) {
		j.host.T.Fatalf("never printed %q\nstdout: %q\nstderr: %q", text, j.Stdout, j.Stderr)
	}
	return j
}

// Eventually reports whether a condition becomes true in time.
func Eventually(condition func() bool) bool {
	for deadline := time.Now().Add(timeout() / 3); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// RetryWithMoreTime is for a test that must get something done within a span that it chooses, such as a time limit.
// It doubles the span for each new try, until one reports that the machine was quick enough.
func (h *Host) RetryWithMoreTime(span time.Duration, try func(span time.Duration) (inTime bool)) {
	h.T.Helper()
	for ; !try(span); span *= 2 {
		if 2*span > timeout()/3 {
			h.T.Fatalf("even %v was not enough", span)
		}
	}
}

// Wait waits for the job to end.
func (j *Job) Wait() Result {
	j.host.T.Helper()
	if _, exited := errors.AsType[*exec.ExitError](j.wait()); !exited {
		j.host.Must(j.wait())
	}
	status := j.Cmd.ProcessState.ExitCode()
	return Result{Status: status, Stdout: j.Stdout.String(), Stderr: j.Stderr.String(), args: j.Cmd.Args, host: j.host}
}

// Output is a buffer that can be read while it is written.
type Output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// Result is how a command ended. Its checks end the test, and can be chained.
type Result struct {
	// Status is -1 if a signal killed it.
	Status         int
	Stdout, Stderr string
	args           []string
	host           *Host
}

func (r Result) String() string {
	return fmt.Sprintf("%.2000q exited %d\nstdout: %.4000s\nstderr: %.4000s", r.args[1:], r.Status, r.Stdout, r.Stderr)
}

func (r Result) check(ok bool, wanted string) Result {
	r.host.T.Helper()
	if !ok {
		r.host.T.Fatalf("wanted %s, but %s", wanted, r)
	}
	return r
}

// OK requires status 0.
func (r Result) OK() Result { r.host.T.Helper(); return r.Exits(0) }

// Exits requires a status.
func (r Result) Exits(status int) Result {
	r.host.T.Helper()
	return r.check(r.Status == status, fmt.Sprint("status ", status))
}

// Prints requires exactly this on stdout, but for white space around it.
func (r Result) Prints(text string) Result {
	r.host.T.Helper()
	return r.check(strings.TrimSpace(r.Stdout) == strings.TrimSpace(text), fmt.Sprintf("output %q", text))
}

// Says requires each text, on either output.
func (r Result) Says(texts ...string) Result {
	r.host.T.Helper()
	for _, text := range texts {
		r.check(strings.Contains(r.Stdout+r.Stderr, text), fmt.Sprintf("%q in the output", text))
	}
	return r
}

// Omits requires that neither output has the text.
func (r Result) Omits(text string) Result {
	r.host.T.Helper()
	return r.check(!strings.Contains(r.Stdout+r.Stderr, text), fmt.Sprintf("no %q in the output", text))
}

// Events returns the record of the newest run, or of the one named.
func (h *Host) Events(run ...string) []audit.Event {
	h.T.Helper()
	var events []audit.Event
	for line := range strings.Lines(h.Glassroom(append([]string{"log", "--json"}, run...)...).OK().Stdout) {
		var e audit.Event
		h.Must(json.Unmarshal([]byte(line), &e))
		events = append(events, e)
	}
	return events
}

// Inspect describes the newest run.
func (h *Host) Inspect() (info store.Info) {
	h.T.Helper()
	h.Must(json.Unmarshal([]byte(h.Glassroom("inspect", "--json").OK().Stdout), &info))
	return info
}

// Peak returns the newest run's sample with the most memory in use.
func (h *Host) Peak() (most audit.Resources) {
	h.T.Helper()
	for _, e := range h.Events() {
		if e.Kind == audit.Usage && e.Resources.Memory > most.Memory {
			most = e.Resources
		}
	}
	return most
}

// Recorded requires an event of the newest run whose target contains a text, and returns the first.
func (h *Host) Recorded(kind audit.Kind, verdict audit.Verdict, target string) audit.Event {
	h.T.Helper()
	var others []string
	for _, e := range h.Events() {
		if e.Kind != kind {
			continue
		}
		if e.Verdict == verdict && strings.Contains(e.Target, target) {
			return e
		}
		others = append(others, string(e.Verdict)+" "+e.Target)
	}
	h.T.Fatalf("the record has no %s %s of %s; it has %.3000q", verdict, kind, target, others)
	return audit.Event{}
}
