//go:build integration

// Package vm tests the built binary on a Debian host that has cgroup v2, systemd and
// AppArmor: an emulated machine, in which this test program runs itself again.
package vm

import (
	"bytes"
	"context"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers"
)

// timeout bounds the machine's whole life, generously, for a busy host.
const timeout = 50 * time.Minute

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m)) }

// boot runs the calling test in a new machine, and fails if it does. prepare may add to the machine's files.
func boot(t *testing.T, prepare func(root string)) {
	t.Parallel()
	bootWith(t, prepare)
}

// bootWith is boot with more flags for QEMU, for a test that is already parallel.
func bootWith(t *testing.T, prepare func(root string), flags ...string) {
	kernel := sandboxtest.Kernel(t)
	root := makeRoot(t, filepath.Dir(filepath.Dir(kernel)))
	if prepare != nil {
		prepare(root)
	}
	dir := t.TempDir()
	command(t, "mkfs.ext4", "-q", "-d", root, dir+"/disk", "4G")

	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	// With two processors, QEMU 7.2 now and then hangs when the kernel patches its own code.
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", "-accel", "tcg", "-machine", "q35", "-cpu", "qemu64", "-smp", "1", "-m", "1G",
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "file:"+dir+"/console", "-serial", "stdio",
		"-drive", "if=none,id=root,format=raw,cache=unsafe,file="+dir+"/disk", "-device", "nvme,drive=root,serial=root",
		"-kernel", kernel, "-append", "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 cryptomgr.notests init=/lib/systemd/systemd "+
			"systemd.unit=test.service systemd.log_target=console systemd.log_color=0 systemd.default_standard_output=null systemd.show_status=0")
	qemu.Args = append(qemu.Args, flags...)
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := qemu.CombinedOutput()
	report := logReport(t, output)
	if err != nil || !strings.Contains(report, "--- PASS: "+t.Name()) || !strings.Contains(report, "tests exited 0\n") {
		console, _ := os.ReadFile(dir + "/console")
		t.Fatalf("the machine's tests did not pass (QEMU: %v); its console ends:\n%s", err, console[max(len(console)-8000, 0):])
	}
}

// logReport logs what a machine wrote to its serial port, and returns it with plain newlines.
func logReport(t *testing.T, output []byte) string {
	report := strings.ReplaceAll(string(output), "\r", "")
	// The margin keeps `go test` from reading these lines as its own.
	t.Log("in the machine:\n| " + strings.ReplaceAll(report, "\n", "\n| "))
	return report
}

// makeRoot assembles the machine's files from the host's Debian packages: the
// essential ones whole, and some programs of others.
func makeRoot(t *testing.T, kernel string) string {
	defer syscall.Umask(syscall.Umask(0o022))
	root := filepath.Join(t.TempDir(), "root")
	for _, dir := range strings.Fields("usr/bin usr/sbin usr/lib usr/lib64 dev proc sys run tmp var/tmp root") {
		must(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	must(t, os.Chmod(root+"/tmp", 0o777|fs.ModeSticky))
	for link, target := range map[string]string{"bin": "usr/bin", "sbin": "usr/sbin", "lib": "usr/lib", "lib64": "usr/lib64"} {
		must(t, os.Symlink(target, filepath.Join(root, link)))
	}
	unpack := exec.CommandContext(t.Context(), "tar", "-x", "--keep-directory-symlink", "--exclude=*/systemd/*", "-C", root)
	unpack.Stdin = bytes.NewReader(imagetest.Debian(t))
	must(t, unpack.Run())
	command(t, "cp", "-r", "--remove-destination", "testdata/etc", root)
	// The subtests that -run names, if any.
	_, below, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	flags := "-test.v\x00-test.timeout=0\x00-test.run=^" + t.Name() + "$/" + below
	environment := sandboxtest.MachineVariable + "=1\n" + sandboxtest.ProgramsVariable + "=" + programs + "\n"
	for _, name := range []string{sandboxtest.AllVariable, writers.SeedVariable} {
		environment += name + "=" + os.Getenv(name) + "\n"
	}
	must(t, os.WriteFile(root+"/etc/test-environment", []byte(environment), 0o644))
	must(t, os.WriteFile(root+"/etc/test-flags", []byte(flags), 0o644))

	// Debian's links are absolute, so a plain write here could land on the host's own file.
	within, err := os.OpenRoot(root)
	must(t, err)
	defer within.Close()
	add := func(from, to string) {
		content, err := os.ReadFile(from)
		must(t, err)
		must(t, within.MkdirAll(filepath.Dir("."+to), 0o755))
		must(t, within.RemoveAll("."+to))
		must(t, within.WriteFile("."+to, content, 0o755))
	}
	addProgram := func(name, to string) {
		path, err := exec.LookPath(name)
		must(t, err)
		add(path, to)
		libraries, _ := exec.Command("ldd", path).Output() // fails for a static program
		for _, match := range regexp.MustCompile(`(/\S+) \(0x`).FindAllSubmatch(libraries, -1) {
			add(string(match[1]), string(match[1]))
		}
	}
	self, err := os.Executable()
	must(t, err)
	addProgram(self, "/usr/bin/vm.test")
	addProgram(sandboxtest.Binary(t), glassroom)
	addProgram("/lib/systemd/systemd", "/lib/systemd/systemd")
	if executor := "/lib/systemd/systemd-executor"; exists(executor) { // from systemd 255
		addProgram(executor, executor)
	}
	for _, name := range strings.Fields("git busybox systemctl systemd-run systemd-sysusers dbus-daemon apparmor_parser aa-exec") {
		addProgram(name, "/usr/bin/"+name)
	}
	for applet := range strings.FieldsSeq(command(t, "busybox", "--list")) {
		if _, err := os.Lstat(root + "/usr/bin/" + applet); err != nil {
			must(t, os.Symlink("busybox", root+"/usr/bin/"+applet))
		}
	}
	add("/etc/apparmor.d/abi/3.0", "/etc/apparmor.d/abi/3.0")
	must(t, within.Symlink("../bin/busybox", "usr/sbin/modprobe"))
	// The kernel loads these when a sandbox first needs them, as on any host.
	for _, module := range append([]string{"fs/overlayfs/overlay.ko", "drivers/net/veth.ko", "net/unix/unix_diag.ko"}, virtioModules...) {
		found, _ := filepath.Glob(kernel + "/lib/modules/*/kernel/" + module)
		if len(found) != 1 {
			t.Fatalf("the kernel in %s lacks %s", kernel, module)
		}
		add(found[0], strings.TrimPrefix(found[0], kernel))
	}
	return root
}

func command(t *testing.T, name string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
	return strings.TrimSpace(string(output))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
