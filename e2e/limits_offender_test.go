package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const (
	limitsMemory      = "--memory=200MiB"
	limitsOutOfMemory = "out of memory (limits.memory is 200MiB)"
)

// limitsHog holds a whole block in memory for as long as its output is not read.
func limitsHog(size string) string {
	return "dd if=/dev/zero bs=" + size + " count=1 iflag=fullblock status=none"
}

func TestLimitsMemory(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Sh(limitsHog("100M")+" | wc -c", limitsMemory).OK().Prints("104857600").Omits("memory")

		// It rests on the way, since the host's kernel does not say whom it killed, and a busy host may not have looked yet.
		const hog = `python3 -c 'import time; a = b"x" * (60 << 20); time.sleep(1); b = b"x" * (400 << 20); time.sleep(100)'`
		const around = `echo kept > note; echo tmp > /tmp/note; sleep 600 & other=$!; %s; echo $? $(cat note /tmp/note); kill -0 $other`
		h.Sh(fmt.Sprintf(around, hog), limitsMemory).OK().Prints("137 kept tmp").
			Says("python3 (process ", " MiB, was killed: "+limitsOutOfMemory, "--memory")
		if e := h.Recorded(audit.Limit, audit.Blocked, "memory"); e.Rule != "limits.memory" || !strings.Contains(e.Reason, "python3") {
			h.T.Errorf("recorded %+v", e)
		}
		if reason := h.Inspect().Reason; reason != "" {
			h.T.Errorf("a run that went on has the reason %q", reason)
		}

		h.Sh("echo last > note; exec "+hog, limitsMemory).Exits(137).Says("python3 (process ")
		if reason := h.Inspect().Reason; reason != limitsOutOfMemory {
			h.T.Errorf("the run has the reason %q", reason)
		}
		h.Glassroom("diff").OK().Says("+last")
		h.Sh("kill -9 $$", limitsMemory).Exits(137).Omits("memory")
	})
}

func TestLimitsMemoryTakenInOtherWays(t *testing.T) {
	const script = `import mmap, os, sys, time
size, way = 400 << 20, sys.argv[1]
note = open("mapped", "r+b"); mapped = mmap.mmap(note.fileno(), 0); mapped[:] = way[:4].encode()
if way == "heap": held = b"x" * size
if way == "pieces": held = [b"x" * (1 << 20) for _ in range(400)]
if way in ("shared", "populated"):
    held = mmap.mmap(-1, size, flags=mmap.MAP_SHARED if way == "shared" else mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
    for at in range(0, size, 4096): held[at] = 1
if way == "vector": held = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE); os.readv(os.open("/dev/zero", 0), [held])
time.sleep(100)
`
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write("take.py", script)
		h.Write("mapped", "none")
		h.Sh(`for way in heap pieces shared populated vector; do python3 take.py $way; echo $? $(cat mapped); done`, limitsMemory).
			OK().Prints("137 heap\n137 piec\n137 shar\n137 popu\n137 vect")
		h.Glassroom("diff").OK().Says("+vect") // though the process never unmapped it

		// Each is smaller than the guest init, and they are killed until the rest fit.
		job := h.StartSh(`mkfifo /tmp/pipe; trap 'echo alive; exit 0' TERM
			for i in $(seq 40); do `+limitsHog("4M")+` 1<> /tmp/pipe & done; echo started; wait`, "--memory=128MiB")
		job.Await("started").Await("was killed")
		h.Must(job.Cmd.Process.Signal(syscall.SIGTERM))
		job.Wait().OK().Says("alive")
	})
}

