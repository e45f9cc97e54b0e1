package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestPolicyInit(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Write(h.Home+"/.npmrc", "registry=https://npm.test/\n")
	h.Write(".npmrc", "registry=https://planted.test/\n")
	h.Write("package.json", "{}")
	h.Glassroom("init").OK().Says("using npm")
	h.Glassroom("policy", "check").OK().Prints("glassroom.yaml is valid").Omits("warning")
	h.Glassroom("policy", "show").OK().Says("host: npm.test").Omits("planted.test")
	h.Sh("cat ${NPM_CONFIG_GLOBALCONFIG:-$NPM_CONFIG_USERCONFIG}").OK().Says("registry=https://npm.test/")

	h.Glassroom("init", "--level=strict").Exits(1).Says("--force")
	h.Glassroom("init", "--level=strict", "--force").OK()
	h.Sh("touch f").Exits(1).Says("Read-only")
	h.Cwd = h.Home
	h.Glassroom("init").Exits(1).Says("not a project folder")
}

func TestPolicyNeedsAcceptance(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Write(h.Home+"/data/f", "shared")
	h.Write(h.Home+"/other/f", "not shared")
	h.HostSh("ln -s data ~/link")
	h.Write(".git/HEAD", "ref: refs/heads/main\n")
	h.Write("item.json", `{"type": "object"}`)
	const text = "version: 1\nfilesystem: {read: ~/link}\nnetwork: {allow: {host: api.test, requests: {body_schema: item.json}}}\n"
	h.Write("glassroom.yaml", text)
	h.Cwd = h.Mkdir("sub")
	const script = "echo started; cat ~/link/f"
	stops := func(cause string) {
		t.Helper()
		h.Sh(script).Exits(125).Prints("").Says(cause, h.Home+"/link leads to", "api.test", "glassroom trust")
	}
	accept := func(shows string) {
		t.Helper()
		h.Glassroom("trust").OK().Says("Accepted ../glassroom.yaml")
		h.Sh(script).OK().Prints("started\n" + shows)
	}

	stops("has not been accepted")
	h.Glassroom("policy", "check").OK().Says("has not been accepted")
	h.Glassroom("policy", "export", "docker").Exits(1).Prints("")
	h.Sh(script, "-p", "../glassroom.yaml").OK().Says("shared")
	accept("shared")

	h.Write("glassroom.yaml", text+"# a remark\n")
	stops("has changed since")
	accept("shared")
	h.Write("item.json", "{}")
	stops("item.json, which has changed")
	accept("shared")
	h.HostSh("ln -sfn other ~/link")
	stops("leads somewhere else")
	accept("not shared")

	h.Sh("echo 'user: root' >> ../glassroom.yaml", "--apply").OK().Says("held back")
	h.Glassroom("apply", "--risky").OK()
	stops("user: root")
	h.Glassroom("undo").OK()
	h.Sh(script).OK()
	h.Glassroom("trust", "--revoke").OK()
	stops("has not been accepted")

	h.HostSh("mv ../glassroom.yaml ../glassroom.yml")
	h.Sh(script).Exits(125).Prints("").Says("rename it to glassroom.yaml")
}

// What check calls invalid never starts, and what a run would refuse is not called valid.
func TestPolicyCheckAgreesWithRun(t *testing.T) {
	h := sandboxtest.New(t, "container", false)
	h.Write("junk", "junk")
	for keys, want := range map[string]string{
		"network:\n  alow: [a.test]":                                      `p.yaml:3:3: network: unknown key "alow"; did you mean "allow"?`,
		"use: [npn]":                                                      `p.yaml:2:7: use[0]: unknown preset "npn"; did you mean "npm"?`,
		"limits:\n  memory: 512":                                          "p.yaml:3:11: limits.memory",
		"level: strict\nnetwork: {allow: a.test}":                         "p.yaml:3:18: network.allow: level strict has no network",
		"filesystem: {read: gone}":                                        "p.yaml:2:20: filesystem.read[0]",
		"tools: {allow: [a, a]}":                                          "tools.allow[1]: \"a\" has a rule already",
		"syscalls: {deny: [ptrce]}":                                       `p.yaml:2:19: syscalls.deny[0]: "ptrce" is not a system call; did you mean "ptrace"?`,
		"audit: {encrypt_to: age1x}":                                      "p.yaml:2:21: audit.encrypt_to",
		"network: {allow: a.test, ca: junk}":                              "p.yaml:2:30: network.ca[0]: " + h.Path("junk") + " contains no certificate",
		"network: {allow: {host: a.test, requests: {body_schema: junk}}}": "p.yaml:2:57: network.allow[0].requests[0].body_schema",
		`secrets: {A: {from: "login:me", hosts: a.test}}`:                 "p.yaml:2:21: secrets.A.from: use login:claude",
	} {
		h.Write("p.yaml", "version: 1\n"+keys+"\n")
		h.Glassroom("policy", "check", "p.yaml").Exits(1).Says(want)
		h.Sh("echo started", "-p", "p.yaml").Exits(125).Prints("")
	}
	h.Sh("echo started", "--emulate").Exits(125).Prints("").Says("only a microVM")
	h.Write("p.yaml", "\ufeffversion: 1\r\nsyscalls: {deny: ptrace}\r\nnetwork:\r\n  allow: https://A.test/\r\n  deny: a.test\r\n")
	h.Glassroom("policy", "check", "p.yaml").OK().Says("is valid", "network.allow[0] has no effect")
	h.Sh("echo started", "-p", "p.yaml").OK().Prints("started")

	h.Write("p.yaml", "version: 1\nimgae: host\nuser: me\n")
	var report struct {
		Valid  bool
		Errors []policy.Error
	}
	h.Must(json.Unmarshal([]byte(h.Glassroom("policy", "check", "--json", "p.yaml").Exits(1).Stdout), &report))
	if report.Valid || len(report.Errors) != 2 || report.Errors[1].Line != 3 || report.Errors[1].Key != "user" {
		t.Errorf("%+v", report)
	}
}

