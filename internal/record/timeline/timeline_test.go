package timeline

import (
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
)

func TestTimeline(t *testing.T) {
	var out strings.Builder
	p := Printer{Out: &out, Zone: time.UTC, Brief: true, Project: "/p"}
	ok, no := audit.Allowed, audit.Blocked
	for _, e := range []audit.Event{
		{Kind: audit.RunStart, Argv: []string{"sh", "-c", "echo it's", ""}, Isolation: "gvisor"},
		{Kind: audit.ProcessExec, Verdict: ok, Target: "/bin/cat", Argv: []string{"cat", "a"}, PID: 2},
		{Kind: audit.FileRead, Verdict: ok, Target: "/usr/lib/libc.so"},
		{Kind: audit.Usage, Target: "resources", Resources: audit.Resources{Memory: 1}},
		{Kind: audit.FileRead, Verdict: ok, Target: "/etc/passwd"},
		{Kind: audit.FileRead, Verdict: ok, Target: "/p/\x1b[2J\nx", Errno: "ENOENT", Count: 3},
		{Kind: audit.FileRead, Verdict: no, Target: "/root/.ssh", Reason: "not shared", Rule: "default", Exe: "/bin/cat", PID: 2, Repeat: true},
		{Kind: audit.FileRename, Verdict: ok, Target: "/p/a", To: "/p/b"},
		{Kind: audit.HTTPRequest, Verdict: ok, Method: "GET", Target: "https://ok.test/", Status: 200, Bytes: 1536, Millis: 1234},
		{Kind: audit.RunEnd, Exit: new(0)},
	} {
		e.Time = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
		p.Print(e)
	}
	p.Flush()
	const want = `2026-01-02 UTC
03:04:05.000         run.start    sh -c 'echo it'\''s' ''  (gvisor)
03:04:05.000 allowed process.exec /bin/cat a  (pid 2)
03:04:05.000 allowed file.read    2 paths under /usr, /etc
03:04:05.000 allowed file.read    /p/\x1b[2J\nx  (ENOENT)  ×3
03:04:05.000 blocked file.read    /root/.ssh  (not shared, cat pid 2)  again ×1
03:04:05.000 allowed file.rename  /p/a → /p/b
03:04:05.000 allowed http.request GET https://ok.test/ → 200  (received 1.5 KiB, 1.2s)
03:04:05.000         run.end      exited 0
`
	if out.String() != want {
		t.Errorf("got\n%s", &out)
	}
}
