package web

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func TestRunsAreListedLiveFirst(t *testing.T) {
	f := newFixture(t)
	live, older, newer := f.begin(alice), f.begin(alice), f.begin(alice)
	older.end()
	newer.end()
	for i, want := range []*testRun{live, newer, older} {
		if got := get[runList](f, fmt.Sprint("/runs?limit=1&offset=", i)); got.Total != 3 || len(got.Runs) != 1 || got.Runs[0].ID != want.ID {
			t.Errorf("page %d is %+v, want %s", i, got, want.ID)
		}
	}
	f.send(person, "GET /runs?sandbox=of-alice", "").is(200, `"total":3`)
	f.send(person, "GET /runs?sandbox=of-bob", "").is(200, `"total":0`)
	f.send(person, "GET /runs?offset=9", "").is(200, `"runs":[]`)
	f.send(person, "GET "+older.url, "").is(200, "exited 0")
	f.must(older.Update(func(info *store.Info) { info.Sealed = true }))
	f.send(person, "GET "+older.url+"/events", "").is(409, "--identity")
	f.send(person, "GET /runs/..%2f..", "").is(404)
	for _, query := range []string{"limit=0", "limit=x", "after=-1", "after=9223372036854775807", "tail=yes", "kind=flie"} {
		f.send(person, "GET "+live.url+"/events?"+query, "").is(400)
	}
}

func TestEventsArePagedAndFollowed(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	run.record(
		audit.Event{Kind: audit.FileRead, Verdict: audit.Allowed, Target: "/usr/lib/x"},
		audit.Event{Kind: audit.NetConnect, Verdict: audit.Blocked, Target: "no.test:443", Rule: "network.deny[0]"},
		audit.Event{Kind: audit.FileWrite, Verdict: audit.Allowed, Target: "/a\u202e\u009b"},
	)
	seqs := func(page eventPage) (all []uint64) {
		for _, e := range page.Events {
			all = append(all, e.Seq)
		}
		return all
	}
	for query, want := range map[string][]uint64{
		"limit=2": {1, 2}, "limit=2&tail=true": {3, 4}, "blocked=true": {3}, "brief=true": {1, 3, 4}, "kind=file,run.start": {1, 2, 4}, "search=NETWORK.deny": {3},
	} {
		if got := get[eventPage](f, run.url+"/events?"+query); !slices.Equal(seqs(got), want) || got.Done {
			t.Errorf("%s gave %+v, want %v", query, got, want)
		}
	}
	f.send(person, "GET "+run.url+"/events", "").is(200, `/a\\u202e\\u009b`).omits("\u202e", "\u009b")

	var all []uint64
	for page := (eventPage{}); !page.Done; {
		page = get[eventPage](f, fmt.Sprint(run.url, "/events?limit=3&after=", page.Next))
		if all = append(all, seqs(page)...); len(page.Events) == 0 && !page.Done {
			run.end()
		}
	}
	if !slices.Equal(all, []uint64{1, 2, 3, 4, 5}) {
		t.Errorf("followed %v", all)
	}
	record, err := os.ReadFile(run.RecordPath())
	f.must(err)
	f.send(person, "GET "+run.url+"/record", "").is(200, string(record))

	// A line that is half written is left for the next page.
	f.must(os.WriteFile(run.RecordPath(), append(record, "junk\n{\"v\":1,"...), 0o600))
	if got := get[eventPage](f, run.url+"/events"); !got.Damaged || len(got.Events) != 5 || got.Next != int64(len(record)+5) {
		t.Errorf("got %+v", got)
	}
}

func TestALongRecordComesInBoundedPages(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	const n = 1500
	for i := range n {
		run.rec.Record(audit.Event{Kind: audit.FileWrite, Target: fmt.Sprintf("/%03000d", i)})
	}
	run.end()
	first, last := get[eventPage](f, run.url+"/events?limit=5000"), get[eventPage](f, run.url+"/events?limit=5000&tail=true")
	rest := get[eventPage](f, fmt.Sprint(run.url, "/events?after=", first.Next))
	if first.Done || !rest.Done || len(first.Events)+len(rest.Events) != n+2 || last.Skipped == 0 || last.Skipped+len(last.Events) != n+2 {
		t.Errorf("pages of %d and %d; a tail of %d after %d", len(first.Events), len(rest.Events), len(last.Events), last.Skipped)
	}
}

func TestActivity(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	for i := range maxHosts + 1 {
		run.rec.Record(audit.Event{Kind: audit.DNSQuery, Verdict: audit.Blocked, Target: fmt.Sprintf("z%d.test", i), Rule: "default"})
	}
	call := []audit.Event{
		{Kind: audit.NetConnect, Verdict: audit.Allowed, Target: "api.test:443", Rule: "network.allow[0]"},
		{Kind: audit.NetConnect, Op: "close", Target: "api.test:443", Sent: 1},
		{Kind: audit.NetConnect, Verdict: audit.Allowed, Protocol: "unix", Target: "/a.sock"},
		{Kind: audit.HTTPRequest, Verdict: audit.Allowed, Target: "https://api.test/v1", Sent: 10, Bytes: 20},
		{Kind: audit.Usage, Target: "api.test", USD: 0.5, Tokens: audit.Tokens{Input: 7, Output: 3}},
		{Kind: audit.Usage, Target: "resources", Resources: audit.Resources{CPUMillis: 5, Memory: 9}},
	}
	for n := int64(1); n <= 2; n++ {
		run.record(call...)
		got := get[activityView](f, run.url+"/activity")
		api, spent := got.Hosts[0], got.Spend[len(got.Spend)-1]
		if api.Host != "api.test" || api.Connections != n || api.Requests != n || api.Sent != 11*n || api.Received != 20*n || !slices.Equal(api.Ports, []uint16{443}) {
			t.Errorf("after %d calls: %+v", n, api)
		}
		if spent.USD != 0.5*float64(n) || spent.Tokens != 10*n || len(got.Samples) != int(n) || got.Blocked != maxHosts+1 || !got.HostsCut || len(got.Hosts) != maxHosts+1 {
			t.Errorf("after %d calls: spent %+v, samples %+v, %d blocked, %d hosts", n, spent, got.Samples, got.Blocked, len(got.Hosts))
		}
	}
}

