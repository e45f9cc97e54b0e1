package why

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const keys = `version: 1
workspace: {path: /srv/app}
commands: {allow: [git]}
secrets: {TOKEN: {from: env:TOKEN, hosts: "*.api.test"}}
network:
  deny: [bad.test]
  allow:
    - {host: "*.api.test", requests: {method: GET}}
    - {host: git.test, git: {repos: a/b, push: refs/heads/x}}
`

func parse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(text), policy.ParseOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func explain(t testing.TB, e audit.Event) Remedy {
	t.Helper()
	x, err := New(parse(t, keys), "/home/me")
	if err != nil {
		t.Fatal(err)
	}
	e.Verdict = audit.Blocked
	x.Record(e)
	return x.Denials[0].Remedy
}

func decide(t *testing.T, p *policy.Policy, line string) policy.Decision {
	t.Helper()
	rules, err := p.Compile()
	if err != nil {
		t.Fatal(err)
	}
	words := append(strings.Fields(line), "")
	u, _ := url.Parse(words[1])
	d := rules.Connect(u.Host, 443).Request(policy.Request{Method: words[0], Path: u.EscapedPath(), Query: u.RawQuery})
	if d.Push != nil {
		return d.Push.Ref(words[2], false)
	}
	return d.Decision
}

// The printed rule allows what was denied, keeps what was allowed, and opens no
// neighbour.
func TestRuleIsNarrowest(t *testing.T) {
	for denied, neighbour := range map[string]string{
		"GET https://new.test/":                                            "GET https://sub.new.test/",
		"POST https://eu.api.test/v1/a%2fb?key=1":                          "POST https://us.api.test/v1/a%2fb",
		"GET https://git.test/c/d.git/info/refs?service=git-upload-pack":   "POST https://git.test/c/d.git/git-receive-pack refs/heads/x",
		"POST https://git.test/a/b.git/git-receive-pack refs/heads/main":   "POST https://git.test/a/b.git/git-receive-pack refs/heads/dev",
		"DELETE https://eu.api.test/v1/items/7":                            "DELETE https://eu.api.test/v1/items/8",
		"GET https://git.test/a/b/archive/main.zip?with=a-query&and=more*": "POST https://git.test/a/b/archive/main.zip",
	} {
		p, words := parse(t, keys), strings.Fields(denied)
		d := decide(t, p, denied)
		r := explain(t, audit.Event{Kind: audit.HTTPRequest, Method: words[0], Target: words[1], Rule: d.Rule, Reason: d.Reason})
		p.Network.Allow = append(p.Network.Allow, parse(t, "version: 1\n"+r.Policy).Network.Allow...)
		if d.Allowed() || !decide(t, p, denied).Allowed() || !decide(t, p, "GET https://eu.api.test/").Allowed() || decide(t, p, neighbour).Allowed() {
			t.Errorf("%s: %+v", denied, r)
		}
		if strings.Contains(r.Warning, "TOKEN") != strings.Contains(denied, "api.test") {
			t.Errorf("%s: warning %q", denied, r.Warning)
		}
	}
}

func TestRemedies(t *testing.T) {
	for _, c := range []struct {
		kind                       audit.Kind
		target, rule, reason, want string
		warns                      bool
	}{
		{audit.DNSQuery, "new.test", "default", "", "[--allow new.test]", false},
		{audit.DNSQuery, "*.test", "default", "", "No rule", false},
		{audit.DNSQuery, "bad.test", "network.deny[0]", "", "removing network.deny[0]", false},
		{audit.NetConnect, "[2606:4700::1]:22", "default", "", "--allow [2606:4700::1]:22", false},
		{audit.NetConnect, "10.0.0.1:22", "default", "", "own network", true},
		{audit.NetConnect, "169.254.169.254:80", "default", "", "credentials", true},
		{audit.NetConnect, "git.test:443", "default", "does not say private: true", "private: true", true},
		{audit.HTTPRequest, "https://git.test/%2A/x", "network.allow[1]", "no request rule", "No rule can name", false},
		{audit.HTTPRequest, "https://git.test/a", "network.allow[1].rate", "", "changing network.allow[1].rate", false},
		{audit.FileRead, "/srv/app/a*/.env", "workspace.hide[0]", "", `show: [/a\*/.env]`, true},
		{audit.FileRead, "/home/me/.ssh/id_rsa", "default", "", "--ro /home/me/.ssh/id_rsa", true},
		{audit.FileRead, "/home/me", "default", "", "--ro /home/me", true},
		{audit.FileRead, "/data/a.csv", "default", "", "read: [/data/a.csv]", false},
		{audit.FileWrite, "/usr/x", "filesystem.root", "", "root: ephemeral", false},
		{audit.ProcessExec, "/usr/bin/curl", "default", "", "allow: [/usr/bin/curl]", false},
		{audit.ProcessExec, "/usr/bin/python3.11", "default", "", "interpreter", true},
		{audit.ProcessExec, "/srv/app/a.out", "default", "", "can write that place", false},
		{audit.SecretUse, "no.test", "secrets.TOKEN.hosts", "", "Add no.test to secrets.TOKEN.hosts", true},
		{audit.Limit, "memory", "limits.memory", "", "--memory 8GiB", false},
	} {
		r := explain(t, audit.Event{Kind: c.kind, Method: "GET", Secret: "TOKEN", Target: c.target, Rule: c.rule, Reason: c.reason})
		if !strings.Contains(fmt.Sprint(r), c.want) || (r.Warning != "") != c.warns {
			t.Errorf("%s %s: got %+v, want %q", c.kind, c.target, r, c.want)
		}
	}
}

func TestRepeatsFoldAndFloodsAreBounded(t *testing.T) {
	x, _ := New(parse(t, keys), "/home/me")
	x.Record(audit.Event{Kind: audit.Syscall, Verdict: audit.Allowed})
	for i := range 2 * (maxDenials + 5) {
		x.Record(audit.Event{Kind: audit.Syscall, Verdict: audit.Blocked, Target: fmt.Sprint(i / 2), Count: 3})
	}
	if len(x.Denials) != maxDenials || x.Denials[0].Count != 6 || x.Unexplained != 30 {
		t.Errorf("%d denials, the first %d times, %d more", len(x.Denials), x.Denials[0].Count, x.Unexplained)
	}
}

// Whatever a workload names, the advice is a policy that shares one place or
// reaches one host at most.
func FuzzRemedy(f *testing.F) {
	f.Add("https://git.test/a\n- b")
	f.Add("/data/a, /etc")
	f.Fuzz(func(t *testing.T, target string) {
		for _, kind := range []audit.Kind{audit.DNSQuery, audit.NetConnect, audit.HTTPRequest, audit.FileRead, audit.ProcessExec} {
			r := explain(t, audit.Event{Kind: kind, Method: "PUT", Target: target, Rule: "default", Reason: "no request rule"})
			p, err := policy.Parse([]byte("version: 1\n"+r.Policy), policy.ParseOptions{})
			if err != nil {
				continue
			}
			if len(p.Filesystem.Read)+len(p.Commands.Allow) > 1 || len(p.Network.Allow) > 0 && strings.Contains(p.Network.Allow[0].Host, "*") {
				t.Fatalf("%s of %q gives\n%s", kind, target, r.Policy)
			}
		}
	})
}
