// Package kit is what the benchmarks share: a scratch folder, turns, medians, peers, and the figures that they
// give. It runs on the host.
package kit

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// Lab is one run of a benchmark.
type Lab struct {
	// Dir is a scratch folder, and Glassroom the binary to measure.
	Dir, Glassroom string

	name    string
	figures []Figure
}

// Main parses the flags, measures, and prints the figures. It exits 1 if that fails or a target is missed.
func Main(name string, measure func(*Lab) error) {
	glassroom := flag.String("glassroom", "bin/glassroom", "the binary to measure")
	file := flag.String("figures", "", "a file to add the figures to, for bench/publish")
	flag.Parse()
	l := &Lab{name: name}
	if err := errors.Join(l.run(*glassroom, measure), l.report(*file)); err != nil {
		fmt.Fprintf(os.Stderr, "bench/%s: %v\n", name, err)
		os.Exit(1)
	}
}

func (l *Lab) run(glassroom string, measure func(*Lab) error) (err error) {
	if l.Glassroom, err = filepath.Abs(glassroom); err != nil {
		return err
	}
	if l.Dir, err = os.MkdirTemp("", "bench-"+l.name); err != nil {
		return err
	}
	return errors.Join(measure(l), store.RemoveTree(l.Dir))
}

// Command prepares a program to run in a folder, with the lab's own state.
func (l *Lab) Command(dir string, argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GLASSROOM_HOME="+l.Dir+"/state")
	return cmd
}

// Run runs a command, which must succeed and say proof.
func Run(cmd *exec.Cmd, proof string) error {
	output, err := cmd.CombinedOutput()
	if err == nil && !strings.Contains(string(output), proof) {
		err = fmt.Errorf("it did not say %q", proof)
	}
	if err != nil {
		return fmt.Errorf("%q: %w: %s", cmd.Args, err, output[max(len(output)-2048, 0):])
	}
	return nil
}

// PerFolder is how many files WriteFiles puts in each folder.
const PerFolder = 100

// WriteFiles makes a folder with this many files, named d0/f0, d0/f1 and so on.
func WriteFiles(dir string, files int, content []byte) error {
	err := os.Mkdir(dir, 0o755)
	for i := 0; i < files && err == nil; i++ {
		folder := fmt.Sprintf("%s/d%d", dir, i/PerFolder)
		if i%PerFolder == 0 {
			err = os.Mkdir(folder, 0o755)
		}
		err = errors.Join(err, os.WriteFile(fmt.Sprintf("%s/f%d", folder, i%PerFolder), content, 0o644))
	}
	return err
}

// Weigh adds up, in MiB, the proportional set sizes of processes and all beneath them.
func Weigh(pids ...int) (mib float64) {
	var seen []int
	for _, top := range pids {
		for _, pid := range append(jail.Descendants(top), top) {
			// gVisor's stubs are several processes with one address space, and each reports all of it.
			if slices.ContainsFunc(seen, func(other int) bool { return shareMemory(pid, other) }) {
				continue
			}
			seen = append(seen, pid)
			rollup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid)) // a process that has ended weighs nothing
			_, rest, _ := strings.Cut(string(rollup), "\nPss:")
			var kib float64
			_, _ = fmt.Sscan(rest, &kib)
			mib += kib / 1024
		}
	}
	return mib
}

func shareMemory(a, b int) bool {
	const addressSpace = 1 // KCMP_VM
	order, _, errno := unix.Syscall(unix.SYS_KCMP, uintptr(a), uintptr(b), addressSpace)
	return errno == 0 && order == 0
}
