package e2e

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// stop signals the server, and waits for it to exit well.
func (s *server) stop(signal syscall.Signal) sandboxtest.Result {
	s.T.Helper()
	s.Must(s.Job.Cmd.Process.Signal(signal))
	return s.Job.Wait().OK()
}

type lifetime struct {
	State            string
	StartedAt, EndAt time.Time
}

func (b *served) lifetime() (l lifetime) {
	b.server.T.Helper()
	b.server.Must(json.Unmarshal([]byte(b.server.Ask("GET", b.Path(""), "").Is(200).Body), &l))
	return l
}

// listed demands a row of `ls` for the sandbox, with a state and a reason.
func (b *served) listed(state, reason string) {
	b.server.T.Helper()
	row := regexp.MustCompile(" " + state + " .* sandbox " + b.ID + " +" + regexp.QuoteMeta(reason))
	table := ""
	if !sandboxtest.Eventually(func() bool { table = b.server.Glassroom("ls").OK().Stdout; return row.MatchString(table) }) {
		b.server.T.Fatalf("no row matches %s in\n%s", row, table)
	}
}

const (
	leaveWork = `echo file >~/work; sleep 999 >/dev/null 2>&1 & echo $! >~/pid
		until grep -qx sleep /proc/$!/comm; do :; done`
	// A new kernel may give the same id to another process, such as this very grep.
	findWork = `cat ~/work; grep -qsx sleep /proc/$(cat ~/pid)/comm && echo process`
)

func (b *served) has(work string) {
	b.server.T.Helper()
	if got := strings.Join(strings.Fields(b.Sh(findWork)), " "); got != work {
		b.server.T.Fatalf("sandbox %s has %q, and not %q", b.ID, got, work)
	}
}

func TestServeRestartKeepsEachTimeout(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	s := serve(h, "--warm=0")
	s.Key = newKey(h, "leaver")
	revoked := s.Create("")
	s.Key = newKey(h, "--stored=2") // a stop stores more
	long, paused, late, dozing := s.Create(""), s.Create(""), s.Create(""), s.Create(`"autoPause": true`)
	for _, b := range []*served{long, dozing} {
		b.Sh(leaveWork)
	}
	s.Ask("POST", paused.Path("/pause"), "").Is(204)
	for _, b := range []*served{late, dozing} {
		s.Ask("POST", b.Path("/timeout"), `{"timeout": 2}`).Is(204)
	}
	before, over := long.lifetime(), dozing.lifetime().EndAt

	// A terminal that closes signals more than once.
	h.Must(s.Job.Cmd.Process.Signal(syscall.SIGHUP))
	s.Job.Await("stopping")
	s.stop(syscall.SIGTERM).Says(long.ID + " is paused until the server is back")
	long.listed("paused", "paused until the server is back")
	h.Glassroom("key", "revoke", "leaver").OK()
	time.Sleep(time.Until(over))

	s.start("--warm=0")
	if after := long.lifetime(); after != before {
		t.Errorf("%+v became %+v", before, after)
	}
	s.Job.Await(long.ID + " is back") // with no request for it
	long.has("file process")
	s.Ask("GET", late.Path(""), "").Is(404, "reached its timeout")
	late.listed("timed out", "reached its timeout")
	revoked.Daemon("GET", "/health", "").Is(502, "its key was revoked")
	for _, b := range []*served{paused, dozing} {
		b.Daemon("GET", "/health", "").Is(502, "is paused")
	}
	s.Ask("POST", dozing.Path("/connect"), "").Is(201)
	dozing.has("file process")
	s.Ask("DELETE", paused.Path(""), "").Is(204)
	paused.listed("killed", "killed by its client")

	// Its timer runs after a second restart too.
	s.Ask("POST", long.Path("/timeout"), `{"timeout": 4}`).Is(204)
	s.stop(syscall.SIGINT)
	s.start("--warm=0")
	paused.Daemon("GET", "/health", "").Is(502, "killed by its client")
	s.await("it has timed out", func() bool { return s.Ask("GET", long.Path(""), "").Status == 404 })
	long.Daemon("GET", "/health", "").Is(502, "reached its timeout")
}

func TestServeRestartKeepsWhatItCan(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	s := serve(h, "--warm=0")
	first, second := s.Create(""), s.Create("")
	first.Sh(leaveWork)
	second.Sh(leaveWork)
	s.stop(syscall.SIGTERM)

	// A policy under which nothing can be restored harms nothing.
	s.start("--warm=0", "--root=readonly", "--user=default")
	s.Job.Await(first.ID + " cannot be brought back")
	s.Ask("GET", first.Path(""), "").Is(200, `"paused"`)
	s.stop(syscall.SIGTERM)

	// With room for one, the other comes back when there is room.
	s.start("--warm=0", "--max-sandboxes=1")
	s.Ask("POST", "/sandboxes", "").Is(503, "full")
	second.Daemon("GET", "/health", "").Is(503, "full")
	first.has("file process")
	s.Ask("DELETE", first.Path(""), "").Is(204)
	s.Job.Await(second.ID + " is back")
	second.has("file process")

	// Writes fail as on a full disk, which has room for the files and not for the memory.
	h.Must(h.Command("prlimit", "--pid", strconv.Itoa(s.Job.Cmd.Process.Pid), "--fsize=1048576").Run())
	s.Ask("POST", second.Path("/pause"), "").Is(500)
	second.has("file process")
	s.stop(syscall.SIGTERM).Says(second.ID + " is paused until the server is back, without its processes")
	s.start("--warm=0")
	second.has("file")
	s.Job.Await(second.ID + " is back with its files")
}

func TestServeTellsOfACrash(t *testing.T) {
	s := serve(sandboxtest.New(t, "gvisor", false), "--warm=0")
	s.await("the first start is gone", func() bool { return len(s.jails()) == 0 })
	b := s.Create("")
	for _, jail := range s.jails() {
		pid, err := strconv.Atoi(jail)
		s.Must(err)
		_ = syscall.Kill(pid, syscall.SIGKILL) // one may follow the other by itself
	}
	if got := b.Daemon("GET", "/health", "").Is(502, "it crashed").Body; strings.Contains(got, "stopped") {
		t.Errorf("the client gets the text of the failure: %s", got)
	}
	s.Job.Await(b.ID + " has ended: the sandbox stopped")
	b.listed("failed", "the sandbox stopped")
}

func TestServeRepeatsNothingAfterAPause(t *testing.T) {
	s := serve(sandboxtest.New(t, "gvisor", false), "--warm=0")
	b := s.Create("")
	b.Sh(`n=0; while :; do n=$((n + 1)); /bin/true "step-$n."; done >/dev/null 2>&1 & sleep 0.2`)
	s.Ask("POST", b.Path("/pause"), "").Is(204)
	s.Ask("POST", b.Path("/connect"), "").Is(201)
	b.Sh("sleep 0.2")
	s.Ask("DELETE", b.Path(""), "").Is(204)
	// The records are outside the sandbox, and see each step as a server would see each request.
	runs := map[string]string{}
	var busy []string
	for _, run := range s.runs() {
		steps := regexp.MustCompile(`step-\d+\.`).FindAllString(s.Glassroom("log", run.ID, "--json").OK().Stdout, -1)
		for _, step := range steps {
			if other := cmp.Or(runs[step], run.ID); other != run.ID {
				t.Fatalf("%s was done by the runs %s and %s", step, other, run.ID)
			}
			runs[step] = run.ID
		}
		if len(steps) > 0 {
			busy = append(busy, run.ID)
		}
	}
	if len(busy) != 2 {
		t.Errorf("the runs with steps are %v", busy)
	}
}
