package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/bench/start/bare"
)

// latency takes turns between us and runsc, so that a slow moment slows both.
// Both run the same command.
func latency(s *server, dir string, rounds int, command []string) (err error) {
	program, err := bare.BuildRunsc()
	if err != nil {
		return err
	}
	runsc := func(args ...string) *exec.Cmd {
		return exec.Command(program, slices.Concat([]string{"--root", dir + "/runsc", "--network=none", "--ignore-cgroups", "--overlay2=none"}, args)...)
	}
	// runsc leaves a mount behind for its next start, if it has made one.
	defer unix.Unmount(dir+"/runsc/null-netns", unix.MNT_DETACH) //nolint:errcheck // see above
	name := fmt.Sprint("bench-", os.Getpid())
	if err := errors.Join(bare.WriteBundle(dir+"/once", command), bare.WriteBundle(dir+"/cat", []string{"/bin/cat"})); err != nil {
		return err
	}
	stop, err := keepAlive(runsc("run", "--bundle", dir+"/cat", name))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()

	var b sandbox
	var first, run, next, execs []float64
	for round := range rounds + 1 {
		for _, step := range []struct {
			times *[]float64
			do    func() error
		}{
			{&first, func() (err error) { b, err = s.use(command); return err }},
			{&next, func() error { return s.run(b, command) }},
			{new([]float64), func() error { return s.kill(b) }},
			{&run, runsc("run", "--bundle", dir+"/once", fmt.Sprint(name, "-", round)).Run},
			{&execs, runsc(append([]string{"exec", name}, command...)...).Run},
		} {
			if err := s.rest(100 * time.Millisecond); err != nil {
				return err
			}
			start := time.Now()
			if err := step.do(); err != nil {
				return err
			}
			if round > 0 { // the first fills the host's caches
				*step.times = append(*step.times, time.Since(start).Seconds()*1000)
			}
		}
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer out.Flush()
	fmt.Fprintf(out, "\n%q, median\tglassroom\trunsc\tratio\ttarget\n", command)
	row := func(what, theirName string, ours, theirs []float64, target float64) error {
		ratios := make([]float64, len(ours))
		for i := range ours {
			ratios[i] = ours[i] / theirs[i]
		}
		fmt.Fprintf(out, "%s\t%.1f ms\t%.1f ms (%s)\t%.3f\t%.2f\n", what, median(ours), median(theirs), theirName, median(ratios), target)
		if median(ratios) > target {
			return fmt.Errorf("%s, with %s, takes %.3f of runsc %s; the target is %.2f", what, command[0], median(ratios), theirName, target)
		}
		return nil
	}
	return errors.Join(row("warm create and first command", "run", first, run, 0.15), row("command in a live sandbox", "exec", next, execs, 0.4))
}

// keepAlive starts a container of cat, and returns once it answers.
func keepAlive(cmd *exec.Cmd) (stop func() error, err error) {
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	cmd.Stderr = os.Stderr
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	stop = func() error { return errors.Join(in.Close(), cmd.Wait()) }
	if _, err = io.WriteString(in, "."); err == nil {
		_, err = out.Read(make([]byte, 1))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("runsc run: %w", err), stop())
	}
	return stop, nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