func TestALongSeriesKeepsItsPeakAndItsEnd(t *testing.T) {
	var s series
	const n = 5 * maxPoints
	for i := range int64(n) {
		s.add(point{Time: time.Unix(i, 0), CPUMillis: i, Memory: map[bool]int64{true: 99}[i == 2]})
	}
	if len(s.points) != n/8 || s.points[0].Memory != 99 || s.points[0].CPUMillis != 7 || s.points[len(s.points)-1].CPUMillis != n-1 {
		t.Errorf("%d points, from %+v to %+v", len(s.points), s.points[0], s.points[len(s.points)-1])
	}
}

func TestApplyHoldsBackRiskyFiles(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	for _, name := range []string{"a.txt", "src/b.txt", ".envrc"} {
		run.write(name, "new\x1b\n")
	}
	apply := "POST " + run.url + "/apply"
	f.send(person, "GET "+run.url+"/diff", "").is(200, `"final":false`)
	run.end()
	diff := get[diffView](f, run.url+"/diff")
	if !diff.Final || len(diff.Changes) != 3 || diff.Changes[0].Held == "" || !strings.Contains(diff.Changes[1].Text, `+new\x1b`) {
		t.Fatalf("got %+v", diff)
	}
	f.send(person, "GET "+run.url+"/patch?path=src", "").is(200, "+++ b/src/b.txt", "+new\x1b\n").omits("a.txt")

	f.send(alice, apply, "").is(403, "an API key cannot apply")
	for _, body := range []string{`{"paths": []}`, `{"paths": [""]}`, `{"path": "a.txt"}`, `{"risky": "no"}`, `{} {}`, `{`} {
		f.send(person, apply, body).is(400)
	}
	f.send(person, apply, strings.Repeat(" ", maxRequestBody+1)).is(413)
	f.send(person, apply, `{"paths": ["a.txt", "../none"]}`).is(404)
	release, err := run.Lock()
	f.must(err)
	f.send(person, apply, "").is(409, "in use")
	release()
	f.must(run.Update(func(info *store.Info) { info.Evidence = true }))
	f.send(person, apply, "").is(409, "contained")
	f.must(run.Update(func(info *store.Info) { info.Evidence = false }))

	for _, step := range [][2]string{
		{`{"paths": [".envrc"]}`, "false false false"}, {`{"paths": ["src"], "risky": true}`, "false true false"},
		{"", "true true false"}, {`{"risky": true}`, "true true true"},
	} {
		f.send(person, apply, step[0]).is(200)
		if got := fmt.Sprint(f.applied("a.txt"), f.applied("src/b.txt"), f.applied(".envrc")); got != step[1] {
			t.Fatalf("after %q the project has %s, want %s", step[0], got, step[1])
		}
	}
	f.send(person, "GET "+run.url+"/diff", "").is(200, "has been applied")
}

func TestALargeDiffIsBounded(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	run.write("big", strings.Repeat("line\n", maxFileText))
	for i := range maxFiles {
		run.write(fmt.Sprint("f", i), "")
	}
	run.write("z/.envrc", "x")
	diff := get[diffView](f, run.url+"/diff")
	if big := diff.Changes[1]; diff.Omitted != 2 || diff.Changes[0].Path != "z/.envrc" || !big.Cut || len(big.Text) > maxFileText || !strings.HasSuffix(big.Text, "+line\n") {
		t.Errorf("%d omitted, first %+v, then %d bytes", diff.Omitted, diff.Changes[0], len(big.Text))
	}
	if big := get[diffView](f, run.url+"/diff?path=big").Changes[0]; big.Cut || strings.Count(big.Text, "+line\n") != maxFileText {
		t.Errorf("alone, it has %d bytes", len(big.Text))
	}
}

func TestOnlyAPersonApproves(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	hold := run.queue()
	url, outcome := hold("pay\u202e\xff")
	f.send(alice, "GET /approvals", "").is(200, "https://api.test/send").omits("X-To")
	if got := get[approvalView](f, url); string(got.Bytes) != "pay\u202e\xff" || !slices.Equal(got.Shown, []string{"POST https://api.test/send", "X-To: all", "", `pay\u202e\xff`}) {
		t.Errorf("shown as %+v", got)
	}
	f.send(alice, "POST "+url+"/approve", "").is(403, "an API key cannot approve")
	f.send(person, "POST "+url+"/approve", "").is(204)
	f.must(<-outcome)
	f.send(person, "POST "+url+"/approve", "").is(404, "no such request")

	url, outcome = hold("two")
	f.send(alice, "POST "+url+"/reject", "").is(204)
	if err := <-outcome; err == nil || !strings.Contains(err.Error(), "rejected with an API key") {
		t.Errorf("got %v", err)
	}
	url, outcome = hold("three")
	f.send(person, "POST "+url+"/approve", `{"for_run": true}`).is(204)
	f.must(<-outcome)
	if url, outcome = hold("four"); url != "" || <-outcome != nil {
		t.Error("an answer for the run did not last")
	}
}
