//go:build integration && slow

package vm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// arm64Core is the part of the conformance suite that depends most on the processor:
// system call numbers, seccomp filters, signals, the dynamic loader and mapped memory.
var arm64Core = strings.Fields(`
	TestSignalsReachTheCommand TestTerminal TestForward TestMappedWritesSurviveAKill
	TestNoPrivileges TestDeniedSyscalls TestOnlyGrantedFilesExist TestNoSetIDFileReachesTheHost TestCannotTypeIntoTheCallersTerminal
	TestCommandAllowlist TestFilesAndProcessesAreRecorded TestRefusedSyscallsAreRecorded`)

// arm64Script runs the core as an ordinary user, and one of its tests as root too.
const arm64Script = `export %[1]s=1 %[2]s=%[3]s
suite() { %[4]s=$1 %[5]s -test.v -test.parallel=1 -test.timeout=0 -test.run="^($2)\$"; }
suite user '%[6]s' && suite root TestNoPrivileges
echo "tests exited $? on $(uname -m)"
`

// TestOnArm64 runs the arm64 build on an emulated arm64 processor, with Debian's kernel and programs.
func TestOnArm64(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	root := dir + "/root"
	makeArm64Root(t, root)
	kernels, _ := filepath.Glob(root + "/boot/vmlinuz-*")
	if len(kernels) != 1 {
		t.Fatalf("found the kernels %q, and wanted one", kernels)
	}
	command(t, "mkfs.ext4", "-q", "-d", root, dir+"/disk", "4G")

	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	qemu := exec.CommandContext(ctx, "qemu-system-aarch64", "-accel", "tcg", "-machine", "virt", "-cpu", "neoverse-n1", "-smp", "1", "-m", "2G",
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-drive", "if=none,id=root,format=raw,cache=unsafe,file="+dir+"/disk", "-device", "nvme,drive=root,serial=root",
		"-kernel", kernels[0], "-append", "root=/dev/nvme0n1 rootwait rw console=ttyAMA0 quiet panic=-1 cryptomgr.notests init=/init")
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := qemu.CombinedOutput()
	report := logReport(t, output)
	if err != nil || !strings.Contains(report, "tests exited 0 on aarch64\n") {
		t.Fatalf("the machine's tests did not pass (QEMU: %v)", err)
	}
	for _, name := range arm64Core {
		for _, kind := range []string{"gvisor", "container"} {
			if !strings.Contains(report, "--- PASS: "+name+"/"+kind) {
				t.Errorf("%s did not run on %s", name, kind)
			}
		}
	}
}

// makeArm64Root copies the packages that arm64.txt lists, and adds the suite and the programs that it runs.
func makeArm64Root(t *testing.T, root string) {
	debian := os.Getenv("GLASSROOM_TOOLS") + "/arm64/arm64"
	if !exists(debian) {
		t.Fatalf("%s is missing; run this through `make slow`", debian)
	}
	script := fmt.Sprintf(arm64Script, sandboxtest.MachineVariable, sandboxtest.ProgramsVariable, programs,
		sandboxtest.UserVariable, suite, strings.Join(arm64Core, "|"))
	command(t, "cp", "-a", debian, root)
	command(t, "cp", "testdata/arm64-init", root+"/init")
	command(t, "cp", "testdata/etc/passwd", "testdata/etc/group", root+"/etc")
	must(t, os.WriteFile(root+"/etc/test-command", []byte(script), 0o644))

	const conformance = "../../internal/isolation/conformance"
	cross := func(args ...string) { command(t, "env", append([]string{"GOARCH=arm64", "CGO_ENABLED=0"}, args...)...) }
	cross("../../packaging/build", root+programs+"/glassroom/glassroom")
	cross("go", "build", "-o", root+programs+"/attempt/attempt", conformance+"/attempt")
	cross("go", "test", "-c", "-o", root+suite, conformance)
	command(t, "chmod", "-R", "a+rX", root+"/opt", root+"/etc")
	command(t, "chmod", "1777", root+"/tmp", root+"/var/tmp")
}
