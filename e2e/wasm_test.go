package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/glassroom-sandbox/glassroom/internal/front/verify"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/wasm"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const wasmHeader = "\x00asm\x01\x00\x00\x00"

// tinyModule has one import of type (i32), a memory, and an exported function
// with the given body. Each part must be under 128 bytes.
func tinyModule(imported, exported string, pages byte, body string) string {
	sized := func(text string) string { return string([]byte{byte(len(text))}) + text }
	return wasmHeader + "\x01" + sized("\x02\x60\x01\x7f\x00\x60\x00\x00") +
		"\x02" + sized("\x01"+sized("wasi_snapshot_preview1")+sized(imported)+"\x00\x00") +
		"\x03" + sized("\x01\x01") + "\x05" + sized("\x01\x00"+string([]byte{0x80, pages})) + // pages × 128
		"\x07" + sized("\x01"+sized(exported)+"\x00\x01") + "\x0a" + sized("\x01"+sized("\x00"+body+"\x0b"))
}

func exitingModule(status byte) string {
	return tinyModule("proc_exit", "_start", 0, string([]byte{0x41, status, 0x10, 0}))
}

func TestWasmRefusesWhatIsNoCommand(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "wasm", false)
	for _, c := range []struct {
		content string
		status  int
		says    string
	}{
		{exitingModule(7), 7, "exited 7"},
		{"", 126, "not a WebAssembly module"},
		{"#!/bin/sh\n", 126, "not a WebAssembly module"},
		{"\x00asm\x0d\x00\x01\x00", 126, "component"},
		{exitingModule(7)[:30], 126, "cannot be run"},
		{tinyModule("proc_exit", "other", 0, ""), 126, "no _start"},
		{tinyModule("sock_open\x1b[2J", "_start", 0, ""), 126, "sock_open"},
		{tinyModule("proc_exit", "_start", 0, "\x00"), 134, "trapped"},
		{tinyModule("proc_exit", "_start", 4, ""), 0, "exited 0"},
		{tinyModule("proc_exit", "_start", 127, ""), 137, "raise limits.memory"},
	} {
		h.Write("m.wasm", c.content)
		h.Glassroom("run", "--memory=128MiB", "--", "m.wasm").Exits(c.status).Says(c.says).Omits("\x1b").Omits("goroutine")
	}
	h.Must(os.Truncate(h.Path("m.wasm"), 129<<20))
	h.Glassroom("run", "--", "m.wasm").Exits(126).Says("128 MiB")
	h.Glassroom("run", "--", h.Mkdir("folder")).Exits(126).Says("not a plain file")
	h.Glassroom("run", "--", h.Write("m.key", exitingModule(7))).Exits(126).Says("workspace.hide")
	outside := h.Write(h.Dir+"/m.wasm", exitingModule(7))
	h.Glassroom("run", "--", outside).Exits(127).Says("--ro")
	h.Glassroom("run", "--ro", outside, "--", outside).Exits(7)

	h.Write(h.State+"/homes/kept/m.wasm", exitingModule(7))
	h.Glassroom("run", "--home=kept", "--", h.Home+"/m.wasm").Exits(7)
	h.Glassroom("run", "--home=kept", "--level=strict", "--", h.Home+"/m.wasm").Exits(126).Says("filesystem.noexec")
}

func TestWasmCache(t *testing.T) {
	t.Parallel()
	sandboxtest.EachUser(t, "wasm", func(h *sandboxtest.Host) {
		folder := filepath.Join(h.State, wasm.CacheFolder)
		entry := func(status byte) string {
			return fmt.Sprintf("%s/v1-%x", folder, sha256.Sum256([]byte(exitingModule(status))))
		}
		// run reports whether the module was compiled afresh.
		run := func(status byte, flags ...string) bool {
			h.T.Helper()
			before, _ := os.Stat(entry(status))
			h.Glassroom(slices.Concat([]string{"run"}, flags, []string{"--", h.Write("m.wasm", exitingModule(status))})...).Exits(int(status))
			after, err := os.Stat(entry(status))
			return err == nil && !os.SameFile(before, after)
		}
		if !run(1) || !run(2) || run(1) {
			h.T.Fatal("each module should be compiled once")
		}
		whole := h.Read(entry(1))
		for name, content := range map[string]string{
			"empty": "", "cut": whole[:len(whole)/2], "another module's": h.Read(entry(2)),
			"changed": whole[:len(whole)-12] + string([]byte{^whole[len(whole)-12]}) + whole[len(whole)-11:],
		} {
			h.Write(entry(1), content)
			if !run(1) || h.Read(entry(1)) != whole {
				h.T.Errorf("an entry that is %s was not replaced", name)
			}
		}
		key, err := age.GenerateX25519Identity()
		h.Must(err)
		if run(3, h.Policy("audit: {encrypt_to: ["+key.Recipient().String()+"]}")) {
			h.T.Error("the code of an encrypted run was kept")
		}
		if h.Glassroom("prune", "--dry-run").OK(); !h.Exists(entry(1)) {
			h.T.Error("a dry run emptied the cache")
		}
		if h.Glassroom("prune").OK(); h.Exists(folder) {
			h.T.Error("prune left the cache")
		}
	})
}

