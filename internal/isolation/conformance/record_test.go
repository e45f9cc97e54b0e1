package conformance

import (
	"slices"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/sandboxtest"
)

func TestFilesAndProcessesAreRecorded(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.Write("old", "text")
		h.Sh(`cat old; mkdir sub; cd sub; echo > made; mv made ../moved; rm ../old; cat missing 2>/dev/null; /bin/echo 'two words'`).OK().Omits("blocked")
		read := h.Recorded(audit.FileRead, audit.Allowed, h.Path("old"))
		missing := h.Recorded(audit.FileRead, audit.Allowed, h.Path("sub/missing"))
		if string(read.Outcome) != byKind(h, "ok", "") || missing.Errno != byKind(h, "ENOENT", "") || read.PID < 2 || read.Exe == "" {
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

func TestSummaryShowsSandboxTextAsText(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		h.Sh(`cat ~/.ssh/"$(printf '\033[2J')" >/dev/null 2>&1`).Says("blocked  1", `~/.ssh/\x1b[2J`, "glassroom why").Omits("\x1b")
	})
}
