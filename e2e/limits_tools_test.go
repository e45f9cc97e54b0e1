//go:build integration

package e2e

import (
	"runtime"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestSDKIsToldOfAKillForMemory(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	serve(h, "--memory=256MiB", "--warm=0", "--env=GLASSROOM_IPYTHON=0").eachSDK(func(s *server, sdk string) {
		s.Node(sdk, `
import assert from "node:assert/strict";
import { CommandExitError, Sandbox } from "@e2b/code-interpreter";

let sandbox = await Sandbox.create();
await sandbox.files.write("/tmp/note", "kept");
const hog = () => assert.rejects(sandbox.commands.run("`+limitsHog("500M")+`"),
  (e) => e instanceof CommandExitError && e.exitCode === 137 && /dd .* was killed: out of memory/.test(e.message));
await hog();
assert.match((await sandbox.runCode("x = b'x' * (500 << 20)")).error.value, /out of memory/);
assert.equal((await sandbox.runCode("1 + 1")).text, "2");
await (sandbox.pause ?? sandbox.betaPause).call(sandbox);
sandbox = await Sandbox.connect(sandbox.sandboxId);
await hog();
assert.equal(await sandbox.files.read("/tmp/note"), "kept");
await sandbox.kill();
`).OK()
	})
}

func TestAWatchpointFiresOrIsRefused(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the debug registers are x86's")
	}
	h := sandboxtest.New(t, "gvisor", false)
	h.Write("watched.c", "int x; int main() { x = 7; return 0; }\n")
	h.HostSh("gcc -g -o watched watched.c")
	h.Sh(`gdb -q -batch -ex 'break main' -ex run -ex 'watch x' -ex continue \
		-ex delete -ex 'set can-use-hw-watchpoints 0' -ex 'watch x' -ex continue ./watched`).
		Says("Couldn't write debug register: Operation not supported", "New value = 7")
}

func TestAMachineSurvivesItsMemoryLimit(t *testing.T) {
	h := sandboxtest.New(t, "microvm", false)
	box := serve(h, append(h.KindFlags(), "--memory=128MiB", "--warm=0")...).Create("")
	// The hog has to fit the machine, or Linux refuses it outright.
	limitsServedKill(box, "echo kept > /tmp/note; dd if=/dev/zero of=/dev/shm/big bs=1M count=200; exec "+limitsHog("100M"), "128MiB", true)
	if got := box.Sh("cat /tmp/note"); got != "kept" {
		t.Errorf("afterwards the sandbox says %q", got)
	}
}
