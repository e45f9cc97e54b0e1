package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/recorder"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// recordFixture is a state folder with runs that had no sandbox.
type recordFixture struct {
	*testing.T
	st  *store.Store
	cwd string
}

func newRecordFixture(t *testing.T) *recordFixture {
	f := &recordFixture{T: t, cwd: t.TempDir()}
	t.Setenv("GLASSROOM_HOME", t.TempDir())
	t.Chdir(f.cwd)
	var err error
	f.st, err = openStore()
	f.check(err)
	return f
}

func (f *recordFixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *recordFixture) begin(info store.Info) (*store.Run, *recorder.Recorder) {
	info.Folder, info.Command = f.cwd, []string{"sh", "\x1b[2J\u009b"}
	run, err := f.st.Create(info, []byte(`{"version":1}`))
	f.check(err)
	key, err := recorder.LoadKey(f.st)
	f.check(err)
	rec, err := recorder.Open(recorder.Options{Path: run.RecordPath(), Run: run.ID, Key: key})
	f.check(err)
	rec.Record(audit.Event{Kind: audit.RunStart, Argv: info.Command})
	rec.Record(audit.Event{Kind: audit.FileWrite, Verdict: audit.Allowed, Target: "/out"})
	rec.Record(audit.Event{Kind: audit.NetConnect, Verdict: audit.Blocked, Target: "no.test:443"})
	rec.Flush()
	return run, rec
}

func (f *recordFixture) ended(info store.Info) *store.Run {
	run, rec := f.begin(info)
	f.check(rec.Close(audit.Event{Exit: new(3)}))
	f.check(run.Finish(func(info *store.Info) { info.Exit = new(3) }))
	return run
}

func (f *recordFixture) runTo(out io.Writer, args ...string) error {
	root := Root()
	root.SetArgs(args)
	root.SetOut(out)
	root.SetErr(io.Discard)
	return root.Execute()
}

// expect runs a command line, and checks its success and that it says want.
func (f *recordFixture) expect(ok bool, line, want string) string {
	f.Helper()
	var out strings.Builder
	err := f.runTo(&out, strings.Fields(line)...)
	if err != nil {
		out.WriteString(err.Error())
	}
	if got := out.String(); (err == nil) != ok || !strings.Contains(got, want) || strings.ContainsAny(got, "\x1b\u009b") {
		f.Errorf("%s: want success %v and %q, got %v and %q", line, ok, want, err, got)
	}
	return out.String()
}

func TestLsAndInspect(t *testing.T) {
	f := newRecordFixture(t)
	f.expect(true, "ls --json", "[]")
	f.expect(false, "inspect", "no such run in")
	waiting := f.ended(store.Info{Changes: store.Changes{State: store.Unapplied}})
	old := f.ended(store.Info{})
	for range recentRuns {
		f.ended(store.Info{Limits: []store.Limit{{Name: "memory", Value: "4GiB", Mechanism: "watchdog"}}})
	}
	if strings.Contains(f.expect(true, "ls", waiting.ID), old.ID) {
		t.Error("ls shows an old run")
	}
	f.expect(true, "ls --all", old.ID)
	f.expect(true, "ls --json", old.ID)
	f.expect(true, "inspect", "memory  4GiB   soft  watchdog")
	f.expect(true, "inspect "+old.ID, "exited 3")
	f.expect(true, "inspect --json", `"version": 1`)
}

func TestLogFilters(t *testing.T) {
	f := newRecordFixture(t)
	f.ended(store.Info{Name: "job"})
	for line, want := range map[string]int{"log job": 5, "log --json": 4, "log --json --blocked": 1, "log --json --kind file,run.end": 2, "log --json --follow": 4} {
		if got := strings.Count(f.expect(true, line, ""), "\n"); got != want {
			t.Errorf("%s: %d lines, want %d", line, got, want)
		}
	}
	f.expect(false, "log --kind file.wirte", `did you mean "file.write"`)
	f.expect(false, "log --verify --blocked", "verify")
}

