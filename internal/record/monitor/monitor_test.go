package monitor

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type events []audit.Event

func (l *events) Record(e audit.Event) { *l = append(*l, e) }

func (l *events) alerts() (list []string) {
	for _, e := range *l {
		if e.Kind == audit.Alert && !e.Repeat {
			list = append(list, e.Op+" "+e.Target)
		}
	}
	return list
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sandbox(t testing.TB, change func(*policy.Policy)) Sandbox {
	p := policy.Default(policy.Standard)
	p.Workspace.Path = "/project"
	p.Workspace.Hide = append(p.Workspace.Hide, "secrets/**")
	p.Filesystem.Read = []string{"/var", "/tmp/data"}
	p.Network.Forward = []uint16{5432}
	p.Network.Allow = []policy.HostRule{{Host: "ok.test"}, {Host: "api.test", Requests: []policy.RequestRule{
		{Method: []string{"GET"}, Path: "/pub/**"},
		{Path: "/tagged", RequireHeaders: map[string]string{"X-Team": "a"}},
		{Path: "/mail", Approve: true},
	}}}
	p.Secrets = map[string]policy.Secret{"KEY": {From: "env:KEY", Hosts: []string{"*.api.test:8443"}}}
	p.Commands.Allow = []string{"/usr/bin/git"}
	if change != nil {
		change(p)
	}
	rules, err := p.Compile()
	check(t, err)
	return Sandbox{
		Policy: p, Rules: rules, Commands: p.Commands.Resolve(nil), Own: []string{"/tmp", "/var/tmp", "/dev", "/home/agent"},
		Hidden: func(path string) bool { return !strings.Contains(path, "tracked") },
	}
}

func did(kind audit.Kind, target string) audit.Event {
	return audit.Event{Kind: kind, Verdict: audit.Allowed, Outcome: audit.Succeeded, Target: target}
}

func with(e audit.Event, change func(*audit.Event)) audit.Event { change(&e); return e }

func request(method, url string) audit.Event {
	return with(did(audit.HTTPRequest, url), func(e *audit.Event) { e.Method = method })
}

func renamed(from, to string) audit.Event {
	return with(did(audit.FileRename, from), func(e *audit.Event) { e.To = to })
}

func TestBreaches(t *testing.T) {
	dialled := func(address string) audit.Event {
		return with(did(audit.NetConnect, "ok.test:443"), func(e *audit.Event) { e.Address = address })
	}
	forwarded := func(target string) audit.Event {
		return with(did(audit.NetConnect, target), func(e *audit.Event) { e.Rule = "network.forward" })
	}
	sent := func(host string) audit.Event {
		return with(did(audit.SecretUse, host), func(e *audit.Event) { e.Secret = "KEY" })
	}
	opened := func(spelt, file string) audit.Event {
		return with(did(audit.FileWrite, spelt), func(e *audit.Event) { e.To = file })
	}
	ask := func(p *policy.Policy) { p.Network.Unlisted = policy.UnlistedAsk }
	readOnly := func(p *policy.Policy) { p.Workspace.Mode = policy.WorkspaceReadOnly }
	for name, c := range map[string]struct {
		change func(*policy.Policy)
		fine   events
		breach audit.Event
	}{
		"host":    {nil, events{did(audit.NetConnect, "ok.test:443")}, did(audit.NetConnect, "no.test:443")},
		"port":    {nil, events{request("GET", "http://ok.test/")}, request("GET", "http://ok.test:81/%zz")},
		"address": {nil, events{dialled("93.184.216.34:443")}, dialled("10.0.0.1:443")},
		"forward": {nil, events{forwarded("localhost:5432")}, forwarded("localhost:22")},
		"method":  {nil, events{request("GET", "https://api.test/pub/a%2fb?q=1"), request("PUT", "https://api.test/tagged")}, request("PUT", "https://api.test/pub/a")},
		"approve": {nil, events{did(audit.Approval, "ok.test:443")}, request("POST", "https://api.test/mail")},
		"ask":     {ask, events{did(audit.Approval, "https://yes.test/a"), request("GET", "https://yes.test/b")}, did(audit.NetConnect, "no.test:443")},
		"secret":  {nil, events{sent("eu.api.test")}, sent("ok.test")},
		"command": {nil, events{did(audit.ProcessExec, "/usr/bin/git")}, did(audit.ProcessExec, "/usr/bin/curl")},
		"hidden": {nil, events{
			did(audit.FileRead, "/project/.env.example"), did(audit.FileRead, "/etc/passwd"),
			did(audit.FileWrite, "/project/new/.env"), did(audit.FileRead, "/project/new/.env"),
			renamed("/project/data", "/project/secrets"), did(audit.FileRead, "/project/secrets/mine"),
		}, did(audit.FileRead, "/project/.env")},
		"root":      {nil, events{did(audit.FileWrite, "/project/a"), did(audit.FileWrite, "/dev/null"), did(audit.FileDelete, "/home/agent/a")}, did(audit.FileWrite, "/usr/bin/git")},
		"ephemeral": {func(p *policy.Policy) { p.Filesystem.Root = policy.RootEphemeral }, events{did(audit.FileWrite, "/usr/bin/git")}, did(audit.FileWrite, "/var/lib/a")},
		"shared":    {nil, events{did(audit.FileWrite, "/var/tmp/a"), did(audit.FileWrite, "/tmp/database")}, did(audit.FileDelete, "/tmp/data/a")},
		"link":      {readOnly, events{opened("/project/link", "/tmp/a")}, opened("/tmp/link", "/project/a")},
		"workspace": {readOnly, events{renamed("/tmp/a", "/tmp/b")}, renamed("/tmp/a", "/project/b")},
	} {
		t.Run(name, func(t *testing.T) {
			var got events
			contained := make(chan audit.Event, 2)
			m := New(Config{Sandbox: sandbox(t, c.change), Next: &got, Contain: func(e audit.Event) { contained <- e }})
			for _, e := range append(c.fine,
				with(c.breach, func(e *audit.Event) { e.Verdict = audit.Blocked }),
				with(c.breach, func(e *audit.Event) { e.Unconfirmed = true }),
				with(c.breach, func(e *audit.Event) { e.Outcome = audit.Failed }),
				with(c.breach, func(e *audit.Event) { e.Outcome = "" }),
			) {
				if e.Kind == audit.SecretUse && e.Outcome != audit.Succeeded {
					continue // a use has no outcome
				}
				m.Record(e)
				if _, breached := m.Breach(); breached {
					t.Fatalf("false alarm: %+v", got[len(got)-2])
				}
			}
			got = nil
			m.Record(c.breach)
			m.Record(c.breach)
			if len(got) != 3 || got[0].Verdict != audit.Breach || got[0].Rule == "" || got[2].Verdict != audit.Breach || len(got.alerts()) != 1 {
				t.Fatalf("%+v", got)
			}
			if e := <-contained; e.Target != c.breach.Target {
				t.Errorf("contained for %+v", e)
			}
		})
	}
}

func TestAFloodOfAlertsBuriesNoOtherSort(t *testing.T) {
	var got events
	m := New(Config{Sandbox: sandbox(t, nil), Next: &got})
	for i := range 200 {
		m.Record(audit.Event{Kind: audit.Alert, Op: "screen", Target: fmt.Sprint(i / 2)})
	}
	m.Record(audit.Event{Kind: audit.Alert, Op: "decoy", Target: "no.test"})
	if alerts := got.alerts(); len(got) != 201 || len(alerts) != maxAlerts+1 || alerts[maxAlerts] != "decoy no.test" {
		t.Errorf("%d events, alerts %q", len(got), alerts)
	}
}

// job plays a build whose figures wander, with extra events, and returns its alerts.
func job(t *testing.T, st *store.Store, random *rand.Rand, millis int64, extra ...audit.Event) []string {
	baseline, err := LoadBaseline(st, []byte("policy"), []string{"make"})
	check(t, err)
	s := sandbox(t, nil)
	s.Commands = nil
	var got events
	m := New(Config{Sandbox: s, Next: &got, Baseline: baseline, Contain: func(audit.Event) {}})
	about := func(n int64) int64 { return n*2/3 + random.Int64N(n*2/3) }
	for _, e := range append(events{
		did(audit.ProcessExec, "/usr/bin/make"),
		did(audit.ProcessExec, fmt.Sprintf("/tmp/go-build%d/b001/a.test", random.Int32())),
		did(audit.ProcessExec, fmt.Sprintf("/project/target/deps/a-1%015x", random.Int32())),
		with(request("PUT", "https://ok.test/"), func(e *audit.Event) { e.Sent = about(1 << 20) }),
		{Kind: audit.DNSQuery, Verdict: audit.Blocked, Target: "telemetry.test", Count: about(6)},
		{Kind: audit.Usage, Resources: audit.Resources{CPUMillis: about(60000), Memory: about(1 << 30), Processes: about(30)}},
	}, extra...) {
		m.Record(e)
	}
	check(t, m.Finish(about(millis)))
	return got.alerts()
}

func TestBaseline(t *testing.T) {
	st, err := store.Open(t.TempDir())
	check(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 100 {
		if alerts := job(t, st, random, 60000); alerts != nil {
			t.Fatalf("ordinary run %d raised %q", i, alerts)
		}
	}
	odd := events{
		{Kind: audit.DNSQuery, Verdict: audit.Blocked, Target: "paste.test", Count: 500},
		{Kind: audit.NetConnect, Verdict: audit.Blocked, Target: "paste.test:443"},
		did(audit.ProcessExec, "/usr/bin/curl"),
		with(request("PUT", "https://ok.test/"), func(e *audit.Event) { e.Sent = 50 << 20 }),
		{Kind: audit.Usage, Resources: audit.Resources{CPUMillis: 1e6, Memory: 4 << 30}},
	}
	want := []string{"new-host paste.test", "outlier denials", "new-executable /usr/bin/curl", "outlier upload", "outlier CPU time", "outlier memory", "outlier run time"}
	// A breached run teaches the baseline nothing.
	if alerts := job(t, st, random, 1e6, append(odd, did(audit.FileWrite, "/etc/passwd"))...); len(alerts) != len(want)+1 {
		t.Errorf("got %q", alerts)
	}
	if alerts := job(t, st, random, 1e6, odd...); !slices.Equal(alerts, want) {
		t.Errorf("got %q, want %q", alerts, want)
	}
	if alerts := job(t, st, random, 60000, odd...); alerts != nil {
		t.Errorf("told twice: %q", alerts)
	}

	baseline, err := LoadBaseline(st, []byte("policy"), []string{"make"})
	check(t, err)
	check(t, os.WriteFile(baseline.path, []byte(`{"v":2}`), 0o600))
	if _, err := LoadBaseline(st, []byte("policy"), []string{"make"}); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func TestAnAgentThatAlwaysDoesSomethingNewIsNoNews(t *testing.T) {
	st, err := store.Open(t.TempDir())
	check(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 20 {
		if alerts := job(t, st, random, 60000, did(audit.ProcessExec, fmt.Sprint("/usr/bin/tool", i))); alerts != nil {
			t.Fatalf("run %d raised %q", i, alerts)
		}
	}
}

func FuzzTargetsOnAnOpenHostAreNoBreach(f *testing.F) {
	f.Add("GET", "a/../%2e%2e/b?x=://no.test:1/#@")
	s := sandbox(f, nil)
	f.Fuzz(func(t *testing.T, method, rest string) {
		j := New(Config{Sandbox: s}).judge
		for _, e := range (events{request(method, "https://ok.test/"+rest), did(audit.FileRead, "/usr/"+strings.ReplaceAll(rest, "..", ""))}) {
			if _, reason := j.forbids(&e); reason != "" {
				t.Fatalf("%q: %s", e.Target, reason)
			}
		}
	})
}

func TestABaselineOfFormat1Opens(t *testing.T) {
	data, err := os.ReadFile("../../../testdata/v1/state/baselines/3781106dc3f497eab4614f081367ce94.json")
	check(t, err)
	if h, err := new(Baseline).parse(data); err != nil || len(h.Hosts) != 2 || len(h.Executables) != 3 || len(h.Runs) != 1 || h.Runs[0].Measures[0] != 1 {
		t.Errorf("got %+v: %v", h, err)
	}
}
