package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func (s *server) await(what string, done func() bool) {
	s.T.Helper()
	if !sandboxtest.Eventually(done) {
		s.T.Fatal("it never came to be that " + what)
	}
}

func (s *server) runs() (runs []store.Info) {
	s.T.Helper()
	paths, err := filepath.Glob(s.State + "/runs/*/run.json")
	s.Must(err)
	for _, path := range paths {
		var info store.Info
		if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &info) == nil {
			runs = append(runs, info)
		}
	}
	return runs
}

// jails returns the processes that the server has started.
func (s *server) jails() (pids []string) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		_, rest, _ := strings.Cut(string(stat), ") ")
		if fields := strings.Fields(rest); len(fields) > 1 && fields[1] == fmt.Sprint(s.Job.Cmd.Process.Pid) {
			pids = append(pids, filepath.Base(filepath.Dir(path)))
		}
	}
	return pids
}

func TestServeRefusesWhatItCannotEnforce(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	plain, _ := certify(h, "preview.test")
	for flags, cause := range map[string]string{
		"--listen=0.0.0.0:0":    "--insecure",
		"--listen=nonsense":     "not an address",
		"--tls-cert=cert.pem":   "go together",
		"--domain=*.a.test":     "not a name",
		"--isolation=container": "needs gvisor",
		"--home=shared":         "every key",
		"--workspace=direct":    "no project folder",
		"--max-sandboxes=0":     "at least 1",
		"--listen=127.0.0.1:0 --domain=preview.test " + strings.Join(plain, " "): "*.preview.test",
	} {
		h.Glassroom(append([]string{"serve"}, strings.Fields(flags)...)...).Exits(1).Says(cause)
	}
	h.Glassroom("template", "create", "../up").Exits(1).Says("cannot name a template")
	h.Glassroom("template", "create", "mine", "--start=true").OK()
	h.Glassroom("template", "ls").OK().Says("base", "code-interpreter-v1", "mine")
	h.Glassroom("template", "rm", "mine").OK()
	h.Glassroom("template", "rm", "mine").Exits(1).Says("no template")
	h.Glassroom("template", "rm", "base").Exits(1).Says("built in")
}

func TestServeKeysAndLimits(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Write("private.txt", "the host's")
	h.Write("glassroom.yaml", "version: 1\nnetwork: {allow: [ok.test]}\n")
	s := &server{Host: h, Client: newClient()}
	s.start("--max-sandboxes=2", "--warm=0")
	s.Job.Await("no internet until --allow").Await("no host folder")
	_, s.Key, _ = strings.Cut(strings.TrimSpace(s.Job.Stdout.String()), "export E2B_API_KEY=")
	h.Glassroom("serve", "--listen=127.0.0.1:0").Exits(1).Says("another server")

	mine := s.Create("")
	if got := mine.Sh("cat " + h.Path("private.txt") + "; ls " + h.State); strings.Count(got, "No such file") != 2 {
		t.Errorf("the sandbox sees the host's folders: %s", got)
	}
	other := s.As(newKey(h, "guest", "--stored=0"))
	for _, route := range []string{"GET ", "DELETE ", "POST /connect", "POST /timeout", "POST /pause", "POST /fork", "POST /snapshots",
		"GET /metrics", "PUT /network"} {
		method, below, _ := strings.Cut(route, " ")
		other.Ask(method, mine.Path(below), `{"timeout": 1}`).Is(404, "was not found")
		s.As("").Ask(method, mine.Path(below), `{"timeout": 1}`).Is(401)
	}
	s.Ask("GET", mine.Path(""), "").Is(200, `"running"`)

	var theirs served
	h.Must(json.Unmarshal([]byte(other.Ask("POST", "/sandboxes", "", "Idempotency-Key", "once").Is(201).Body), &theirs))
	theirs.server = other
	other.Ask("POST", "/sandboxes", "", "Idempotency-Key", "once").Is(201, theirs.ID)
	if full := s.Ask("POST", "/sandboxes", "", "Idempotency-Key", "once").Is(503, "full"); full.Header.Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}
	other.Ask("POST", theirs.Path("/pause"), "").Is(429, "may store 0")

	for body, cause := range map[string]string{
		`[`: "not a JSON object", `{"timeout": -1}`: "timeout", `{"timeout": "1"}`: "timeout", `{"envVars": {"A=B": ""}}`: "envVars",
		`{"network": {"denyOut": ["a.test"]}}`: "denyOut", `{"network": {"httpsPorts": [49983]}}`: "httpsPorts",
	} {
		s.Ask("POST", "/sandboxes", body).Is(400, `"code":400`, cause)
	}
	s.Ask("POST", "/sandboxes", strings.Repeat(" ", 1<<20+1)).Is(413)
	s.Ask("POST", "/sandboxes", `{"volumeMounts": [{"name": "a", "path": "/a"}]}`).Is(404, "volume")
	for _, query := range []string{"limit=0", "limit=101", "order=up", "state=dead", "nextToken=x", "startedAfter=now", "metadata=%25zz"} {
		s.Ask("GET", "/v2/sandboxes?"+query, "").Is(400)
	}

	slow := s.As(newKey(h, "--rate=1"))
	slow.Ask("GET", "/sandboxes", "").Is(200)
	s.await("the rate is enforced", func() bool { return slow.Ask("GET", "/sandboxes", "").Status == 429 })
	s.Ask("GET", "/sandboxes", "").Is(200, mine.ID)

	h.Must(filepath.WalkDir(h.State, func(path string, entry fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); strings.Contains(string(data), s.Key[4:]) || strings.Contains(string(data), other.Key[4:]) {
			t.Errorf("%s contains a key", path)
		}
		return err
	}))
	h.Glassroom("key", "ls").OK().Says("guest").Omits(other.Key)
	theirs.Daemon("GET", "/health", "").Is(204)
	h.Glassroom("key", "revoke", "guest").OK()
	other.Ask("GET", "/sandboxes", "").Is(401)
	s.await("a revoked key's sandbox is gone", func() bool { return theirs.Daemon("GET", "/health", "").Status == 502 })

	// A run that ends by other means takes its sandbox with it.
	for _, run := range s.runs() {
		if run.Sandbox == mine.ID {
			h.Glassroom("kill", run.ID).OK()
		}
	}
	s.await("the killed sandbox is gone", func() bool { return s.Ask("GET", mine.Path(""), "").Status == 404 })
	s.Ask("GET", mine.Path(""), "").Is(404, "glassroom kill")
	if got := s.As(newKey(h)).Ask("GET", mine.Path(""), "").Is(404).Body; strings.Contains(got, "ended") {
		t.Errorf("another key is told %s", got)
	}
}

