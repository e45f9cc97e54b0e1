package e2e

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/why"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// whyAdd adds a rule to a policy as a user would: lists grow, and single values are replaced.
func whyAdd(into, rule map[string]any) {
	for key, value := range rule {
		switch old := into[key].(type) {
		case map[string]any:
			whyAdd(old, value.(map[string]any))
		case []any:
			into[key] = append(old, value.([]any)...)
		default:
			into[key] = value
		}
	}
}

// whyDenial returns what why says about a target of the newest run, in both its forms.
func whyDenial(h *sandboxtest.Host, target string) why.Denial {
	h.T.Helper()
	var report struct{ Denials []why.Denial }
	h.Must(json.Unmarshal([]byte(h.Glassroom("why", "--json").OK().Stdout), &report))
	i := slices.IndexFunc(report.Denials, func(d why.Denial) bool { return strings.HasSuffix(d.Target, target) })
	if i < 0 {
		h.T.Fatalf("why does not explain %s: %+v", target, report)
	}
	d := report.Denials[i]
	h.Glassroom("why").OK().Says(d.Target, d.Reason, d.Warning, d.Advice).Says(strings.Split(d.Policy, "\n")...)
	return d
}

func TestWhyGivesRulesThatWork(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	for _, c := range []struct {
		name, policy string
		// script prints shows once it is allowed. The rule for it must not allow other.
		script, target, shows, other string
		warning                      string
	}{
		{name: "host", script: "client get https://ok.test/", target: "ok.test", shows: "hello", other: "client get https://a.ok.test/"},
		{name: "port", policy: "network: {allow: [ok.test]}", script: "client tcp ok.test:7", target: "ok.test:7", shows: "echo", other: "client tcp no.test:7"},
		{
			name: "request under a wildcard", policy: `network: {allow: [{host: "*.test", requests: {path: /old}}]}`,
			script: "client get https://ok.test/old get https://ok.test/new?q=1", target: "/new", shows: "hello\nhello",
			other: "client get https://ok.test/old get https://ok.test/newer",
		},
		{
			name: "private address", policy: "network: {allow: [private.test]}", script: "client get http://private.test/", target: "private.test/",
			shows: "hello", warning: "your own network",
		},
		{
			name: "request with a secret", script: "client get https://api.test/new", target: "/new", shows: "hello", warning: "use the secret TOKEN",
			policy: `network: {allow: [{host: api.test, requests: {path: /old}}]}` + "\n" + `secrets: {TOKEN: {from: "env:TOKEN", hosts: api.test}}`,
		},
		{name: "file", script: "cat ~/data/a", target: "data/a", shows: "data", other: "cat ~/data/b"},
		{name: "key", script: "cat ~/.ssh/id_ed25519", target: "id_ed25519", shows: "key", warning: "would expose a credential"},
		{name: "hidden file", script: "cat .env", target: ".env", shows: "hidden", other: "cat sub/.env", warning: "would expose a credential"},
		{name: "workspace", policy: "workspace: {mode: readonly}", script: "echo new > f && cat f", target: "/f", shows: "new"},
		{name: "command", policy: "commands: {allow: [sh]}", script: "seq 1", target: "seq", shows: "1", other: "expr 1"},
	} {
		lab.run(t, c.name, sandboxtest.EachKind, func(host *networkHost) {
			h, tools := host.Host, filepath.Dir(lab.client)
			h.Env = append(h.Env, "TOKEN=a-made-up-value")
			for name, text := range map[string]string{
				"../data/a": "data", "../data/b": "data", "../.ssh/id_ed25519": "key", ".env": "hidden", "sub/.env": "hidden",
			} {
				h.Write(name, text)
			}
			works := func(script, policy string, flags ...string) bool {
				return strings.TrimSpace(h.Sh("PATH=$PATH:"+tools+"; "+script, append(flags, h.Policy(policy), "--ro", tools)...).Stdout) == c.shows
			}
			if works(c.script, c.policy) {
				h.T.Fatal("it is allowed from the start")
			}
			d := whyDenial(h, c.target)
			if !strings.Contains(d.Warning, c.warning) || (d.Warning == "") != (c.warning == "") {
				h.T.Errorf("the warning is %q, want %q", d.Warning, c.warning)
			}
			before, rule := map[string]any{}, map[string]any{}
			h.Must(yaml.Unmarshal([]byte(c.policy), &before))
			h.Must(yaml.Unmarshal([]byte(d.Policy), &rule))
			whyAdd(before, rule)
			after, err := yaml.Marshal(before)
			h.Must(err)
			if !works(c.script, string(after)) {
				h.T.Fatalf("still denied under\n%s%s", after, h.Glassroom("why").Stdout)
			}
			h.Glassroom("why").OK().Says("Nothing was blocked")
			if len(d.Flags) > 0 && !works(c.script, c.policy, d.Flags...) {
				h.T.Errorf("still denied with %q", d.Flags)
			}
			if c.other != "" && works(c.other, string(after)) {
				h.T.Errorf("%s is allowed too under\n%s", c.other, after)
			}
		})
	}
}

func TestWhyOffersNoRuleAgainstADenial(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Sh("expr 1; seq 1", h.Policy("commands: {deny: [seq]}")).Exits(126).Prints("1")
	if d := whyDenial(h, "seq"); d.Policy != "" || !strings.Contains(d.Advice, "removing commands.deny[0]") {
		t.Errorf("%+v", d)
	}
}
