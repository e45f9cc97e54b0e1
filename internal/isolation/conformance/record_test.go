package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestFilesAndProcessesAreRecorded(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.Write("old", "text")
		h.Sh(`cat old; mkdir sub; cd sub; echo > made; mv made ../moved; rm ../old; cat missing 2>/dev/null; /bin/echo 'two words'`).OK().Omits("blocked")
		read := h.Recorded(audit.FileRead, audit.Allowed, h.Path("old"))
		missing := h.Recorded(audit.FileRead, audit.Allowed, h.Path("sub/missing"))
		if string(read.Outcome) != either(h.Kind == "gvisor", "ok", "") || missing.Errno != either(h.Kind == "gvisor", "ENOENT", "") || read.PID < 2 || read.Exe == "" {
			h.T.Fatalf("recorded %+v\nand %+v", read, missing)
		}
		h.Recorded(audit.FileWrite, audit.Allowed, h.Path("sub/made"))
		h.Recorded(audit.FileDelete, audit.Allowed, h.Path("old"))
		if e := h.Recorded(audit.FileRename, audit.Allowed, h.Path("sub/made")); e.To != h.Path("moved") {
			h.T.Fatalf("recorded %+v", e)
		}
		if e := h.Recorded(audit.ProcessExec, audit.Allowed, "/echo"); !slices.Equal(e.Argv, []string{"/bin/echo", "two words"}) {
			h.T.Fatalf("recorded %+v", e)
		}
		h.Glassroom("log", "--verify").OK()
	})
}

func TestRefusedSyscallsAreRecorded(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		h.Sh("$A uname; $A io_uring; $A mount", withAttempt(h)...).Prints("ok\nENOSYS\nEPERM")
		if e := h.Recorded(audit.Syscall, audit.Blocked, "mount"); e.Exe != attemptProgram(h) || e.Errno != "EPERM" {
			h.T.Errorf("recorded %+v", e)
		}
		h.Glassroom("log", "--blocked").OK().Omits("uname").Omits("io_uring")
	})
}

func TestExecIsRecordedWhole(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		h.Sh("/bin/true $(seq 2000)").OK()
		if e := h.Recorded(audit.ProcessExec, audit.Allowed, "/true"); len(e.Argv) != 2001 || e.Argv[2000] != "2000" {
			h.T.Errorf("recorded %d arguments", len(e.Argv))
		}
		const byDescriptor = "$A exec-fd /bin/echo ran"
		h.Sh(byDescriptor, withAttempt(h)...).OK().Prints("ran")
		h.Recorded(audit.ProcessExec, audit.Allowed, "/echo")
		allow := func(name string) []string {
			return withAttempt(h, h.Policy("commands: {allow: [sh, "+attemptProgram(h)+", "+name+"]}"))
		}
		h.Sh(byDescriptor, allow("echo")...).OK().Prints("ran")
		h.Sh(byDescriptor, allow("cat")...).Prints("EACCES")
		h.Recorded(audit.ProcessExec, audit.Blocked, "/echo")
	})
}

func TestResourcesOfAShortRunAreRecorded(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		const held = 64 << 20
		h.RetryWithMoreTime(2200*time.Millisecond, func(span time.Duration) bool {
			if span >= 10*time.Second {
				h.T.Fatal("no run that is too short for a periodic event has its resources recorded")
			}
			h.Sh(fmt.Sprintf("head -c %d /dev/zero > /tmp/held; sleep %g", held, span.Seconds())).OK()
			return h.Peak().Memory >= held
		})
		if most := h.Peak(); most.Processes == 0 {
			h.T.Errorf("recorded %+v", most)
		}
		h.Glassroom("log", "--verify").OK().Says("ok: all")
	})
}

func TestSummaryShowsSandboxTextAsText(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		h.Write(h.Home+"/.ssh/\x1b[2J", "key")
		h.Sh(`cat ~/.ssh/"$(printf '\033[2J')" >/dev/null 2>&1`).Says("blocked  1", `~/.ssh/\x1b[2J`, "glassroom why").Omits("\x1b")
	})
}