// A read that may not fit is made in parts on gvisor, which must not show.
func TestLimitsLargeReadsAndWritesAreWhole(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Write("copy.py", `import mmap, os
data = os.urandom(5 << 20) + b"end"
room = mmap.mmap(-1, 1 << 30, flags=mmap.MAP_PRIVATE); view = memoryview(room)
fd = os.open("/tmp/file", os.O_RDWR | os.O_CREAT); os.write(fd, data); os.lseek(fd, 1, 0)
assert os.readv(fd, [view[:7], view[7:]]) == len(data) - 1 and room[:len(data) - 1] == data[1:]
assert os.pread(fd, 1 << 30, 2) == data[2:]
r, w = os.pipe(); os.write(w, b"short")
assert os.read(r, 1 << 30) == b"short"
big = data * 18
os.ftruncate(fd, 0); out = os.open("file", os.O_RDWR | os.O_CREAT)
assert os.pwrite(out, big, 3) == len(big) and os.pread(out, len(data), 3 + 17 * len(data)) == data
`)
	h.Sh("python3 copy.py", limitsMemory).OK()
}

func TestLimitsExecIsToldOfItsKill(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		job := h.StartSh("mkfifo /tmp/pipe; echo up; sleep 600", limitsMemory, "--name=work").Await("up")
		h.Glassroom("exec", "work", "--", "sh", "-c", limitsHog("400M")+" 1<> /tmp/pipe").Exits(137).Says(limitsOutOfMemory)
		h.Glassroom("exec", "work", "--", "sh", "-c", "kill -9 $$").Exits(137).Omits("memory")
		h.Glassroom("kill").OK()
		job.Wait().Exits(137)
	})
}

func TestLimitsScratchFillsBeforeMemory(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Sh(`for d in /tmp /var/tmp /dev/shm; do dd if=/dev/zero of=$d/file bs=1M count=300; echo $? $(stat -c %a $d); done
			rm /tmp/file; test -e /var/tmp/file && dd if=/dev/zero of=/dev/shm/file bs=1M count=50`, limitsMemory).
			OK().Prints("1 1777\n1 1777\n1 1777").Says("No space left").Omits("memory")
		h.Sh(`cd /tmp; seq 200000 | xargs sh -c 'touch "$@" || exit 255' sh 2>&1 | grep -m1 -o 'No space left'; find . -type f -delete; echo alive`,
			"--memory=128MiB").OK().Prints("No space left\nalive").Omits("memory")
		h.Sh(`for d in /tmp /var/tmp /dev/shm; do echo $(($(stat -f -c '%b * %S' $d) >> 20)); done`).OK().Prints("2048\n2048\n2048")
	})
}

func TestLimitsKillTheWriterOnContainer(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		h.Write("write.py", `import os, sys, time
for i in range(200): open(f"{sys.argv[1]}/big{i}", "wb").write(b"x" * (1 << 20)); time.sleep(0.01)
time.sleep(100)`)
		h.Sh(`for d in . ~; do python3 write.py $d; echo $?; rm $d/big*; done; echo on > note`,
			h.Policy("limits: {disk: 16MiB, scratch: 16MiB}")).OK().Prints("137\n137").
			Says("python3 (process", "killed: wrote more than limits.disk (16MiB)", "killed: wrote more than limits.scratch (16MiB)")
	})
}

// limitsSaver is a child that takes a moment to save, under a shell that dies of SIGTERM at once.
const limitsSaver = `sh -c 'trap "sleep 0.3; echo saved > state; exit" TERM; echo ready; %s; sleep 600 & wait'; :`

// limitsInTime repeats a run with longer limits until it was ready before its limit.
func limitsInTime(h *sandboxtest.Host, run func(limit string) sandboxtest.Result) {
	h.RetryWithMoreTime(time.Second, func(limit time.Duration) bool {
		return strings.Contains(run(limit.String()).Exits(124).Stdout, "ready")
	})
}