func TestServeEnforcesAPolicyWithoutRoot(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	s := serve(h, h.Policy("user: default\nfilesystem: {root: readonly}\nlimits: {time: 4m}"), "--warm=0")
	b := s.Create(`"timeout": 300`)
	if got := b.Sh("sudo -n id -u 2>/dev/null; touch /usr/x; touch ~/x && echo home"); !strings.HasPrefix(got, "touch:") ||
		!strings.HasSuffix(got, "\nhome") {
		t.Errorf("got %q", got)
	}
	var times struct{ StartedAt, EndAt time.Time }
	if h.Must(json.Unmarshal([]byte(s.Ask("GET", b.Path(""), "").Body), &times)); times.EndAt.Sub(times.StartedAt) != 4*time.Minute {
		t.Errorf("the SDKs' default timeout gave %v", times)
	}
	s.Ask("POST", b.Path("/pause"), "").Is(501, "ephemeral")
	s.Ask("POST", "/sandboxes", `{"autoPause": true}`).Is(501, "ephemeral")

	s.Job.Await("a restart of the server ends its sandboxes")
	s.stop(syscall.SIGTERM).Says(b.ID + " has ended: the server stopped, and could not save it")
	s.start("--warm=0")
	b.Daemon("GET", "/health", "").Is(502, "could not save it")
}