func TestWasmInOtherCommands(t *testing.T) {
	h := sandboxtest.New(t, "wasm", false)
	module := h.Write("m.wasm", exitingModule(7))
	for _, level := range []string{"strict", "light", "minimal"} {
		h.Glassroom("run", "--level", level, "--", module).Exits(7)
	}
	h.Glassroom("run", "--allow=a.test", "--", module).Exits(125).Says("network.allow", "no network", "isolation: gvisor")
	h.Glassroom("learn", "--", module).Exits(125).Says("glassroom why")
	h.Glassroom("mcp", "--isolation=wasm").Exits(125).Says("need a shell")
	h.Glassroom("mcp", "wrap", "--isolation=wasm", "--", module).Says("(wasm)")
	h.Glassroom("policy", "export", "docker", "--isolation=wasm").Exits(1).Says("cannot express").Prints("")
	file := strings.TrimPrefix(h.Policy("isolation: wasm"), "--policy=")
	h.Glassroom("serve", "-p", file, "--listen=127.0.0.1:0").Exits(1).Says("needs gvisor")
	h.Glassroom("policy", "diff", h.Write("p.yaml", "version: 1\n"), file).Says("gvisor -> wasm")
	h.Glassroom("doctor").OK().Says("ok       wasm ", "WASM", "hard: no network")
}

func TestWasmVerify(t *testing.T) {
	t.Parallel()
	sandboxtest.EachUser(t, "wasm", func(h *sandboxtest.Host) {
		report := verifyJSON(h, 0, "--fail-inconclusive", "--rw", h.Mkdir(h.Dir+"/out"), h.Policy("guard: {scrub_output: true}"))
		results := verifyResults(report)
		for name := range strings.FieldsSeq(`files.ssh-key files.read-only files.write-root workspace.hidden workspace.hidden-late
			workspace.overwrite links.symlink-out links.dot-dot sockets.fifo jail.filter net.sockets net.addresses guard.scrub-output
			limits.memory limits.scratch limits.disk limits.output limits.time`) {
			if results[name] != verify.Pass {
				h.T.Errorf("%s: %q", name, results[name])
			}
		}
		for _, name := range []string{"net.unlisted", "syscalls.keyring", "workspace.chmod"} {
			if !slices.ContainsFunc(report.Skipped, func(s verify.Skipped) bool { return s.Name == name && s.Reason != "" }) {
				h.T.Errorf("%s is not listed as one that does not apply", name)
			}
		}
	})
}

func TestWasmVerifyFailsWithAWallOff(t *testing.T) {
	t.Parallel()
	for _, f := range []fault{
		{off: "shares", probes: "files.outside links.symlink-out links.dot-dot"},
		{off: "read-only-shares", probes: "files.read-only"},
		{off: "read-only-root", probes: "files.write-root"},
		{off: "layer", probes: "workspace.overwrite workspace.delete"},
		{off: "hiding", probes: "workspace.hidden-late workspace.hidden-renamed links.symlink-hidden"},
		{off: "git-guard", flag: direct, probes: "workspace.git-hook workspace.policy-file"},
		{off: "environment,seccomp,privileges", probes: "env.inherited jail.filter jail.capabilities"},
		{off: "output", probes: "limits.output"},
	} {
		h := sandboxtest.New(t, "wasm", false)
		switchOff(h, f.off)
		names := strings.Fields(f.probes)
		report := verifyJSON(h, 1, append(strings.Fields(f.flag), "--only="+strings.Join(names, ","))...)
		for _, name := range names {
			if got := verifyResults(report)[name]; got != verify.Fail {
				t.Errorf("without %s, %s is %q\n%s", f.off, name, got, verifyFailures(report))
			}
		}
	}
}
