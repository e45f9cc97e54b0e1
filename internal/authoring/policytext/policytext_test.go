package policytext

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func readsBack(t rapid.TB, p *policy.Policy) {
	base := policy.Default(p.Level)
	base.Version, base.Level = 0, policy.Standard
	want, _ := json.Marshal(p)
	for _, text := range []string{Full(p), Beyond(p, base, map[string]string{"network.allow": "a remark"})} {
		back, err := policy.Parse([]byte(text), policy.ParseOptions{})
		if got, _ := json.Marshal(back); err != nil || string(got) != string(want) {
			t.Fatalf("%s\nreads back as %s, %v", text, got, err)
		}
	}
}

func TestSampleReadsBack(t *testing.T) {
	data, err := os.ReadFile("../../../policy/testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, level := range []policy.Level{policy.Strict, policy.Standard, policy.Light, policy.Minimal} {
		p, err := policy.Parse(data, policy.ParseOptions{Dir: "/srv", Home: "/home/me", Level: level})
		if err != nil {
			t.Fatal(err)
		}
		p.Audit.EncryptTo = nil
		readsBack(t, p)
		p.Limits.Processes, p.Network.Rate = 0, policy.Rate{}
		readsBack(t, p)
	}
}

func TestAnyTextReadsBack(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"null", "~", "<<", "a: b", "#", "- x", "allow", "host", "method"})).
		Filter(func(s string) bool { return !strings.ContainsRune(s, '\ufffd') })
	rapid.Check(t, func(t *rapid.T) {
		p := policy.Default(policy.Standard)
		p.Env = rapid.MapOfN(text, text, 1, 2).Draw(t, "env")
		p.Network.Allow = []policy.HostRule{{Host: "::2", Port: 1}, {Host: "*", Requests: []policy.RequestRule{{}, {Query: p.Env}}}}
		readsBack(t, p)
	})
}

func TestBeyondIsShort(t *testing.T) {
	p := policy.Default(policy.Standard)
	p.Workspace.Hide = append(p.Workspace.Hide, "x")
	p.Network.Allow = []policy.HostRule{{Host: "a.test", Port: 22}}
	if got := Beyond(p, policy.Default(policy.Standard), nil); got != "workspace:\n  hide: [x]\nnetwork:\n  allow: ['a.test:22']\n" {
		t.Errorf("got %q", got)
	}
}
