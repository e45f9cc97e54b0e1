// Command microvm times a cold `true` in a microVM, beside bare QEMU booting the
// same kernel, on the same board, to an init that exits at once. It runs on the
// host, as any user, and exits 1 if the sandbox takes over 1.5 times as long.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/bootimage"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/qemu"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const target = 1.5

func main() {
	glassroom := flag.String("glassroom", "bin/glassroom", "the binary to measure")
	kvm := flag.Bool("kvm", false, "use KVM, and not emulation")
	rounds := flag.Int("rounds", 11, "how often each is started")
	flag.Parse()
	if err := compare(*glassroom, !*kvm, *rounds); err != nil {
		fmt.Fprintln(os.Stderr, "bench/microvm:", err)
		os.Exit(1)
	}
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

func compare(glassroom string, emulate bool, rounds int) (err error) {
	if rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	if glassroom, err = filepath.Abs(glassroom); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "bench-microvm")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.RemoveTree(dir)) }()
	bare, image, err := bareBoot(dir, emulate)
	if err = errors.Join(err, os.Mkdir(dir+"/project", 0o755)); err != nil {
		return err
	}
	start := func(proof string, argv ...string) float64 {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = dir+"/project", append(os.Environ(), "GLASSROOM_HOME="+dir+"/state", bootimage.Variable+"="+image.Kernel)
		began := time.Now()
		if output, failed := cmd.CombinedOutput(); err == nil && (failed != nil || !strings.Contains(string(output), proof)) {
			err = errors.Join(fmt.Errorf("%s did not say %q, but: %s", argv[0], proof, output), failed)
		}
		return time.Since(began).Seconds()
	}
	sandbox := func() float64 {
		return start("exited 0", glassroom, "run", "--isolation=microvm", "--emulate="+strconv.FormatBool(emulate), "--cpus=2", "--", "true")
	}

	first := sandbox()
	var ours, theirs, ratios []float64
	for round := 0; round < rounds && err == nil; round++ {
		ours, theirs = append(ours, sandbox()), append(theirs, start("empty init", bare...))
		ratios = append(ratios, ours[round]/theirs[round])
	}
	if err != nil {
		return err
	}
	for _, samples := range [][]float64{ours, theirs, ratios} {
		slices.Sort(samples)
	}
	middle := rounds / 2
	fmt.Printf("start of Linux %s, emulated: %t, median of %d\n", image.Release, emulate, rounds)
	fmt.Printf("bare QEMU, empty init     %5.2f s\n", theirs[middle])
	fmt.Printf("microvm, true             %5.2f s  %.2f × bare (quartiles %.2f to %.2f)\n", ours[middle], ratios[middle], ratios[rounds/4], ratios[3*rounds/4])
	fmt.Printf("microvm, the first run    %5.2f s\n", first)
	if ratios[middle] > target {
		return fmt.Errorf("a microVM's start, in bare boots, is %.2f; the target is %.2f", ratios[middle], target)
	}
	return nil
}