func TestLogFollowsToTheEnd(t *testing.T) {
	f := newRecordFixture(t)
	run, rec := f.begin(store.Info{})
	f.expect(true, "log --verify", "ok, unfinished")
	r, w := io.Pipe()
	go func() { w.CloseWithError(f.runTo(w, "log", "--follow", "--json")) }()
	var last string
	for lines := bufio.NewScanner(r); lines.Scan(); {
		if last = lines.Text(); strings.Contains(last, "no.test") {
			f.check(rec.Close(audit.Event{}))
			f.check(run.Finish(nil))
		}
	}
	if !strings.Contains(last, "run.end") {
		t.Errorf("ended at %s", last)
	}
}

func TestLogVerify(t *testing.T) {
	f := newRecordFixture(t)
	other := f.ended(store.Info{})
	run, rec := f.begin(store.Info{})
	early, _ := os.ReadFile(run.RecordPath())
	f.check(rec.Close(audit.Event{}))
	f.check(run.Finish(nil))
	whole, _ := os.ReadFile(run.RecordPath())
	swapped, _ := os.ReadFile(other.RecordPath())
	f.expect(true, "log --verify", "ok: all 4 events")
	for want, record := range map[string][]byte{
		"earlier copy":           early,
		"record of run":          swapped,
		"the tail was cut":       whole[:len(early)],
		"line 2 was edited":      bytes.Replace(whole, []byte("/out"), []byte("/oot"), 1),
		"line 1 is not an event": append([]byte("x\n"), whole...),
	} {
		f.check(os.WriteFile(run.RecordPath(), record, 0o600))
		f.expect(false, "log --verify", want)
	}

	f.check(os.WriteFile("host.pub", []byte(f.expect(true, "log --public-key", "ed25519:")), 0o600))
	f.check(os.WriteFile("copy.jsonl", whole, 0o600))
	elsewhere := filepath.Join(t.TempDir(), "state")
	t.Setenv("GLASSROOM_HOME", elsewhere)
	f.expect(true, "log --verify --key host.pub --json copy.jsonl", `"integrity": "complete"`)
	if _, err := os.Stat(elsewhere); err == nil {
		t.Error("verifying a file needed a state folder")
	}
	f.expect(false, "log --verify ./copy.jsonl", "--key")
}

func TestRmAndPruneKeepWhatMatters(t *testing.T) {
	f := newRecordFixture(t)
	live, rec := f.begin(store.Info{})
	defer func() { f.check(live.Finish(nil)) }()
	defer func() { f.check(rec.Close(audit.Event{})) }()
	idle, evidence, uncounted := f.ended(store.Info{}), f.ended(store.Info{Evidence: true}), f.ended(store.Info{})
	f.check(store.WriteFile(uncounted.Path("layer/upper/work"), nil))
	f.expect(false, "rm --force "+live.ID, "still running")
	f.expect(false, "rm "+uncounted.ID, "unapplied changes")
	f.expect(false, "rm "+evidence.ID, "evidence")
	f.expect(false, "rm", "name the runs")
	f.expect(true, "prune --older-than 1d", "removed no runs")
	f.expect(true, "prune --dry-run", "would remove run "+idle.ID)
	var got pruned
	f.check(json.Unmarshal([]byte(f.expect(true, "prune --json", "")), &got))
	if !slices.Equal(slices.Concat(got.Removed, got.Unapplied, got.Evidence), []string{idle.ID, uncounted.ID, evidence.ID}) || len(got.Removed) != 1 {
		t.Errorf("%+v", got)
	}
	f.expect(true, "prune --unapplied", "removed run "+uncounted.ID)
	f.expect(true, "rm --force "+evidence.ID, "")
	if left := f.expect(true, "ls -q", ""); left != live.ID+"\n" {
		t.Errorf("left: %q", left)
	}
}
