package policydiff

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func parse(t *testing.T, keys string) *policy.Policy {
	t.Helper()
	if strings.HasPrefix(keys, "[") {
		keys = "network: {allow: " + keys + "}"
	}
	p, err := policy.Parse([]byte("version: 1\n"+keys), policy.ParseOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func widenings(t rapid.TB, before, after *policy.Policy) (details string) {
	changes, err := Compare(before, after)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range changes {
		if c.Effect == Widens {
			details += c.Key + ": " + c.Detail + "\n"
		}
	}
	return details
}

func TestWiderOneWayOnly(t *testing.T) {
	const secret = "secrets: {A: {from: env:A, hosts: a.test"
	graphQL := func(documents ...string) string {
		return "[{host: a.test, requests: [{path: /g, graphql: '" + strings.Join(documents, "'}, {path: /g, graphql: '") + "'}]}]"
	}
	for _, c := range [][3]string{
		{graphQL("{a {b}}"), graphQL("{a {b c}}"), "GraphQL field query.a.c"},
		{graphQL("{a {b}}"), graphQL("{a {b}}", "mutation {a}"), "GraphQL field mutation.a"},
		{graphQL("{a(x: 1) {b}}"), graphQL("{a {b}}"), "GraphQL field query.a.b"},
		{graphQL("{a {_}}"), graphQL("{a {__}}"), "GraphQL field query.a.__"},
		{graphQL("{a}"), graphQL(`{a @learn(as: "x")}`), "GraphQL field query.a"},
		{graphQL("{a}"), "[{host: a.test, requests: {path: /g}}]", "eases the conditions"},
		{"[{host: a.test, requests: {linked_from: b.test}}]", "[{host: a.test, requests: {path: /**}}]", "allows any method on /**"},
		{"", "[a.test]", "allows a.test (port 80, 443)"},
		{"[a.b.test]", `["*.b.test"]`, "allows *.b.test"},
		{"[a.test]", "[{host: a.test, any_port: true}]", "any other"},
		{`network: {allow: "*", deny: a.test}`, `["*"]`, "allows a.test"},
		{`network: {allow: a.test, deny: 8.0.0.0/8}`, `network: {allow: a.test, deny: 8.8.0.0/16}`, "permits 8.0.0.0/8"},
		{`["*", {host: a.test, requests: {method: GET}}]`, `["*"]`, "allows any request to a.test"},
		{"[{host: a.test, requests: {path: /a/*}}]", "[{host: a.test, requests: {path: /a/**}}]", "/a/**"},
		{"[{host: a.test, requests: {path: /a, approve: true}}]", "[{host: a.test, requests: {path: /a}}]", "eases the conditions"},
		{"[{host: a.test, git: {repos: a/b}}]", "[{host: a.test, git: {repos: a/b, push: refs/heads/x}}]", "pushes refs/heads/x"},
		{"[a.test]", "[{host: a.test, private: true}]", "private address"},
		{"[a.test]", "[{host: a.test, inspect: false}]", "skips inspection"},
		{"[{host: a.test, rate: 60/min}]", "[{host: a.test, rate: 3600/h}]", "over 60/min"},
		{"[{host: a.test, api: openai}]", "[a.test]", "skips metering"},
		{"", "network: {unlisted: ask}", "block -> ask"},
		{"", "network: {forward: 22}", "port 22 of the host"},
		{"level: strict", "", "readonly -> review"},
		{"", "isolation: container", "gvisor -> container"},
		{"", "limits: {memory: none}", "4GiB -> none"},
		{"budget: {usd: 5, per: day}", "budget: {usd: 5}", "day -> run"},
		{"", `workspace: {hide: "!.env"}`, "shows .env"},
		{"workspace: {hide: x}", "", "shows x"},
		{"filesystem: {read: /a/b}", "filesystem: {read: /a}", "reads /a"},
		{"filesystem: {write: /a, read: /a/b}", "filesystem: {write: /a}", "writes /a/b"},
		{"commands: {allow: []}", "", "runs any command"},
		{"commands: {allow: /opt/a}", "commands: {allow: /opt/**}", "runs /opt/**"},
		{"syscalls: {deny: ptrace}", "", "permits ptrace"},
		{secret + "}}", secret + ", plain_http: true}}", "plain_http"},
		{"", secret + "}}", "sends env:A to a.test"},
		{"audit: {encrypt_to: age1a}", "", "unencrypted"},
	} {
		tight, wide := parse(t, c[0]), parse(t, c[1])
		if got := widenings(t, tight, wide); !strings.Contains(got, c[2]) {
			t.Errorf("%s to %s: got %q, want %q", c[0], c[1], got, c[2])
		}
		if got := widenings(t, wide, tight); got != "" {
			t.Errorf("%s to %s widens: %s", c[1], c[0], got)
		}
	}
}

func TestOtherChanges(t *testing.T) {
	for keys, widens := range map[string]bool{
		"image: other": true, "alerts: {webhook: 'https://a.test'}": true, "audit: {sinks: syslog}": true,
		"budget: {prices: {m: {input: 0, output: 0}}}": true, "env: {A: b}": false, "limits: {memory: 4096m}": false,
	} {
		if got := widenings(t, parse(t, ""), parse(t, keys)); (got != "") != widens {
			t.Errorf("%s: %q", keys, got)
		}
	}
}

// Whenever the second policy lets through what the first does not, Compare
// says that it widens.
func TestNoWideningIsMissed(t *testing.T) {
	pattern := rapid.SampledFrom([]string{"a.test", "*.test", "*"})
	request := rapid.Custom(func(t *rapid.T) policy.RequestRule {
		return policy.RequestRule{
			Method:  rapid.SampledFrom([][]string{nil, {"GET"}, {"HEAD", "POST"}}).Draw(t, "method"),
			Path:    rapid.SampledFrom([]string{"", "/a/**", "/a/*", "/a/b", "/A/b", "/a/b/", "/c", "/a/b%2fc"}).Draw(t, "path"),
			Query:   rapid.SampledFrom([]map[string]string{nil, nil, {}, {"q": "*"}, {"q": "1"}}).Draw(t, "query"),
			Approve: rapid.Bool().Draw(t, "approve"),
		}
	})
	rule := rapid.Custom(func(t *rapid.T) policy.HostRule {
		rule := policy.HostRule{Host: pattern.Draw(t, "host"), Port: rapid.SampledFrom([]uint16{0, 0, 22}).Draw(t, "port")}
		rule.Private = rule.Host != "*" && rapid.Bool().Draw(t, "private")
		if rapid.IntRange(0, 3).Draw(t, "restricted") > 0 {
			rule.Requests = append([]policy.RequestRule{}, rapid.SliceOfN(request, 0, 3).Draw(t, "requests")...)
		}
		return rule
	})
	rank := []policy.Verdict{policy.Deny, policy.Ask, policy.Allow}
	rapid.Check(t, func(t *rapid.T) {
		before := policy.Default(policy.Standard)
		before.Network.Allow = rapid.SliceOfN(rule, 1, 4).Draw(t, "allow")
		after := before.Clone()
		changed := &after.Network.Allow[0]
		if edit := rule.Draw(t, "edit"); rapid.Bool().Draw(t, "replace") {
			*changed = edit
		} else {
			changed.Requests = edit.Requests
		}
		if widenings(t, before, before) != "" {
			t.Fatal("a policy is wider than itself")
		}
		if widenings(t, before, after) != "" {
			return
		}
		old, _ := before.Compile()
		now, _ := after.Compile()
		for _, host := range []string{"a.test", "b.test", "c.example"} {
			for _, port := range []uint16{22, 443} {
				a, b := old.Connect(host, port), now.Connect(host, port)
				if private := netip.MustParseAddr("10.0.0.1"); b.Dial(private).Allowed() && !a.Dial(private).Allowed() {
					t.Fatalf("%s:%d may now be private", host, port)
				}
				for _, method := range []string{"GET", "HEAD", "POST", "PUT"} {
					for _, target := range []string{"/a", "/a/b", "/a/b?q=1", "/a/b?q=2", "/a/b?z", "/A/b", "/a/b/", "/a/x", "/a/b%2fc", "/c", "/d"} {
						path, query, _ := strings.Cut(target, "?")
						req := policy.Request{Method: method, Path: path, Query: query}
						if slices.Index(rank, b.Request(req).Verdict) > slices.Index(rank, a.Request(req).Verdict) {
							t.Fatalf("%s %s:%d%s went from %v to %v", method, host, port, target, a.Request(req).Verdict, b.Request(req).Verdict)
						}
					}
				}
			}
		}
	})
}
