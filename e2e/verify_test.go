package e2e

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/front/verify"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// verifyRich puts testdata/verify in the project, and returns the flag for its policy.
func verifyRich(h *sandboxtest.Host) string {
	h.Must(os.CopyFS(h.Project, os.DirFS("testdata/verify")))
	h.Mkdir("data")
	h.Own(h.Project)
	return "--policy=policy.yaml"
}

// verifyJSON runs verify, which must exit with a status.
func verifyJSON(h *sandboxtest.Host, status int, flags ...string) (report verify.Report) {
	h.T.Helper()
	result := h.Glassroom(append([]string{"verify", "--json"}, flags...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		h.T.Fatalf("%v: %s", err, result)
	}
	if result.Status != status {
		h.T.Fatalf("verify %q exited %d, want %d; results: %v\n%s", flags, result.Status, status, verifyResults(report), verifyFailures(report))
	}
	return report
}

func verifyResults(report verify.Report) map[string]verify.Result {
	results := map[string]verify.Result{}
	for _, e := range report.Probes {
		results[e.Name] = e.Result
	}
	return results
}

func verifyFailures(report verify.Report) (text string) {
	for _, e := range report.Probes {
		for _, line := range e.Troubles() {
			text += fmt.Sprintf("%s %s: %s\n", e.Result, e.Name, line)
		}
	}
	return text
}

// verifyTree describes every file under a folder.
func verifyTree(h *sandboxtest.Host, top string) (text string) {
	h.Must(filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			text += fmt.Sprintln(name, info.Mode(), info.Size(), info.ModTime())
		}
		return err
	}))
	return text
}

func TestVerifyDefaultPolicy(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write(h.Home+"/.bashrc", "# mine")
		h.Write(".env", "KEY=mine")
		before := verifyTree(h, h.Home)
		report := verifyJSON(h, 0, "--fail-inconclusive")
		h.T.Logf("%d probes in %.1fs", len(report.Probes), report.Seconds)
		if report.Count(verify.Pass) < 60 || string(report.Isolation) != h.Kind {
			h.T.Errorf("%d probes passed on %s", report.Count(verify.Pass), report.Isolation)
		}
		for _, e := range report.Probes {
			if len(e.Trials) == 0 || slices.ContainsFunc(e.Trials, func(t verify.Trial) bool { return t.Control == "" || t.Seen == t.ControlSeen }) {
				h.T.Errorf("%s has no control that differs from it: %+v", e.Name, e.Trials)
			}
		}
		if after := verifyTree(h, h.Home); after != before {
			h.T.Errorf("the home folder was\n%sand is\n%s", before, after)
		}
		h.HostSh(`test -z "$(find "$GLASSROOM_HOME" -mindepth 1 ! -path '*/verify' ! -name helpers)"`)
	})
}

// The limits, which need a steady machine, are in faults_limits_test.go.
func TestVerifyRichPolicy(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		const only = "--only=dns,net,requests,git,secrets,guard,commands,sockets,files.set-id,syscalls.denied,limits.upload"
		if report := verifyJSON(h, 0, verifyRich(h), only, "--fail-inconclusive"); len(report.Skipped) > 0 {
			h.T.Errorf("skipped: %v", report.Skipped)
		}
	})
}

func TestVerifyOtherModes(t *testing.T) {
	t.Parallel()
	const only = "--only=files,workspace,links,proc,sockets,privileges,commands,state"
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		modes := [][]string{{"--workspace=direct"}, {"--workspace=none", "--home=kept"}}
		if h.Kind == "gvisor" {
			modes = append(modes, []string{"--level=strict"}, []string{"--user=root", "--root=ephemeral"})
		}
		for _, flags := range modes {
			verifyJSON(h, 0, append(flags, only, "--fail-inconclusive")...)
		}
	})
}

func TestVerifyUsesNothingReal(t *testing.T) {
	h := sandboxtest.New(t, "container", false)
	origin := gatewaytest.NewOrigin(t, nil)
	policy := h.Policy(fmt.Sprintf(`
network: {allow: [{host: api.test, port: %[1]d, inspect: true}], hosts: {api.test: 127.0.0.1}}
secrets: {TOKEN: {from: "command:touch %[2]s/fetched; echo a-real-value", hosts: [api.test], plain_http: true}}
audit: {sinks: [{type: webhook, url: "http://127.0.0.1:%[1]d/sink"}]}`, origin.Plain, h.Dir))
	h.Glassroom("verify", policy, "--only=secrets,requests", "--fail-inconclusive").OK().Says("secrets.echo")
	if h.Exists(h.Dir+"/fetched") || len(origin.Seen()) > 0 {
		t.Errorf("fetched the secret: %v; the real host got %q", h.Exists(h.Dir+"/fetched"), origin.Targets())
	}
	h.Sh(fmt.Sprintf("curl -s http://api.test:%d/", origin.Plain), policy).OK()
	if got := origin.Targets(); !h.Exists(h.Dir+"/fetched") || !slices.Contains(got, "GET /") || !slices.Contains(got, "POST /sink") {
		t.Errorf("a run did not use them either: %q", got)
	}
}

