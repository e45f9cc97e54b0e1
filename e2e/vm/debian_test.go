//go:build integration

package vm

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const (
	suite    = "/usr/bin/conformance.test"
	programs = "/opt/programs"
)

// TestAsADebianUser is the host that most users have: a login, with the cgroups that systemd delegates to it.
func TestAsADebianUser(t *testing.T) {
	part := []string{"TestNoPrivileges", "TestTerminal"}
	if !sandboxtest.InMachine() {
		boot(t, func(root string) {
			command(t, "go", "test", "-c", "-o", root+suite, "../../internal/isolation/conformance")
			sandboxtest.Build(t, "internal/isolation/conformance/attempt")
			command(t, "mkdir", "-p", root+"/opt")
			command(t, "cp", "-a", sandboxtest.Programs(), root+programs)
			addPackage(t, root)
		})
		return
	}
	command(t, "depmod")
	command(t, "systemctl", "start", manager)
	if !t.Run("package", testPackage) {
		return
	}
	t.Run("jail-profile", testJailProfile)
	t.Run("exported-profile", testExportedProfile)
	t.Run("delegated-limits", testDelegatedLimitsAreEnforced)
	t.Run("conformance", func(t *testing.T) {
		// The tests of wasm build their modules, and this machine has no Go.
		output, err := exec.CommandContext(t.Context(), "systemd-run", "--wait", "--pipe", "--quiet", "--uid=tester", "--slice="+userSlice,
			"--setenv=PATH=/usr/bin", "--setenv="+sandboxtest.AllVariable, "--setenv="+sandboxtest.ProgramsVariable+"="+programs,
			"--setenv="+sandboxtest.MachineVariable,
			suite, "-test.v", "-test.parallel=1", "-test.timeout=0", "-test.skip=Wasm", "-test.run="+strings.ReplaceAll(sandboxtest.Part(part...), "$", "$$")).CombinedOutput()
		t.Log("\n" + string(output))
		for _, name := range part {
			for _, kind := range sandboxtest.Kinds {
				if err != nil || !strings.Contains(string(output), "--- PASS: "+name+"/"+kind) {
					t.Fatalf("%s did not pass on %s, or another test failed: %v", name, kind, err)
				}
			}
		}
	})
}

// The kernel's own counters say that it, and no watchdog, enforced each limit.
func testDelegatedLimitsAreEnforced(t *testing.T) {
	h := host(t, "container", false)
	job := h.StartSh(`(for i in $(seq 40); do sleep 600 & done) 2>/dev/null; echo forked; while :; do :; done`,
		h.Policy("limits: {cpus: 0.5, processes: 20}"))
	job.Await("forked")
	found := sandboxCgroups()
	if len(found) != 1 || !strings.Contains(found[0], "/"+manager+"/") {
		t.Fatalf("the sandbox has the cgroups %q", found)
	}
	throttled := func() bool {
		stat := h.Read(found[0] + "/cpu.stat")
		return strings.Contains(stat, "nr_throttled") && !strings.Contains(stat, "nr_throttled 0\n")
	}
	if !sandboxtest.Eventually(throttled) {
		t.Errorf("it was never slowed:\n%s", h.Read(found[0]+"/cpu.stat"))
	}
	if processes := len(strings.Fields(h.Read(found[0] + "/cgroup.procs"))); processes < 10 || processes > 30 {
		t.Errorf("it has %d processes", processes)
	}
	h.Glassroom("kill").OK()
	job.Wait()
	caller{}.runsOutOfMemory(h)
}
