// Command wasm times the start of a small module whose code is in the cache,
// beside that of `true` in a container. It runs on the host, as any user, and
// exits 1 if the module is the slower.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/probe/puppet"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func main() {
	glassroom := flag.String("glassroom", "bin/glassroom", "the binary to measure")
	module := flag.String("module", "", "a module that exits 0, in place of the one that verify uses")
	rounds := flag.Int("rounds", 41, "how often each is started")
	flag.Parse()
	if err := compare(*glassroom, *module, *rounds); err != nil {
		fmt.Fprintln(os.Stderr, "bench/wasm:", err)
		os.Exit(1)
	}
}

func compare(glassroom, module string, rounds int) (err error) {
	if rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	code := puppet.Module()
	if module != "" {
		if code, err = os.ReadFile(module); err != nil {
			return err
		}
	}
	if glassroom, err = filepath.Abs(glassroom); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "bench-wasm")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.RemoveTree(dir)) }()
	project := filepath.Join(dir, "project")
	if err := errors.Join(os.Mkdir(project, 0o755), os.WriteFile(filepath.Join(project, "small.wasm"), code, 0o644)); err != nil {
		return err
	}
	start := func(kind, program string) float64 {
		cmd := exec.Command(glassroom, "run", "-q", "--isolation", kind, "--", program)
		cmd.Dir, cmd.Env = project, append(os.Environ(), "GLASSROOM_HOME="+filepath.Join(dir, "state"))
		time.Sleep(100 * time.Millisecond) // for the kernel to free the last run's namespaces
		began := time.Now()
		if output, failed := cmd.CombinedOutput(); failed != nil && err == nil {
			err = fmt.Errorf("%s: %w: %s", kind, failed, output)
		}
		return time.Since(began).Seconds() * 1000
	}

	// These two fill the caches. After them the kinds take turns, so a busy moment slows both.
	start("container", "/bin/true")
	first := start("wasm", "small.wasm")
	var wasm, container, ratios []float64
	for round := 0; round < rounds && err == nil; round++ {
		wasm, container = append(wasm, start("wasm", "small.wasm")), append(container, start("container", "/bin/true"))
		ratios = append(ratios, wasm[round]/container[round])
	}
	if err != nil {
		return err
	}
	for _, samples := range [][]float64{wasm, container, ratios} {
		slices.Sort(samples)
	}
	middle := rounds / 2
	fmt.Printf("start of a module of %d bytes, median of %d\n", len(code), rounds)
	fmt.Printf("container, true      %5.0f ms\n", container[middle])
	fmt.Printf("wasm, cached         %5.0f ms  %.2f × container (quartiles %.2f to %.2f)\n", wasm[middle], ratios[middle], ratios[rounds/4], ratios[3*rounds/4])
	fmt.Printf("wasm, the first run  %5.0f ms\n", first)
	if ratios[middle] > 1 {
		return fmt.Errorf("a cached module's start, in container's, is %.2f; the target is 1.00", ratios[middle])
	}
	return nil
}
