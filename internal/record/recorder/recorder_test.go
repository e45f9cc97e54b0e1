package recorder

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKey(t testing.TB) *Key {
	st, err := store.Open(t.TempDir())
	check(t, err)
	key, err := LoadKey(st)
	check(t, err)
	return key
}

func begin(t testing.TB, opts Options) *Recorder {
	opts.Path, opts.Run = filepath.Join(t.TempDir(), "audit.jsonl"), "abc123"
	if opts.Key == nil {
		opts.Key = newKey(t)
	}
	r, err := Open(opts)
	check(t, err)
	return r
}

func contents(t testing.TB, r *Recorder) []byte {
	data, err := os.ReadFile(r.opts.Path)
	check(t, err)
	return data
}

func verify(t testing.TB, r *Recorder, data []byte) audit.Report {
	report, err := audit.Verify(bytes.NewReader(data), r.opts.Key.Public())
	check(t, err)
	return report
}

// end closes a record, checks that it verifies, and returns its events.
func end(t testing.TB, r *Recorder) (events []audit.Event) {
	t.Helper()
	_ = r.Close(audit.Event{})
	data := contents(t, r)
	if report := verify(t, r, data); report.Integrity != audit.Complete {
		t.Fatalf("%+v", report)
	}
	for in := audit.NewReader(bytes.NewReader(data)); ; {
		e, err := in.Next()
		if errors.Is(err, io.EOF) {
			return events
		}
		check(t, err)
		events = append(events, e)
	}
}

func read(path string) audit.Event {
	return audit.Event{Kind: audit.FileRead, Verdict: audit.Allowed, Target: path}
}

func blocked(path string) audit.Event {
	return audit.Event{Kind: audit.FileRead, Verdict: audit.Blocked, Target: path}
}

func TestEventsReachTheFileUnasked(t *testing.T) {
	wrote := make(chan struct{}, 10)
	r := begin(t, Options{Wrote: func() { wrote <- struct{}{} }})
	defer end(t, r)
	for _, want := range []string{`"target":"/a"`, `"repeat":true`} {
		r.Record(blocked("/a"))
		select {
		case <-wrote:
		case <-time.After(30 * time.Second):
		}
		if data := contents(t, r); !bytes.Contains(data, []byte(want)) {
			t.Fatalf("no %s in %s", want, data)
		}
	}
}

func TestFoldingKeepsEveryCount(t *testing.T) {
	key := newKey(t)
	check(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(rt *rapid.T) {
		r, want := begin(t, Options{Key: key}), map[string]int64{}
		name := func(e audit.Event) string { return fmt.Sprint(e.Kind, e.Verdict, e.Target, e.To, e.Argv) }
		for range rapid.IntRange(0, 60).Draw(rt, "events") {
			e := audit.Event{
				Kind:    rapid.SampledFrom([]audit.Kind{audit.FileRead, audit.FileRename, audit.ProcessExec}).Draw(rt, "kind"),
				Verdict: rapid.SampledFrom([]audit.Verdict{audit.Allowed, audit.Blocked}).Draw(rt, "verdict"),
				Target:  rapid.SampledFrom([]string{"a", "ab"}).Draw(rt, "target"),
				To:      rapid.SampledFrom([]string{"", "b"}).Draw(rt, "to"),
				Argv:    rapid.SliceOfN(rapid.SampledFrom([]string{"x", "y"}), 0, 1).Draw(rt, "argv"),
				Count:   rapid.Int64Range(0, 3).Draw(rt, "count"),
			}
			r.Record(e)
			if want[name(e)] += e.Times(); rapid.IntRange(0, 15).Draw(rt, "flush") == 7 {
				r.Flush()
			}
		}
		events := end(t, r)
		for _, e := range events[:len(events)-1] {
			want[name(e)] -= e.Times()
		}
		for name, left := range want {
			if left != 0 {
				rt.Fatalf("%s is off by %d", name, left)
			}
		}
	})
}

func TestAFloodHidesNothing(t *testing.T) {
	const writers, each = 4, maxSeries/4 + 100
	r := begin(t, Options{})
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for i := range each {
				r.Record(read("/same"))
				r.Record(read(fmt.Sprint("/", w, "/", i)))
				if i == each/2 {
					r.Record(blocked("/needle"))
				}
			}
		})
	}
	wg.Wait()
	counts, sameLines := map[string]int64{}, 0
	for _, e := range end(t, r) {
		if counts[e.Target] += e.Times(); e.Target == "/same" {
			sameLines++
		}
	}
	if len(counts) != writers*each+3 || counts["/same"] != writers*each || counts["/needle"] != writers || sameLines > 20 {
		t.Errorf("%d targets; /same %d times on %d lines; /needle %d times", len(counts), counts["/same"], sameLines, counts["/needle"])
	}
	if tally := r.Tally(); tally.Blocked != writers || len(tally.Targets) != 1 || tally.Targets[0].Count != writers || tally.Lost != 0 {
		t.Errorf("%+v", tally)
	}
}