func TestLimitsGiveTimeToSave(t *testing.T) {
	t.Parallel()
	for name, step := range map[string]string{"running": ":", "stopped": "kill -STOP $$"} {
		t.Run(name, func(t *testing.T) {
			sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
				limitsInTime(h, func(limit string) sandboxtest.Result { return h.Sh(fmt.Sprintf(limitsSaver, step), "--timeout="+limit) })
				h.Glassroom("diff").OK().Says("+saved")
				h.Recorded(audit.Limit, audit.Blocked, "time")
				if reason := h.Inspect().Reason; !strings.Contains(reason, "time limit") {
					h.T.Errorf("the run has the reason %q", reason)
				}
			})
		})
	}
	h := sandboxtest.New(t, "gvisor", false)
	t.Run("terminal", func(t *testing.T) {
		h := sandboxtest.New(t, "gvisor", false)
		script, err := exec.LookPath("script")
		h.Must(err)
		// With job control the saver has a process group of its own.
		h.Write("job.sh", "test -t 0 || exit 3; set -m; "+fmt.Sprintf(limitsSaver, ":"))
		limitsInTime(h, func(limit string) sandboxtest.Result {
			return h.Start(h.Command(script, "-qec", h.CLI().Path+" run --timeout="+limit+" -- sh job.sh", "/dev/null")).Wait()
		})
		h.Glassroom("diff").OK().Says("+saved")
	})
	origin, policy := budgetModel(h, "usd: 2")
	h.RetryWithMoreTime(2*time.Second, func(limit time.Duration) bool {
		seen := len(origin.Seen())
		r := h.Sh(`trap 'echo saved > state; exit' TERM; `+budgetCalls(4)+"sleep 600", policy, "--timeout="+limit.String()).Exits(124)
		if len(origin.Seen()) > seen+2 {
			t.Errorf("the woken run spent more: %q", origin.Targets())
		}
		return strings.Contains(r.Stderr, "is suspended")
	})
	h.Glassroom("diff").OK().Says("+saved")
}

func TestLimitsGiveACommandTimeToSave(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "container", false)
	h.RetryWithMoreTime(time.Second, func(limit time.Duration) bool {
		job := h.StartSh("echo up; sleep 600", "--name=work", h.Policy("limits: {command_time: "+limit.String()+"}")).Await("up")
		defer job.Wait()
		defer h.Glassroom("kill", "work")
		run := func(script string) string {
			return h.Glassroom("exec", "work", "--", "sh", "-c", script).Exits(124).Stdout
		}
		if !strings.Contains(run(fmt.Sprintf(limitsSaver, "kill -STOP $$")), "ready") {
			return false
		}
		h.Glassroom("exec", "work", "--", "cat", "state").Prints("saved")
		// The command ends at once, and its child does not listen.
		pid := strings.TrimSpace(run(`sh -c 'trap "" TERM; echo $$; exec sleep 600'; :`))
		if !sandboxtest.Eventually(func() bool { return h.Glassroom("exec", "work", "--", "test", "-e", "/proc/"+pid).Status == 1 }) {
			t.Errorf("process %q outlived the limit", pid)
		}
		return true
	})
}

// limitsServedKill runs a short script, and checks whether its client is told that it was killed for memory.
func limitsServedKill(box *served, script, limit string, killed bool) {
	box.server.T.Helper()
	message := `{"process":{"cmd":"/bin/sh","args":["-c","` + script + `"]}}`
	framed := string([]byte{0, 0, 0, 0, byte(len(message))}) + message
	got := box.Daemon("POST", "/process.Process/Start", framed, "Content-Type", "application/connect+json").Is(200, `"end"`).Body
	told := strings.Contains(got, "killed: out of memory (limits.memory is "+limit)
	if told != killed || strings.Contains(got, `"exitCode":137`) != killed {
		box.server.T.Errorf("%s ended with %q", script, got)
	}
}

func TestServeSurvivesItsMemoryLimit(t *testing.T) {
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		s := serve(h, "--memory=256MiB", "--warm=0")
		box := s.Create("")
		box.Sh("echo a > ~/note; echo b > /tmp/note")
		limitsServedKill(box, "exec "+limitsHog("500M"), "256MiB", true)
		limitsServedKill(box, limitsHog("500M")+" > /dev/null; exit $?", "256MiB", true)
		limitsServedKill(box, "kill -9 $$", "256MiB", false)
		if got := box.Sh("dd if=/dev/zero of=/dev/shm/big bs=1M count=300; cat ~/note /tmp/note"); !strings.Contains(got, "No space left") ||
			!strings.Contains(got, "a\nb") {
			h.T.Errorf("afterwards the sandbox says %q", got)
		}
		s.Job.Await("out of memory")
	})
}
