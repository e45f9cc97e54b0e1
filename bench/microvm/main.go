// Command microvm times a cold `true` in a microVM, beside bare QEMU booting the
// same kernel, on the same board, to an init that exits at once. It runs on the
// host, as any user.
package main

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strconv"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/bootimage"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/qemu"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func main() {
	kvm := flag.Bool("kvm", false, "use KVM, and not emulation")
	rounds := flag.Int("rounds", 5, "how often each is started")
	kit.Main("microvm", func(l *kit.Lab) error { return compare(l, !*kvm, *rounds) })
}

// kernel is the one that the caller names, or else the one that `make bench` unpacks.
func kernel() string {
	unpacked, _ := filepath.Glob(os.Getenv("GLASSROOM_TOOLS") + "/kernel/*/boot/vmlinuz-*")
	if named := os.Getenv(bootimage.Variable); named != "" || len(unpacked) == 0 {
		return named
	}
	return unpacked[0]
}

// bareBoot returns QEMU's command line, and the kernel that it boots.
func bareBoot(dir string, emulate bool) ([]string, bootimage.Image, error) {
	program, err := qemu.Find(os.Getenv("PATH"))
	image, imageErr := bootimage.Open(kernel(), dir)
	empty, emptyErr := bootimage.Empty()
	m := microvm.Board(emulate, 2, int64(policy.Default(policy.Standard).Limits.Memory))
	m.Kernel, m.Initramfs = image.Kernel, dir+"/empty"
	return append([]string{program.Path}, m.Board()...), image, errors.Join(err, imageErr, emptyErr, os.WriteFile(m.Initramfs, empty, 0o600))
}

func compare(l *kit.Lab, emulate bool, rounds int) error {
	bare, image, err := bareBoot(l.Dir, emulate)
	if err = errors.Join(err, os.Mkdir(l.Dir+"/project", 0o755)); err != nil {
		return err
	}
	start := func(proof string, argv ...string) kit.Step {
		return kit.Step{Do: func() error {
			cmd := l.Command(l.Dir+"/project", argv...)
			cmd.Env = append(cmd.Env, bootimage.Variable+"="+image.Kernel)
			return kit.Run(cmd, proof)
		}}
	}
	times, err := kit.Turns(rounds,
		start("exited 0", l.Glassroom, "run", "--isolation=microvm", "--emulate="+strconv.FormatBool(emulate), "--cpus=2", "--", "true"),
		start("empty init", bare...))
	if err != nil {
		return err
	}
	work := "Cold start, `microvm`"
	if emulate {
		work += ", emulated"
	}
	l.Compare(work, times[0], "bare QEMU", times[1], "ms", kit.AtMost(1.5))
	return nil
}