func TestAFullRecordEndsTheRun(t *testing.T) {
	failed := make(chan error, 1)
	r := begin(t, Options{MaxBytes: 1000, Failed: func(err error) { failed <- err }})
	r.Record(read(strings.Repeat("x", 2000)))
	if err := <-failed; !errors.Is(err, ErrFull) {
		t.Fatal(err)
	}
	r.Record(blocked("/right-after"))
	const more = 400 // and together over the reserve
	for range more {
		r.Record(audit.Event{Kind: audit.ProcessExec, Argv: []string{strings.Repeat("x", 120<<10)}})
	}
	events := end(t, r)
	loss := events[len(events)-2]
	kept := int64(len(events) - 5)
	if events[1].Kind != audit.Limit || events[2].Target != "/right-after" || loss.Kind != audit.Loss || loss.Count+kept != more || r.Tally().Lost != loss.Count {
		t.Errorf("%v, %q, %d kept, then %+v", events[1].Kind, events[2].Target, kept, loss)
	}
	if size := r.writer.size; size > reserve+2*maxQueuedBytes {
		t.Errorf("the record grew to %d bytes", size)
	}
}

func TestAFailedWriteIsReportedAndCounted(t *testing.T) {
	failed := make(chan error, 1)
	r := begin(t, Options{Failed: func(err error) { failed <- err }})
	r.Record(read("/kept"))
	r.Flush()
	good := r.writer.f
	readOnly, err := os.Open(r.opts.Path)
	check(t, err)
	defer readOnly.Close()
	r.writer.f = readOnly
	r.Record(read("/lost"))
	r.Flush()
	if err := <-failed; !strings.Contains(err.Error(), "cannot be written") {
		t.Fatal(err)
	}
	r.writer.f = good
	if events := end(t, r); len(events) != 3 || events[1].Kind != audit.Loss || events[1].Count != 1 {
		t.Errorf("%+v", events)
	}
}

func TestFieldsAreScrubbedAndBounded(t *testing.T) {
	const secret = "sk-very-secret"
	r := begin(t, Options{Scrub: func(s string) string { return strings.ReplaceAll(s, secret, "[masked]") }})
	huge := strings.Repeat("\x01", 1<<20)
	argv := []string{"curl", secret, "", huge, "dropped"}
	for range 2 {
		r.Record(audit.Event{Kind: audit.HTTPRequest, Verdict: audit.Blocked, Target: strings.Repeat("a", maxPath-10) + secret, Reason: secret})
		r.Flush()
	}
	r.Record(audit.Event{Kind: audit.ProcessExec, Target: huge, To: huge, Exe: huge, Cwd: huge, Script: huge, Reason: huge, Argv: argv, USD: math.NaN()})
	r.Record(read("/caf\xe9 \x1b[2J\u009b\u202e\U000e0041é"))
	events := end(t, r)
	if data := contents(t, r); bytes.Contains(data, []byte("sk-")) || bytes.ContainsAny(data, "\x1b\u009b\u202e\U000e0041") {
		t.Error("the record holds part of the secret, or a raw control character")
	}
	if e := events[2]; !e.Truncated || len(e.Target) != maxPath || len(e.Argv) != 4 || e.Argv[1] != "[masked]" || argv[1] != secret {
		t.Errorf("truncated %v, target of %d, %d arguments", e.Truncated, len(e.Target), len(e.Argv))
	}
	if got := events[3].Target; got != "/caf\\xe9 \x1b[2J\u009b\u202e\U000e0041é" {
		t.Errorf("%q", got)
	}
	if got := r.Tally().Targets[0].Reason; got != "[masked]" {
		t.Errorf("the tally has %q", got)
	}
}

func TestChangesOnlyKeepsBlockedReads(t *testing.T) {
	r := begin(t, Options{ChangesOnly: true})
	r.Record(read("/a"))
	r.Record(blocked("/b"))
	r.Record(audit.Event{Kind: audit.FileWrite, Verdict: audit.Allowed, Target: "/c"})
	if events := end(t, r); len(events) != 3 || events[0].Target != "/b" || events[1].Target != "/c" {
		t.Errorf("%+v", events)
	}
}

func TestFirstRunsAgreeOnAKey(t *testing.T) {
	st, err := store.Open(t.TempDir())
	check(t, err)
	var keys [6]*Key
	var wg sync.WaitGroup
	for i := range keys {
		wg.Go(func() { keys[i], _ = LoadKey(st) })
	}
	wg.Wait()
	for _, key := range keys {
		if key.Public() != keys[0].Public() {
			t.Fatal("two keys")
		}
	}
	check(t, os.WriteFile(st.Path("keys", "record.key"), nil, 0o600))
	if _, err := LoadKey(st); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Error(err)
	}
}