func TestPolicyMergeOrder(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Env = append(h.Env, "OPENAI_BASE_URL=https://llm.test/v1", "MINE=hush")
	file := h.Policy("level: light\nuse: openai\nenv: {A: file, B: file}\nnetwork: {allow: a.test}\nlimits: {memory: 1g, time: 1h}")
	shown := h.Glassroom("policy", "show", file, "--level=minimal", "--allow=b.test", "--memory=2g", "-eB=flag", "-eMINE").OK().Omits("hush").Stdout
	p, err := policy.Parse([]byte(shown), policy.ParseOptions{})
	h.Must(err)
	var hosts []string
	for _, rule := range p.Network.Allow {
		hosts = append(hosts, rule.Host)
	}
	got := strings.Join(append(hosts, string(p.Workspace.Mode), p.Limits.Memory.String(), p.Limits.Time.String(), p.Env["A"], p.Env["B"]), " ")
	if want := "a.test b.test llm.test readonly 2GiB 1h file flag"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPolicyMadeFilesAreNeverCovered(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.Sh("cat /etc/a ~/b ~/c", h.Policy("filesystem: {files: {/etc/a: a, ~/b: b, "+h.Home+"/c: c}}")).OK().Prints("abc")
		for _, name := range []string{"/tmp/a", "/dev/a", h.Path("a")} {
			h.Sh("true", h.Policy("filesystem: {files: {"+name+": a}}")).Exits(125).Says("would cover this file")
		}
	})
}

func TestPolicyDiffStatus(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	const rule = "version: 1\nnetwork: {allow: {host: a.test, requests: {method: GET, path: %s}}}\n"
	h.Write("glassroom.yaml", strings.Replace(rule, "%s", "/v1/**", 1))
	h.Write("narrow.yaml", strings.Replace(rule, "%s", "/v1/items", 1))
	h.Write("broken.yaml", "version: 1\nlevle: light\n")
	h.Glassroom("policy", "diff", "narrow.yaml").Exits(1).Says("widens", "/v1/**")
	h.Glassroom("policy", "diff", "--json", "narrow.yaml").Exits(1).Says(`"widens": true`)
	h.Glassroom("policy", "diff", "glassroom.yaml", "narrow.yaml").OK().Says("narrows", "allows nothing more")
	piped := h.CLI("policy", "diff", "/dev/stdin")
	old, err := os.Open(h.Path("glassroom.yaml"))
	h.Must(err)
	defer old.Close()
	piped.Stdin = old
	h.Start(piped).Wait().OK().Prints("The change allows nothing more.")
	for _, args := range []string{"broken.yaml", "narrow.yaml gone.yaml", "", "--jsno narrow.yaml"} {
		h.Glassroom(strings.Fields("policy diff " + args)...).Exits(2).Prints("")
	}
}

type policySchemaNode struct {
	Properties map[string]policySchemaNode
	AnyOf      []policySchemaNode
	Items      *policySchemaNode
	Additional json.RawMessage `json:"additionalProperties"`
}

func (n policySchemaNode) names(into map[string]bool) {
	for name, child := range n.Properties {
		into[name] = true
		child.names(into)
	}
	for _, other := range n.AnyOf {
		other.names(into)
	}
	if n.Items != nil {
		n.Items.names(into)
	}
	if entry := new(policySchemaNode); json.Unmarshal(n.Additional, entry) == nil {
		entry.names(into)
	}
}

func TestPolicyReferenceHasEveryKey(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	var schema policySchemaNode
	h.Must(json.Unmarshal([]byte(h.Glassroom("policy", "schema").OK().Stdout), &schema))
	names := map[string]bool{}
	schema.names(names)
	if !names["forbid_headers"] || !names["cache_read"] {
		t.Fatalf("the schema has only %v", names)
	}
	page, err := os.ReadFile("../docs/policy.md")
	h.Must(err)
	text := strings.ReplaceAll(string(page), ".", "`")
	for name := range names {
		// The keys of a tool rule go with a feature that is refused.
		if name != "schema" && !strings.Contains(text, "`"+name+"`") {
			t.Errorf("docs/policy.md lacks the key %s", name)
		}
	}
}
