package learn

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

var where = policy.ParseOptions{Dir: "/srv/app", Home: "/home/me"}

// learnFrom adds a run's events to a file, which may be empty.
func learnFrom(t rapid.TB, file string, events ...audit.Event) (string, *policy.Rules) {
	parse := func(text string) *policy.Policy {
		p, err := policy.Parse([]byte(text), where)
		if err != nil {
			t.Fatal(err, "\n", text)
		}
		return p
	}
	base := policy.Default(policy.Standard)
	if file != "" {
		base = parse(file)
	}
	closed := base.Clone()
	closed.Workspace.Path = where.Dir
	l, err := New(closed, Options{Base: base, Merging: Wrote([]byte(file)), Home: where.Home, Path: []string{"/bin"}})
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range events {
		l.Record(e)
	}
	text := string(l.Result().File(where))
	rules, err := parse(text).Compile()
	if err != nil {
		t.Fatal(err, "\n", text)
	}
	return text, rules
}

func allowed(kind audit.Kind, target string) audit.Event {
	return audit.Event{Kind: kind, Verdict: audit.Allowed, Target: target, Time: time.Unix(1, 0)}
}

func requested(method, address string) audit.Event {
	e := allowed(audit.HTTPRequest, address)
	e.Method = method
	return e
}

func holds(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if unwanted, negated := strings.CutPrefix(part, "!"); strings.Contains(text, unwanted) == negated {
			t.Errorf("want %q in\n%s", part, text)
		}
	}
}

func TestRunsMerge(t *testing.T) {
	shell, _ := filepath.EvalSymlinks("/bin/sh")
	sh := allowed(audit.ProcessExec, shell)
	sh.Argv = []string{"sh"}
	first, _ := learnFrom(t, "", sh,
		requested("GET", "https://a.test/v1/items/17?key=hunter2"), requested("PUT", "https://a.test/v1/items/18"),
		requested("GET", "https://a.test/bot123456:hunter2/me"), allowed(audit.NetConnect, "git.test:22"), allowed(audit.DNSQuery, "git.test"),
		allowed(audit.DNSQuery, "seen.test"), allowed(audit.DNSQuery, "corp.test"), allowed(audit.NetConnect, "corp.test:443"),
		audit.Event{Kind: audit.HTTPRequest, Verdict: audit.Blocked, Target: "https://corp.test/", Reason: "10.0.0.1 is a private address"},
		audit.Event{Kind: audit.Usage, Resources: audit.Resources{Memory: 300 << 20}})
	holds(t, first, "{method: [GET, PUT], path: /v1/items/*}", "path: /*/me", "git.test:22", "seen.test", "!corp.test", "!hunter2",
		"mode: readonly", "allow: [sh]", "memory: 2GiB", "time: 15m")

	late := allowed(audit.FileWrite, "/srv/app/out")
	late.Time = late.Time.Add(time.Hour)
	second, _ := learnFrom(t, first, requested("GET", "https://a.test/v1/items/19"), requested("POST", "https://a.test/v1/items"), late)
	holds(t, second, "{method: [GET, PUT], path: /v1/items/*}", "{method: POST, path: /v1/items}", "git.test:22", "!readonly", "allow: [sh]", "time: 4h")
	if strings.Count(second, "a.test") != 1 || strings.Count(second, "/v1/items/*") != 1 {
		t.Errorf("a rule is repeated:\n%s", second)
	}

	third, _ := learnFrom(t, second, sh, allowed(audit.ProcessExec, "/tmp/a.out"))
	holds(t, third, "!commands:", "# /tmp/a.out")
	fourth, _ := learnFrom(t, third, sh)
	holds(t, fourth, "!commands:", "!readonly", "time: 4h")
}

func TestUsersOwnChoicesAreKept(t *testing.T) {
	text, rules := learnFrom(t, `version: 1
limits: {time: 1m}
filesystem: {write: out, read: ~/data}
network: {allow: [{host: "*.a.test", requests: {path: /pay, approve: true}}]}`, requested("POST", "https://x.a.test/pay"), requested("GET", "https://x.a.test/list"))
	holds(t, text, "time: 1m", "write: [./out]", "read: [~/data]", "path: /list")
	if d := rules.Connect("x.a.test", 443).Request(policy.Request{Method: "POST", Path: "/pay"}); !d.Approve {
		t.Errorf("the approval is gone:\n%s", text)
	}
}

func TestOnlyHarmlessFilesAreShared(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	if err := os.Symlink("tls.key", dir+"/link"); err != nil {
		t.Fatal(err)
	}
	var events []audit.Event
	for _, name := range []string{"data.csv", "tls.key", ".netrc", "api-token.txt", "link"} {
		if err := os.WriteFile(dir+"/"+name, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		events = append(events, audit.Event{Kind: audit.FileRead, Verdict: audit.Blocked, Rule: "default", Target: dir + "/" + name})
	}
	text, _ := learnFrom(t, "", events...)
	holds(t, text, "data.csv", "!tls.key", "!.netrc", "!api-token", "!/link")
}

func TestLearnedRulesAllowTheRunAndStayShort(t *testing.T) {
	segment := rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "v1", "17", "", "*", "**", "a%2Fb", "x;y", "@s", "%7Bx%7D"})
	one := rapid.Custom(func(t *rapid.T) request {
		return request{rapid.SampledFrom([]string{"GET", "POST", "BREW"}).Draw(t, "method"), "/" + strings.Join(rapid.SliceOfN(segment, 0, 4).Draw(t, "path"), "/")}
	})
	rapid.Check(t, func(t *rapid.T) {
		requests := rapid.SliceOfN(one, 1, 40).Draw(t, "requests")
		var events []audit.Event
		for _, r := range requests {
			events = append(events, requested(r.method, "https://a.test"+r.path))
		}
		text, rules := learnFrom(t, "", events...)
		conn := rules.Connect("a.test", 443)
		for _, r := range requests {
			if !conn.Request(policy.Request{Method: r.method, Path: r.path}).Allowed() {
				t.Fatalf("%v is denied by\n%s", r, text)
			}
		}
		if len(conn.Deciding()[0].Requests) > 3*maxPatterns || rules.Connect("a.test", 80).Allowed() {
			t.Fatalf("too long or too wide:\n%s", text)
		}
	})
}
