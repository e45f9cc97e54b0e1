// Command start times a cold `glassroom run -- true` beside srt, runsc and runc,
// weighs an idle sandbox beside runsc's, and times a resume beside runsc's. It runs
// on the host, as root, which runsc and runc need. It exits 1 if a target is missed.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"text/tabwriter"
	"time"
)

func main() {
	glassroom := flag.String("glassroom", "bin/glassroom", "the binary to measure")
	rounds := flag.Int("rounds", 21, "how often each is started")
	resumeOnly := flag.Bool("resume-only", false, "time resumes and nothing else")
	flag.Parse()
	if err := compare(*glassroom, *rounds, *resumeOnly); err != nil {
		fmt.Fprintln(os.Stderr, "bench/start:", err)
		os.Exit(1)
	}
}

// runner prepares a program to run in one kind of sandbox.
type runner struct {
	name    string
	command func(args ...string) (*exec.Cmd, error)
}

func compare(glassroom string, rounds int, resumeOnly bool) error {
	if os.Geteuid() != 0 {
		return errors.New("run this as root, which runsc and runc need")
	}
	dir, err := os.MkdirTemp("", "bench-start")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if !resumeOnly {
		err = compareStarts(dir, glassroom, rounds)
	}
	return errors.Join(err, compareResumes(dir, rounds))
}

func compareStarts(dir, glassroom string, rounds int) error {
	glassroom, err := filepath.Abs(glassroom)
	if err != nil {
		return err
	}
	runners, err := prepare(dir, glassroom)
	if err != nil {
		return err
	}
	times, err := timeAll(runners, rounds)
	if err != nil {
		return err
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer out.Flush()
	fmt.Fprintln(out, "cold start of true\tmedian\t× srt\t× runsc\t× runc")
	for _, r := range runners {
		fmt.Fprintf(out, "%s\t%.0f ms", r.name, median(times[r.name]))
		for _, peer := range []string{"srt", "runsc", "runc"} {
			fmt.Fprintf(out, "\t%.2f", ratio(times[r.name], times[peer]))
		}
		fmt.Fprintln(out)
	}
	memory := map[string]float64{}
	for _, r := range runners {
		if r.name == "gvisor" || r.name == "container" || r.name == "runsc" {
			if memory[r.name], err = idleMemory(r); err != nil {
				return fmt.Errorf("weighing %s: %w", r.name, err)
			}
		}
	}
	fmt.Fprintln(out, "\nidle, all processes\tPSS\t× runsc")
	for _, name := range []string{"gvisor", "container", "runsc"} {
		fmt.Fprintf(out, "%s\t%.0f MiB\t%.2f\n", name, memory[name], memory[name]/memory["runsc"])
	}
	return errors.Join(
		atMost("gvisor's start, in srt's", ratio(times["gvisor"], times["srt"]), 0.5),
		atMost("container's start, in srt's", ratio(times["container"], times["srt"]), 0.15),
		atMost("gvisor's idle memory, in runsc's", memory["gvisor"]/memory["runsc"], 2))
}

// timeAll takes turns, so that a slow moment of the machine slows every runner.
// The first round fills the host's caches and is left out.
func timeAll(runners []runner, rounds int) (map[string][]float64, error) {
	times := map[string][]float64{}
	for round := range rounds + 1 {
		for _, r := range runners {
			cmd, err := r.command("/bin/true")
			if err != nil {
				return nil, err
			}
			time.Sleep(100 * time.Millisecond) // the kernel is still freeing the last one's namespaces
			start := time.Now()
			if output, err := cmd.CombinedOutput(); err != nil {
				return nil, fmt.Errorf("%s: %w: %s", r.name, err, output)
			}
			if round > 0 {
				times[r.name] = append(times[r.name], time.Since(start).Seconds()*1000)
			}
		}
	}
	return times, nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// ratio is the median of the ratios within each round.
func ratio(ours, theirs []float64) float64 {
	ratios := make([]float64, len(ours))
	for i := range ours {
		ratios[i] = ours[i] / theirs[i]
	}
	return median(ratios)
}

func atMost(what string, got, target float64) error {
	if got > target {
		return fmt.Errorf("%s is %.2f; the target is %.2f", what, got, target)
	}
	return nil
}
