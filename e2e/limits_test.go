package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// Where the tests run as root, root has a cgroup and the ordinary user has none.

func limitsInfo(h *sandboxtest.Host) (info store.Info) {
	h.T.Helper()
	h.Must(json.Unmarshal([]byte(h.Glassroom("inspect", "--json").OK().Stdout), &info))
	return info
}

func TestLimitsMemory(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		// dd holds a whole block in memory for as long as the pipe is not read.
		take := func(size string) string {
			return "echo kept > note; dd if=/dev/zero bs=" + size + " count=1 iflag=fullblock 2>/dev/null | sleep $0"
		}
		run := func(script, seconds string) sandboxtest.Result {
			return h.Glassroom("run", "--memory=200MiB", "--", "sh", "-c", script, seconds)
		}
		run(take("50M"), "0.3").OK()
		run("head -c 400M /dev/zero > /tmp/file; sleep $0", "20").Exits(137).Says("out of memory")
		run(take("400M"), "20").Exits(137).Says("out of memory")
		h.Recorded(audit.Limit, audit.Blocked, "memory")
		h.Glassroom("diff").OK().Says("+kept")
	})
}

func TestLimitsCPU(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		// Whatever else the host does, half a second of work takes two at a quarter.
		const spin = `while read -r stat < /proc/$$/stat && set -- $stat && [ $((${14} + ${15})) -lt 50 ]; do
			i=0; while [ $i -lt 2000 ]; do i=$((i + 1)); done; done`
		began := time.Now()
		h.Sh(spin, "--cpus=0.25").OK()
		if took := time.Since(began); took < 1200*time.Millisecond {
			h.T.Fatalf("half a second of work took only %v", took)
		}
	})
}

func TestLimitsIO(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		began := time.Now()
		h.Sh("for i in 1 2 3 4 5 6 7 8; do head -c 2M /dev/zero > $i; sync $i; sleep 0.05; done", h.Policy("limits: {io: 8MiB/s}")).OK()
		if took := time.Since(began); took < 1300*time.Millisecond {
			h.T.Fatalf("two seconds of writing took only %v", took)
		}
	})
}

func TestLimitsProcesses(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		// The subshell gives up at the first refused fork.
		out := h.Sh(`(for i in $(seq 100); do sleep 20 & echo $i > /tmp/count; done) 2>/dev/null; read -r n < /tmp/count; echo $n`,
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
		const files = "for i in $(seq 40); do head -c 2M /dev/zero > %s/$i || exit 9; sleep 0.03; done"
		h.Sh("for d in . ~ /tmp "+out+"; do head -c 5M /dev/zero > $d/fits || exit; done", flags...).OK()
		for _, c := range []struct{ script, limit string }{
			{fmt.Sprintf(files, "."), "disk"},
			{fmt.Sprintf(files, out), "disk"},
			{fmt.Sprintf(files, "~"), "scratch"},
			{`for i in 3 4 5 6 7 8; do eval "exec $i> gone; rm gone; head -c 8M /dev/zero >&$i" || exit 9; done; sleep 20`, "disk"},
		} {
			if r := h.Sh(c.script, flags...); h.Kind == "gvisor" {
				r.Exits(9).Says("No space left")
			} else {
				r.Exits(137).Says("limits." + c.limit)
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
		left := limitsInfo(h).Cgroups
		job := h.StartSh("echo up; sleep 60").Await("up")
		var info store.Info
		sandboxtest.Eventually(func() bool { info = limitsInfo(h); return len(info.Limits) > 0 })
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
