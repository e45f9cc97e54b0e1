package web

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestEventsAreFoundAsTheyAreShown(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	run.record(
		audit.Event{Kind: audit.FileRead, Verdict: audit.Blocked, Target: f.project + "/.env", Reason: "hidden"},
		audit.Event{Kind: audit.FileRename, Verdict: audit.Allowed, Target: f.project + "/a", To: f.project + "/b"},
		audit.Event{Kind: audit.Approval, Verdict: audit.Blocked, Target: "https://api.test/send", Answer: "no", Sent: 3},
		audit.Event{Kind: audit.HTTPRequest, Verdict: audit.Blocked, Target: "https://api.test/send"},
	)
	for search, want := range map[string][]uint64{
		"./.env": {2}, f.project + "/.env": {2}, "./a → ./b": {3}, "file.rename": {3}, "BLOCKED": {2, 5}, " blocked  file.read ": {2},
		"allowed .env": nil, "approval body of 3": {4}, "sent": nil,
	} {
		var got []uint64
		for _, e := range get[eventPage](f, run.url+"/events?search="+url.QueryEscape(search)).Events {
			got = append(got, e.Seq)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q found %v, want %v", search, got, want)
		}
	}
}

func TestRunsAreSearchedBeyondThePage(t *testing.T) {
	f := newFixture(t)
	old := f.begin(alice)
	old.end()
	f.must(old.Update(func(info *store.Info) { info.Command = []string{"make", "release"} }))
	f.begin(alice).end()
	f.send(person, "GET /runs?limit=1&search=Release+exited", "").is(200, old.ID, `"total":1`)
	f.send(person, "GET /runs?search=release+running", "").is(200, `"total":0`)
	// A key is not shown the folder, and cannot find it out by searching.
	f.send(person, "GET /runs?search="+f.project, "").is(200, `"total":2`)
	f.send(alice, "GET /runs?search="+f.project, "").is(200, `"total":0`)
}

func TestLiveAndCrashedRunsAreCounted(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	for i := range 2 {
		run.record(
			audit.Event{Kind: audit.Approval, Verdict: audit.Blocked, Target: "no.test:443", Answer: "no"},
			audit.Event{Kind: audit.NetConnect, Verdict: audit.Blocked, Target: fmt.Sprint("no.test:", i+1)},
		)
		if listed, activity := get[runList](f, "/runs").Runs[0], get[activityView](f, run.url+"/activity"); listed.Blocked != int64(i+1) ||
			activity.Blocked != listed.Blocked || run.rec.Tally().Blocked != listed.Blocked {
			t.Errorf("after %d: the list says %d, the activity %d, the summary %d",
				i+1, listed.Blocked, activity.Blocked, run.rec.Tally().Blocked)
		}
	}
	run.record(audit.Event{Kind: audit.Alert, Target: "odd"})
	f.must(run.Finish(func(info *store.Info) { info.State = store.Crashed }))
	f.send(person, "GET /runs", "").is(200, `"state":"crashed"`, `"blocked":2,"alerts":1`)
}

func TestTheRunsLastAskedAboutAreKept(t *testing.T) {
	f := newFixture(t)
	kept, a, b, c := perRun[int]{most: 2}, f.begin(alice).Run, f.begin(alice).Run, f.begin(alice).Run
	*kept.of(a), *kept.of(b) = 1, 2
	kept.of(a)
	if got := []int{*kept.of(c), *kept.of(a), *kept.of(b)}; !slices.Equal(got, []int{0, 1, 0}) || len(kept.values) != 2 {
		t.Errorf("got %v", got)
	}
}

func TestWhyARequestNoLongerWaits(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	f.must(run.Update(func(info *store.Info) { info.Name = "mailer" }))
	hold := run.queue()
	outcomeIs := func(url string, over <-chan error, texts ...string) {
		t.Helper()
		t.Log("the workload got:", <-over)
		run.record()
		f.send(person, "GET "+url+"/outcome", "").is(200, texts...)
	}
	url, over := hold("one")
	f.send(person, "GET "+url, "").is(200, `"run_name":"mailer"`, f.project)
	f.send(person, "GET "+url+"/outcome", "").is(200, "unknown")
	f.send(alice, "POST "+url+"/reject", "").is(204)
	outcomeIs(url, over, `"rejected"`, "with an API key")

	url, over = hold("two")
	other, otherOver := hold("three")
	f.send(person, "POST "+url+"/approve", `{"for_run": true}`).is(204)
	outcomeIs(url, over, `"approved"`, `token"`)
	outcomeIs(other, otherOver, `"approved"`, "along with another request")

	withdrawn, cancel := context.WithCancel(t.Context())
	cancel()
	for want, ask := range map[string]func() error{
		`"timed out"`: func() error {
			return approval.NewQueue(run.ID, time.Nanosecond, run.rec).Ask(t.Context(), approval.Request{})
		},
		`"withdrawn"`: func() error { return approval.NewQueue(run.ID, time.Hour, run.rec).Ask(withdrawn, approval.Request{}) },
	} {
		if ask() == nil {
			t.Fatalf("%s was let through", want)
		}
		run.record()
		last := get[eventPage](f, run.url+"/events?tail=true&limit=1").Events[0]
		f.send(person, "GET /approvals/"+last.ID+"/outcome", "").is(200, want)
	}
	run.end()
	f.send(person, "GET "+url+"/outcome", "").is(200, `"approved"`)
	f.send(person, "GET /approvals/"+run.ID+"-none/outcome", "").is(200, "run ended")
}

func TestOnlyUnlistedHostsAreOffered(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	p := policy.Default(policy.Standard)
	p.Network.Deny = []string{"bad.test"}
	resolved, err := json.Marshal(p)
	f.must(err)
	f.must(os.WriteFile(run.Path("policy.json"), resolved, 0o600))
	run.record(
		audit.Event{Kind: audit.DNSQuery, Verdict: audit.Blocked, Target: "a.test", Rule: "default", Reason: "not in network.allow"},
		audit.Event{Kind: audit.NetConnect, Verdict: audit.Blocked, Target: "10.1.2.3:5432", Rule: "default"},
		audit.Event{Kind: audit.DNSQuery, Verdict: audit.Blocked, Target: "bad.test", Rule: "network.deny[0]"},
		audit.Event{Kind: audit.DNSQuery, Verdict: audit.Blocked, Target: "*.test", Rule: "default"},
		audit.Event{Kind: audit.DNSQuery, Verdict: audit.Blocked, Target: "decoy.test", Rule: "guard.decoys"},
	)
	var got []string
	for _, host := range get[activityView](f, run.url+"/activity").Hosts {
		got = append(got, fmt.Sprint(host.Host, host.Allowable, host.Warning != ""))
	}
	want := []string{"*.test[] false", "10.1.2.3[10.1.2.3:5432] true", "a.test[a.test] false", "bad.test[] false", "decoy.test[] true"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	for _, step := range [][3]string{
		{"allow", "a.test:8080", "[] [a.test:8080]"}, {"allow", "a.test", "[] [a.test:8080 a.test]"},
		{"allow", "preset npm", "[] [a.test:8080 a.test]"}, {"deny", "a.test", "[a.test] []"},
	} {
		run.record(audit.Event{Kind: audit.Steer, Op: step[0], Target: step[1]})
		if host := get[activityView](f, run.url+"/activity").Hosts[2]; fmt.Sprint(host.Allowable, host.Granted) != step[2] {
			t.Errorf("after %s %s: %+v", step[0], step[1], host)
		}
	}
}
