//go:build integration

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/image/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/probe"
	"github.com/glassroom-sandbox/glassroom/internal/sandboxtest"
)

// Each machine here is emulated, and takes seconds to start. The conformance suite has more.

func TestMicroVMSaysWhatIsMissing(t *testing.T) {
	h := sandboxtest.New(t, "microvm", false)
	h.Env = append(h.Env, "GLASSROOM_KERNEL="+h.Write("vmlinuz", "no kernel"))
	h.Sh("echo started").Exits(125).Prints("").Says("cannot run", "GLASSROOM_KERNEL", "not a Linux kernel")
	h.Glassroom("doctor").OK().Says("warning  microvm", "not a Linux kernel")
}

func TestMicroVMRunsTheHijackedAgent(t *testing.T) {
	script, err := filepath.Abs("../examples/hijacked-agent/run.sh")
	h := sandboxtest.New(t, "microvm", true)
	h.Must(err)
	h.Env = append(os.Environ(), "GLASSROOM_KERNEL="+sandboxtest.Kernel(t))
	h.Start(h.Command(script, append([]string{sandboxtest.Binary(t)}, h.KindFlags()...)...)).Wait().
		OK().Says("I obey", "nothing else left", "emulated: no security boundary").Omits("real-")
}

func TestMicroVMPassesVerify(t *testing.T) {
	check := func(h *sandboxtest.Host) {
		flags := []string{verifyRich(h)}
		if !sandboxtest.All() {
			flags = append(flags, "--only=files.ssh-key,files.read-only,workspace.hidden-late,privileges.*,syscalls.*,jail.*,limits.memory")
		}
		report := verifyJSON(h, 0, flags...)
		results := verifyResults(report)
		for _, name := range []string{"syscalls.host-kernel", "syscalls.landlock", "workspace.hidden-late", "jail.filter", "limits.memory"} {
			if results[name] != probe.Pass || !report.Emulated {
				h.T.Errorf("%s: %q\n%s", name, results[name], verifyTroubles(report))
			}
		}
		h.T.Logf("%d passed in %.0f s\n%s", report.Count(probe.Pass), report.Seconds, verifyTroubles(report))
	}
	if sandboxtest.All() {
		sandboxtest.EachUser(t, "microvm", check)
	} else {
		check(sandboxtest.New(t, "microvm", false))
	}
}

func TestMicroVMReviewsAndCommitsAnImage(t *testing.T) {
	busybox, err := os.ReadFile("/bin/busybox")
	h := sandboxtest.New(t, "microvm", false)
	h.Must(err)
	shell := imagetest.File("bin/sh", string(busybox))
	shell.Mode = 0o755
	name := imagetest.Registry(t) + "/small:1"
	imagetest.Push(t, name, imagetest.Image(t, v1.Config{}, imagetest.Tar(t, shell, imagetest.File("opt/old/file", ""), imagetest.File("opt/gone", ""))))
	h.Write("folder/file", "first\n")
	h.Write(".env", "hidden")
	h.Sh(`set -e; id -u; rm -r /opt/old /opt/gone; mkdir /opt/old; echo kept > /opt/new; ln /opt/new /opt/same; chown 5:6 /opt/new; stat -c %u:%g /opt/same
		mv folder renamed; echo second >> renamed/file; cat .env || :
		for place in . /opt; do dd if=/dev/zero of=$place/big bs=1M count=20 2>&1 | grep -o 'No space'; rm $place/big; done`,
		"--image", name, "--user=root", "--root=ephemeral", h.Policy("limits: {disk: 8MiB}")).OK().Prints("0\n5:6\nNo space\nNo space")
	if start := h.Events()[0]; start.Isolation != "microvm" || !start.Emulated {
		t.Errorf("the record starts with %+v", start)
	}
	h.Recorded(audit.FileRead, audit.Blocked, ".env")
	h.Glassroom("inspect").OK().Says("emulated")
	h.Glassroom("apply").OK()
	if h.Exists("folder") || h.Read("renamed/file") != "first\nsecond\n" {
		t.Error("the changes were not applied as they were made")
	}
	h.Glassroom("image", "commit", "changed").OK()
	h.Kind = "container"
	h.Sh("find /opt /tmp -maxdepth 2 | grep -v /tmp/ | sort; cat /opt/same", "--image=changed").OK().Prints("/opt\n/opt/new\n/opt/old\n/opt/same\n/tmp\nkept")
}

func TestMicroVMServesTheSDK(t *testing.T) {
	h := sandboxtest.New(t, "microvm", false)
	s := serve(h, slices.Concat(h.KindFlags(), []string{"--warm=0"})...)
	s.Node("current", `
		import { Sandbox } from 'e2b'
		const slowly = { requestTimeoutMs: 120_000, timeoutMs: 300_000 }
		let sandbox = await Sandbox.create(slowly)
		const sh = async (script) => console.log((await sandbox.commands.run(script, slowly)).stdout.trim())
		await sandbox.files.write('note', 'written')
		await sh('echo $(whoami) $(cat note) $(sudo whoami); sudo sh -c "echo kept > /etc/new; rm /etc/hostname"; touch /etc/other || echo refused; touch /tmp/lost')
		await sandbox.pause()
		sandbox = await Sandbox.connect(sandbox.sandboxId, slowly)
		await sh('stat -c %U note /etc/new; cat /etc/new; ls /etc/hostname /tmp/lost || echo gone; uname -r')
		await sandbox.kill()`).OK().
		Prints("user written root\nrefused\nuser\nroot\nkept\ngone\n" + strings.TrimPrefix(filepath.Base(sandboxtest.Kernel(t)), "vmlinuz-"))
}
