package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// Where the tests run as root, root has a cgroup and the ordinary user has none.

// limitsThrottled reports whether the kernel has counted a throttling of the run, or the watchdog has it stopped now.
func limitsThrottled(job *sandboxtest.Job, info store.Info) bool {
	counted := regexp.MustCompile(`(?m)^(nr_throttled|frozen) [1-9]`)
	for _, dir := range info.Cgroups {
		stat, _ := os.ReadFile(dir + "/cpu.stat")
		events, _ := os.ReadFile(dir + "/cgroup.events")
		if counted.Match(stat) || counted.Match(events) {
			return true
		}
	}
	return slices.ContainsFunc(limitsProcesses(job), func(p limitsProcess) bool { return p.jail && p.stopped })
}

// limitsProcess is one of a sandbox's, as the host counts it. gVisor's own count includes the time for which it was stopped.
type limitsProcess struct {
	jail, stopped bool
	cpu           time.Duration
}

func limitsProcesses(job *sandboxtest.Job) (all []limitsProcess) {
	for _, pid := range jail.Descendants(job.Cmd.Process.Pid) {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) < 15 {
			continue // it has ended
		}
		p := limitsProcess{jail: fields[1] == strconv.Itoa(job.Cmd.Process.Pid), stopped: fields[0] == "T"}
		for _, field := range fields[11:15] {
			ticks, _ := strconv.Atoi(field)
			p.cpu += time.Duration(ticks) * 10 * time.Millisecond
		}
		all = append(all, p)
	}
	return all
}

// limitsExpectRate runs an endless load until it has been throttled, and has used two seconds of its rate with little to spare.
// used gives its use so far, in such seconds. A slow machine makes this take longer, and cannot make it fail.
func limitsExpectRate(h *sandboxtest.Host, name, load, flag string, used func(*sandboxtest.Job) time.Duration) {
	job := h.StartSh("echo up; "+load, flag).Await("up")
	var info store.Info
	sandboxtest.Eventually(func() bool { info = h.Inspect(); return len(info.Limits) > 0 })
	// A cgroup counts no throttlings of I/O.
	throttled := name == "io" && slices.ContainsFunc(info.Limits, func(l store.Limit) bool { return l.Name == name && l.Hard })
	began, before := time.Now(), used(job)
	if !sandboxtest.Eventually(func() bool {
		throttled = throttled || limitsThrottled(job, info)
		since := used(job) - before
		return throttled && since >= 2*time.Second && since <= time.Since(began)*3/2
	}) {
		h.T.Fatalf("in %v it used %v of its rate; throttled: %t\n%s", time.Since(began), used(job)-before, throttled, job.Stderr)
	}
	h.Glassroom("kill").OK()
	job.Wait().Exits(137)
}

func TestLimitsCPU(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		limitsExpectRate(h, "cpus", "while :; do :; done", "--cpus=0.25", func(job *sandboxtest.Job) (used time.Duration) {
			for _, p := range limitsProcesses(job) {
				used += 4 * p.cpu
			}
			return used
		})
	})
}

func TestLimitsIO(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		const load = "while head -c 1M /dev/zero > file && sync file; do echo wrote; done"
		limitsExpectRate(h, "io", load, h.Policy("limits: {io: 4MiB/s}"), func(job *sandboxtest.Job) time.Duration {
			return time.Duration(strings.Count(job.Stdout.String(), "wrote")) * time.Second / 4
		})
	})
}

func TestLimitsProcesses(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		// The subshell gives up at the first refused fork.
		out := h.Sh(`(for i in $(seq 100); do sleep 600 & echo $i > /tmp/count; done) 2>/dev/null; read -r n < /tmp/count; echo $n`,
			h.Policy("limits: {processes: 40}")).OK().Stdout
		if n, _ := strconv.Atoi(strings.TrimSpace(out)); n < 30 || n > 50 {
			h.T.Fatalf("%q processes started under a limit of 40", out)
		}
	})
}

func TestLimitsDisk(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		out := h.Mkdir(h.Dir + "/out")
		flags := []string{h.Policy("limits: {disk: 16MiB, scratch: 16MiB}"), "--rw=" + out}
		// Each file is below the limit, so RLIMIT_FSIZE is not what stops them.
		const files = "for i in $(seq 40); do head -c 2M /dev/zero > %s/$i || exit 9; sleep 0.03; done; sleep 150"
		h.Sh("for d in . ~ /tmp "+out+"; do head -c 5M /dev/zero > $d/fits || exit; done", flags...).OK()
		for _, c := range []struct{ script, limit string }{
			{fmt.Sprintf(files, "."), "disk"},
			{fmt.Sprintf(files, out), "disk"},
			{fmt.Sprintf(files, "~"), "scratch"},
			{`for i in 3 4 5 6 7 8; do eval "exec $i> gone; rm gone; head -c 8M /dev/zero >&$i" || exit 9; done; sleep 150`, "disk"},
		} {
			if r := h.Sh(c.script, flags...); h.Kind == "gvisor" {
				r.Exits(9).Says("No space left")
			} else if r.Says("limits." + c.limit); r.Status != 9 { // a writer that is caught at it is killed alone
				r.Exits(137)
			}
			h.Recorded(audit.Limit, audit.Blocked, c.limit)
		}
		for _, dir := range []string{"/tmp", "/var/tmp", "/dev/shm"} {
			h.Sh("for i in 1 2 3; do head -c 8M /dev/zero > "+dir+"/$i || exit 9; done", flags...).Exits(9).Says("No space left")
		}
	})
}

func TestLimitsLeaveNoCgroup(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Sh("true").OK()
		left := h.Inspect().Cgroups
		job := h.StartSh("echo up; sleep 600").Await("up")
		var info store.Info
		sandboxtest.Eventually(func() bool { info = h.Inspect(); return len(info.Limits) > 0 })
		if slices.Contains(info.Limits, store.Limit{Name: "memory", Value: "4GiB", Mechanism: "watchdog"}) == (info.LimitsNote == "") {
			h.T.Fatalf("limits %+v, with the note %q", info.Limits, info.LimitsNote)
		}
		h.Must(job.Cmd.Process.Kill())
		job.Wait()
		h.Sh("true").OK()
		for _, dir := range append(left, info.Cgroups...) {
			if _, err := os.Stat(dir); err == nil {
				h.T.Errorf("%s is left", dir)
			}
		}
	})
}

func TestDoctor(t *testing.T) {
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		var report struct {
			Ready  bool
			Checks []struct{ Name, Status, Fix string }
			Limits map[string][]store.Limit
		}
		h.Must(json.Unmarshal([]byte(h.Glassroom("doctor", "--json").OK().Stdout), &report))
		if !report.Ready || len(report.Limits["gvisor"]) != 10 || len(report.Limits["container"]) != 10 {
			h.T.Fatalf("report: %+v", report)
		}
		for _, check := range report.Checks {
			if check.Status != "ok" && check.Fix == "" {
				h.T.Errorf("%s has no fix", check.Name)
			}
		}
		h.Glassroom("doctor").OK().Says("hard: file server quota", "soft: watchdog")
		h.Glassroom("ls").Omits("/bin/sh")

		h.Env = append(h.Env, "GLASSROOM_HOME="+h.Write("not-a-folder", ""))
		h.Glassroom("doctor").Exits(1).Says("failed   state folder", "Set GLASSROOM_HOME")
	})
}
