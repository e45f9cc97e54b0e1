package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func mustCompile(t testing.TB, keys string) *Rules {
	t.Helper()
	rules, err := mustLoad(t, keys).Compile()
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func (d Decision) brief() string { return d.Verdict.String() + " " + d.Rule }

func TestConnect(t *testing.T) {
	rules := mustCompile(t, `
network:
  allow:
    - ok.test
    - "*.cdn.test"
    - ok.test:22
    - {host: pin.cdn.test, inspect: false}
    - {host: api.test, port: 8443, requests: {method: GET}}
    - {host: api.test, port: 8443, inspect: false}
    - ok.test:9000
    - 10.0.0.5:5432
    - fixed.test
    - other.test:9000
    - {host: all.test, any_port: true}
  deny: [bad.cdn.test, "*.worse.cdn.test", "half.cdn.test:80"]
  hosts: {fixed.test: 127.0.0.1, unlisted.test: 127.0.0.1}
secrets: {T: {from: env:T, hosts: ok.test}}`)
	for _, c := range []struct {
		host string
		port uint16
		want string
	}{
		{"ok.test", 443, "allow network.allow[0] inspect"},
		{"OK.test.", 80, "allow network.allow[0] inspect"},
		{"ok.test", 8080, "deny default"},
		{"ok.test", 0, "deny default"},
		{"ok.test", 22, "allow network.allow[2]"},
		{"ok.test", 9000, "allow network.allow[6] inspect"},
		{"other.test", 9000, "allow network.allow[9]"},
		{"all.test", 7, "allow network.allow[10]"},
		{"a.ok.test", 443, "deny default"},
		{"cdn.test", 443, "deny default"},
		{"xcdn.test", 443, "deny default"},
		{"a.b.cdn.test", 443, "allow network.allow[1] inspect"},
		{"pin.cdn.test", 443, "allow network.allow[3]"},
		{"[BAD.cdn.test.]", 443, "deny network.deny[0]"},
		{"a.worse.cdn.test", 443, "deny network.deny[1]"},
		{"half.cdn.test", 80, "deny network.deny[2]"},
		{"half.cdn.test", 443, "allow network.allow[1] inspect"},
		{"api.test", 8443, "allow network.allow[4] inspect only"},
		{"10.0.0.5", 5432, "allow network.allow[7] 10.0.0.5"},
		{"10.0.0.6", 5432, "deny default 10.0.0.6"},
		{"fixed.test", 80, "allow network.allow[8] inspect 127.0.0.1"},
		{"unlisted.test", 80, "deny default 127.0.0.1"},
	} {
		conn := rules.Connect(c.host, c.port)
		got := conn.brief()
		if conn.Inspect {
			got += " inspect"
		}
		if conn.HTTPOnly {
			got += " only"
		}
		if conn.Address.IsValid() {
			got += " " + conn.Address.String()
		}
		if got != c.want {
			t.Errorf("%s:%d: got %s, want %s", c.host, c.port, got, c.want)
		}
	}
	for name, want := range map[string]bool{"api.test": true, "half.cdn.test": true, "bad.cdn.test": false, "no.test": false, "a b": false} {
		if rules.Lookup(name).Allowed() != want {
			t.Errorf("lookup of %s: want %t", name, want)
		}
	}
}

func TestZeroValuesDeny(t *testing.T) {
	var c Connection
	if c.Allowed() || c.Request(Request{Method: "GET", Path: "/"}).Allowed() || c.Dial(netip.MustParseAddr("8.8.8.8")).Allowed() ||
		(&Push{}).Ref("refs/heads/a", false).Allowed() || (&CommandRules{}).Exec("/bin/sh").Allowed() {
		t.Error("a zero value allowed something")
	}
}

func TestUnlistedAsk(t *testing.T) {
	rules := mustCompile(t, "level: minimal\nnetwork: {unlisted: ask, deny: no.test}")
	conn := rules.Connect("new.test", 443)
	got := []Verdict{
		rules.Lookup("new.test").Verdict, conn.Verdict, conn.Request(Request{Method: "GET", Path: "/"}).Verdict,
		conn.Request(Request{Method: "POST", Path: "/"}).Verdict, rules.Connect("no.test", 443).Verdict, rules.Connect("10.0.0.1", 443).Verdict,
	}
	if want := []Verdict{Ask, Ask, Ask, Deny, Deny, Deny}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDial(t *testing.T) {
	rules := mustCompile(t, `network: {allow: ["*", {host: corp.test, private: true}, 169.254.7.7], deny: [9.9.0.0/16, 10.9.9.9]}`)
	for reach, addresses := range map[string]string{
		"any": "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 169.253.255.255 198.20.0.0 223.255.255.255 " +
			"2606:4700::1 64:ff9b::808:808 ::ffff:8.8.8.8",
		"private": "10.0.0.0 10.255.255.255 100.64.0.0 127.0.0.1 127.255.255.255 172.16.0.0 172.31.255.255 192.168.0.1 198.18.0.1 203.0.113.1 240.0.0.1 " +
			"::1 fc00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1 ::127.0.0.1",
		"none": "0.0.0.0 :: 224.0.0.1 255.255.255.255 ff02::1 169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fd00:ec2::254 fe80::1%eth0 " +
			"100.100.100.200 168.63.129.16 9.9.9.9 64:ff9b::909:909 10.9.9.9",
	} {
		for address := range strings.FieldsSeq(addresses) {
			addr := netip.MustParseAddr(address)
			byName, private, bare := rules.Connect("a.test", 443).Dial(addr), rules.Connect("corp.test", 443).Dial(addr), rules.Connect(address, 443)
			if byName.Allowed() != (reach == "any") || bare.Allowed() != (reach == "any") || private.Allowed() != (reach != "none") {
				t.Errorf("%s, reached by %s: by name %v, bare %v, private %v", address, reach, byName, bare.Decision, private)
			}
		}
	}
	if !rules.Connect("169.254.7.7", 80).Allowed() {
		t.Error("an address that the policy spells out is denied")
	}
}

func TestSecretBinding(t *testing.T) {
	rules := mustCompile(t, `secrets: {A: {from: env:A, hosts: [a.test, "*.b.test:8443"]}, P: {from: env:P, hosts: p.test, plain_http: true}}`)
	for _, c := range []struct {
		name, host string
		port       uint16
		tls, want  bool
	}{
		{"A", "A.test.", 443, true, true}, {"A", "a.test", 80, false, false}, {"A", "x.a.test", 443, true, false},
		{"A", "x.b.test", 8443, true, true}, {"A", "x.b.test", 443, true, false}, {"A", "p.test", 443, true, false},
		{"P", "p.test", 80, false, true}, {"Z", "a.test", 443, true, false},
	} {
		if got := rules.Secret(c.name, c.host, c.port, c.tls); got.Allowed() != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestCommands(t *testing.T) {
	commands := mustLoad(t, "commands: {allow: [python3, curl, /opt/tools/**, ./run.sh], deny: [curl, /opt/tools/rm]}").Commands
	rules := commands.Resolve(func(entry string) []string {
		return map[string][]string{"python3": {"/usr/bin/python3.11"}, "curl": {"/usr/bin/curl.real"}}[entry]
	})
	for exe, want := range map[string]string{
		"/usr/bin/python3.11": "allow commands.allow[0]", "/tmp/python3": "deny default", "/opt/tools/a/b": "allow commands.allow[2]",
		"/opt/tools/../../bin/sh": "deny default", "/srv/app/run.sh": "allow commands.allow[3]",
		"/usr/bin/curl.real": "deny commands.deny[0]", "/opt/tools/curl": "deny commands.deny[0]", "/opt/tools/rm": "deny commands.deny[1]",
	} {
		if got := rules.Exec(exe).brief(); got != want {
			t.Errorf("%s: got %s, want %s", exe, got, want)
		}
	}
	if !(Commands{}).Resolve(nil).Exec("/bin/sh").Allowed() || (Commands{Allow: []string{}}).Resolve(nil).Exec("/bin/sh").Allowed() {
		t.Error("an absent list must allow everything, and an empty one nothing")
	}
}

var (
	someHost    = rapid.SampledFrom([]string{"a.test", "x.a.test", "y.x.a.test", "b.test"})
	somePattern = rapid.OneOf(someHost, rapid.SampledFrom([]string{"*", "*.test", "*.a.test"}))
	someRule    = rapid.Custom(func(t *rapid.T) HostRule {
		return HostRule{
			Host: somePattern.Draw(t, "host"), Port: rapid.SampledFrom([]uint16{0, 443, 22}).Draw(t, "port"),
			Requests: rapid.SampledFrom([][]RequestRule{
				nil, {}, {{Method: []string{"GET"}}}, {{Path: "/a/**"}}, {{Path: "/a/b", Approve: true}},
			}).Draw(t, "requests"),
		}
	})
)

func TestRuleProperties(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		allow := rapid.SliceOfN(someRule, 1, 6).Draw(t, "allow")
		host, port := someHost.Draw(t, "host"), rapid.SampledFrom([]uint16{80, 443, 22}).Draw(t, "port")
		req := Request{Method: rapid.SampledFrom([]string{"GET", "PUT"}).Draw(t, "method"), Path: rapid.SampledFrom([]string{"/a/b", "/c"}).Draw(t, "path")}
		decide := func(allow []HostRule, deny ...string) Verdict {
			p := Default(Standard)
			p.Network.Allow, p.Network.Deny = allow, deny
			rules, err := p.Compile()
			if err != nil {
				t.Fatal(err)
			}
			return rules.Connect(host, port).Request(req).Verdict
		}
		verdict := decide(allow)
		if decide(rapid.Permutation(allow).Draw(t, "order")) != verdict {
			t.Fatal("the order of rules matters")
		}
		if decide(allow, host) != Deny || decide(allow, "*.test") != Deny {
			t.Fatal("deny did not win")
		}
		twin := rapid.SampledFrom(allow).Draw(t, "twin")
		if decide(append(allow, HostRule{Host: twin.Host, Port: twin.Port})) != verdict {
			t.Fatal("a bare rule changed what another rule on its host decides")
		}
	})
}

func BenchmarkRequestAmong1000Rules(b *testing.B) {
	p := Default(Standard)
	for i := range 1000 {
		p.Network.Allow = append(p.Network.Allow, HostRule{Host: fmt.Sprintf("h%d.test", i), Requests: []RequestRule{{Path: "/v1/**"}}})
	}
	rules, err := p.Compile()
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		rules.Connect("h999.test", 443).Request(Request{Method: "GET", Path: "/v1/items/7"})
	}
}
