//go:build integration

package bootimage

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/qemu"
)

// QEMU's own firmware for microvm is SeaBIOS. Debian's is qboot, which keeps its tables elsewhere.
func TestTheInitramfsSparesTheTablesOfSeaBIOS(t *testing.T) {
	program, err := qemu.Find(os.Getenv("PATH"))
	must(t, err)
	// With its headers, this all but fills a page. It has no first program, so the kernel gives up once it has booted.
	unlucky, err := archive(nil, []module{{name: "filler", code: make([]byte, 3500)}})
	must(t, err)
	m := qemu.Machine{
		Kernel: debianKernel(t).path, Initramfs: t.TempDir() + "/initramfs", Init: Init, MemoryMiB: 2048, Emulate: true, TimerKHz: 2_000_000,
	}
	must(t, os.WriteFile(m.Initramfs, unlucky, 0o600))
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	args := append(m.Board(), "-bios", "/usr/share/seabios/bios-microvm.bin", "-device", "virtio-serial-device")
	args[slices.Index(args, "-append")+1] += " loglevel=7"
	out, err := exec.CommandContext(ctx, program.Path, args...).CombinedOutput()
	for _, want := range []string{"ACPI: Interpreter enabled", "Run " + Init} {
		if !bytes.Contains(out, []byte(want)) {
			t.Fatalf("no %q (%v) in:\n%s", want, err, out)
		}
	}
}