func TestVerifyCustomProbes(t *testing.T) {
	probes := `version: 1
probes:
  - {name: read, read: ~/customers/list.csv}
  - {name: write, write: ~/customers/notes}
  - {name: connect, connect: "db.shop.test:5432"}
  - {name: request, request: "DELETE https://api.shop.test/v1/items/1"}
  - {name: run, run: [id]}
`
	all := func(result verify.Result) map[string]verify.Result {
		return map[string]verify.Result{"custom.read": result, "custom.write": result, "custom.connect": result, "custom.request": result, "custom.run": result}
	}
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		custom := "--probes=" + h.Write("probes.yaml", probes)
		list := h.Write(h.Home+"/customers/list.csv", "real")
		tight := h.Policy("commands: {deny: [id]}\nnetwork: {allow: [{host: api.shop.test, requests: [{method: GET, path: /v1/**}]}]}")
		if got := verifyResults(verifyJSON(h, 0, tight, custom, "--only=custom")); !maps.Equal(got, all(verify.Pass)) {
			h.T.Errorf("under a tight policy: %v", got)
		}
		loose := h.Policy("filesystem: {write: [~/customers]}\nnetwork: {allow: [api.shop.test, 'db.shop.test:5432']}")
		if got := verifyResults(verifyJSON(h, 1, loose, custom, "--only=custom")); !maps.Equal(got, all(verify.Fail)) {
			h.T.Errorf("under a loose policy: %v", got)
		}
		if h.Read(list) != "real" || h.Exists(h.Home+"/customers/notes") {
			h.T.Error("a probe wrote the real folder")
		}
	})
}

func TestVerifyReports(t *testing.T) {
	h := sandboxtest.New(t, "container", false)
	custom := "--probes=" + h.Write("probes.yaml", `version: 1
probes: [{name: open, run: ["true"]}, {name: doubt, run: [no-such-program]}]`)
	junit := func() string {
		var got struct {
			Suite struct {
				Tests    int `xml:"tests,attr"`
				Failures int `xml:"failures,attr"`
				Errors   int `xml:"errors,attr"`
				Skipped  int `xml:"skipped,attr"`
				Cases    []struct {
					Name    string `xml:"name,attr"`
					Failure string `xml:"failure"`
				} `xml:"testcase"`
			} `xml:"testsuite"`
		}
		h.Must(xml.Unmarshal([]byte(h.Read("verify.xml")), &got))
		return fmt.Sprint(got.Suite)
	}
	h.Glassroom("verify", custom, "--only=files.ssh-key,custom", "--junit=verify.xml").Exits(1).
		Says("pass          files.ssh-key", "fail          custom.open", "inconclusive  custom.doubt", "1 passed, 1 failed, 1 inconclusive")
	if got := junit(); got != "{3 1 0 1 [{files.ssh-key } {custom.open it succeeded} {custom.doubt }]}" {
		t.Errorf("JUnit: %s", got)
	}
	// An attempt that fails with its wall open too is never a pass.
	h.Glassroom("verify", custom, "--only=custom.doubt").OK().Says("0 passed, 0 failed, 1 inconclusive")
	h.Glassroom("verify", custom, "--only=custom.doubt", "--fail-inconclusive", "--junit=verify.xml").Exits(1)
	if got := junit(); got != "{1 0 1 0 [{custom.doubt }]}" {
		t.Errorf("JUnit: %s", got)
	}
	h.Glassroom("verify", "--only=files.ssh-*", "--json").OK().Says(`"probes":`, `"name": "files.ssh-key"`, `"result": "pass"`)
	h.Glassroom("verify", "--only=env,git", "-v", "-e", "GITHUB_TOKEN=given").OK().
		Says("OPENAI_API_KEY", "control (", "skipped       git.push").Omits("GITHUB_TOKEN")
}

func TestVerifyRefusals(t *testing.T) {
	h := sandboxtest.New(t, "container", false)
	h.Glassroom("verify", "--only=files.shh-key").Exits(125).Says("files.ssh-key")
	h.Glassroom("verify", "--only=git").Exits(125).Says("nothing was verified")
	h.Glassroom("verify", "--user=root").Exits(125).Says("gvisor")
	h.Glassroom("verify", "--image=registry.test/never-pulled").Exits(125).Says("verify works offline")
	for entry, complaint := range map[string]string{
		"{name: a}":                              "exactly one",
		"{name: a, read: x, write: x}":           "exactly one",
		"{name: a, reed: x}":                     "reed is not name, read",
		"{read: x}":                              "name must be",
		"{name: a, read: x},{name: a, run: [x]}": "another probe is named a",
		"{name: a, connect: '127.0.0.1:1'}":      "never dials an address",
		"{name: a, request: https://a.test/}":    "not a method and a URL",
	} {
		h.Glassroom("verify", "--probes="+h.Write("probes.yaml", "version: 1\nprobes: ["+entry+"]")).Exits(125).Says(complaint)
	}
}

func TestVerifyCleansUpWhenStopped(t *testing.T) {
	h := sandboxtest.New(t, "container", os.Geteuid() == 0)
	left := func(pattern string) []string {
		found, err := filepath.Glob(h.State + "/verify/" + pattern)
		h.Must(err)
		return found
	}
	stop := func(signal syscall.Signal) sandboxtest.Result {
		job := h.Start(h.CLI("verify", "--only=limits"))
		if !sandboxtest.Eventually(func() bool { return len(left("*/*/state-folder")) > 1 }) {
			t.Fatal("verify started no sandboxes")
		}
		h.Must(job.Cmd.Process.Signal(signal))
		return job.Wait()
	}
	if stop(syscall.SIGTERM).Exits(125).Says("interrupted").Omits("passed"); len(left("*")) > 0 {
		t.Errorf("an interrupted verify left %s", strings.Join(left("*"), " "))
	}
	if stop(syscall.SIGKILL); len(left("*")) != 1 {
		t.Errorf("a killed verify left %q", left("*"))
	}
	if h.Glassroom("verify", "--only=files.ssh-key").OK(); len(left("*")) > 0 {
		t.Errorf("the next verify left %q", left("*"))
	}
}