func TestServeRecovers(t *testing.T) {
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		s := serve(h, "--warm=1")
		paused := s.Create("")
		paused.Sh(leaveWork)
		s.Ask("POST", paused.Path("/snapshots"), `{"name": "kept"}`).Is(201)
		s.Ask("POST", paused.Path("/pause"), "").Is(204)
		lost := s.Create("")
		jails, before := s.jails(), s.runs()
		h.Write(h.State+"/server/paused/unfinished/state/memory", "half")

		h.Must(s.Job.Cmd.Process.Kill())
		s.Job.Wait()
		s.start("--warm=0")
		if len(jails) == 0 || h.Exists(h.State+"/server/paused/unfinished") {
			h.T.Errorf("there were jails %v, or an unfinished pause is left", jails)
		}
		for _, pid := range jails {
			s.await("jail "+pid+" is gone", func() bool { name, _ := os.ReadFile("/proc/" + pid + "/cmdline"); return len(name) == 0 })
		}
		for _, run := range before {
			for _, cgroup := range run.Cgroups {
				if h.Exists(cgroup) {
					h.T.Errorf("%s is left", cgroup)
				}
			}
		}
		s.Ask("GET", lost.Path(""), "").Is(404, "the server died")
		s.Job.Await(lost.ID + " has ended: the server died")
		s.Ask("POST", paused.Path("/connect"), "").Is(201, paused.Access)
		sleeper := s.Create(`"templateID": "kept", "autoPause": true, "autoResume": {"enabled": true}`)
		paused.has("file process")

		h.Must(s.Job.Cmd.Process.Signal(syscall.SIGTERM))
		s.Job.Wait().OK()
		for _, run := range s.runs() {
			if run.State.Live() || run.Sandbox == "" {
				h.T.Errorf("left behind: %+v", run)
			}
		}
		s.start("--warm=0")
		for _, b := range []*served{paused, sleeper} {
			b.has("file process")
		}
		if log := s.Job.Stderr.String(); strings.Contains(log, lost.ID) {
			h.T.Errorf("the crash is reported again: %s", log)
		}
	})
}

func TestServeCyclesLeaveNothing(t *testing.T) {
	const cycles, kept = 10, 2
	s := serve(sandboxtest.New(t, "gvisor", false), "--warm=1", fmt.Sprint("--keep-records=", kept))
	settled := func() bool { return s.Metric(`glassroom_sandboxes{state="warm"}`) == 1 && len(s.runs()) <= kept+1 }
	cycle := func() {
		s.await("the pool is full", settled)
		b := s.Create("")
		if got := b.Sh("ls ~/mark /tmp/mark 2>/dev/null; touch ~/mark /tmp/mark && echo fresh"); got != "fresh" {
			t.Fatalf("a sandbox was used before: %q", got)
		}
		s.Ask("DELETE", b.Path(""), "").Is(204)
	}
	measure := func() [3]int { return [3]int{s.Metric("process_open_fds"), s.Metric("go_goroutines"), len(s.jails())} }
	// A warm sandbox that dies is replaced without being asked for.
	dead := s.runs()[0].ID
	s.Glassroom("kill", dead).OK()
	s.await("it is replaced", func() bool { runs := s.runs(); return len(runs) == 1 && runs[0].ID != dead })
	cycle()
	s.await("the pool is full", settled)
	before := measure()
	for range cycles {
		cycle()
	}
	// Less than one for each cycle allows for what was still closing, and not for a leak.
	var after [3]int
	if !sandboxtest.Eventually(func() bool {
		after = measure()
		return settled() && after[0]-before[0] < cycles/2 && after[1]-before[1] < cycles/2 && after[2] <= before[2]
	}) {
		t.Errorf("descriptors, goroutines and jails went from %v to %v, and %d runs are kept", before, after, len(s.runs()))
	}
	if warm := s.Metric(`glassroom_creates_total{start="warm"}`); warm != cycles+1 {
		t.Errorf("%d creates were warm", warm)
	}
}

func TestServeCountsRightAfterRaces(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	s := serve(h, "--warm=0").As(newKey(h, "--sandboxes=2", "--stored=1"))
	for round := range 3 {
		b := s.Create("")
		var racing sync.WaitGroup
		for i, route := range []string{"POST /pause", "POST /connect", "POST /fork", "POST /pause", "POST /timeout", "POST /connect",
			"DELETE "} {
			racing.Go(func() {
				time.Sleep(time.Duration(i*round) * 25 * time.Millisecond)
				method, below, _ := strings.Cut(route, " ")
				if got := s.Ask(method, b.Path(below), `{"timeout": 60}`); got.Status >= 500 {
					t.Errorf("%s: %d %s", route, got.Status, got.Body)
				}
			})
		}
		racing.Wait()
		var forks []served
		h.Must(json.Unmarshal([]byte(s.Ask("GET", "/v2/sandboxes", "").Is(200).Body), &forks))
		for _, fork := range forks {
			s.Ask("DELETE", fork.Path(""), "").Is(204)
		}
	}
	// The whole quota is free again, and no more than that.
	first, second := s.Create(""), s.Create("")
	s.Ask("POST", "/sandboxes", "").Is(429)
	s.Ask("POST", first.Path("/pause"), "").Is(204)
	s.Ask("POST", second.Path("/pause"), "").Is(429)
}
