package egress

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func ceiling(t *testing.T, allow string) (*policy.Policy, *policy.Rules) {
	p, err := policy.Parse([]byte("version: 1\nnetwork: {deny: [bad.a.test], allow: ["+allow+"]}"), policy.ParseOptions{})
	if err != nil {
		t.Fatal(err)
	}
	rules, err := p.Compile()
	if err != nil {
		t.Fatal(err)
	}
	return p, rules
}

func TestAConnectionPassesBoth(t *testing.T) {
	_, rules := ceiling(t, `"*"`)
	for _, c := range []struct {
		allow, deny, host, resolved string
		offline, passes             bool
	}{
		{host: "a.test", resolved: "11.0.0.1", passes: true},
		{host: "a.test", resolved: "11.0.0.1", offline: true},
		{allow: "A.test.", host: "a.test", resolved: "11.0.0.1", offline: true, passes: true},
		{allow: "*.a.test", host: "x.y.a.test", resolved: "11.0.0.1", passes: true},
		{allow: "*.a.test", host: "a.test", resolved: "11.0.0.1"},
		{allow: "*.a.test", host: "xa.test", resolved: "11.0.0.1"},
		{allow: "*.a.test", host: "bad.a.test", resolved: "11.0.0.1"},
		{allow: "a.test 10.0.0.0/8", host: "a.test", resolved: "10.0.0.1"},
		{allow: "11.0.0.1", host: "11.0.0.1", resolved: "11.0.0.1", passes: true},
		{allow: "11.0.0.1", host: "11.0.0.2", resolved: "11.0.0.2"},
		{allow: "11.0.0.1", deny: "11.0.0.0/8", host: "a.test", resolved: "11.0.0.1", passes: true},
		{allow: "11.0.0.1", deny: "11.0.0.0/8", host: "a.test", resolved: "11.0.0.2"},
		{deny: "11.0.0.0/8", host: "a.test", resolved: "64:ff9b::b00:1"},
		{deny: "::ffff:11.0.0.1", host: "a.test", resolved: "11.0.0.1"},
		{deny: "11.0.0.0/8", host: "a.test", resolved: "2600::1", passes: true},
		{deny: "0.0.0.0/0", host: "a.test", resolved: "2600::1"},
	} {
		filter, err := Options{AllowOut: strings.Fields(c.allow), DenyOut: strings.Fields(c.deny)}.Compile(!c.offline, nil)
		if err != nil {
			t.Fatal(err)
		}
		if d := rules.Behind(filter.Gate).Connect(c.host, 443).Dial(netip.MustParseAddr(c.resolved)); d.Allowed() != c.passes {
			t.Errorf("%+v: got %+v", c, d)
		}
	}
}

func TestExcessIsRefused(t *testing.T) {
	for allow, entries := range map[string]map[string]int{
		`"*.a.test", "db.test:5432", 11.0.0.1`: {
			"x.a.test": 0, "*.a.test": 0, "*.x.a.test": 0, "db.test": 0, "11.0.0.1/32": 0,
			"a.test": 403, "bad.a.test": 403, "*.test": 403, "*.db.test": 403, "*": 403, "11.0.0.0/24": 403,
			"a.test:80": 400, "a b": 400, "": 400, "11.0.0.0/33": 400,
		},
		`"*"`: {"*.test": 0, "0.0.0.0/0": 0, "11.0.0.0/24": 0, "10.0.0.0/8": 403, "169.254.169.254": 403},
		``:    {"a.test": 403},
	} {
		p, _ := ceiling(t, allow)
		for entry, want := range entries {
			filter, err := Options{AllowOut: []string{entry}}.Compile(true, nil)
			if err == nil {
				err = filter.Within(p)
			}
			if refused, _ := errors.AsType[*refusal.Error](err); (err == nil) != (want == 0) || err != nil && refused.Code != want {
				t.Errorf("%q under [%s]: got %v, want %d", entry, allow, err, want)
			}
		}
	}
}
