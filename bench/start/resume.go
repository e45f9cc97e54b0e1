package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/start/bare"
	"github.com/glassroom-sandbox/glassroom/internal/control"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// resident fills some memory, says so, and sleeps in the background.
func resident(megabytes int) []string {
	return []string{"/usr/bin/python3", "-c", `
import os, time
held = os.urandom(` + strconv.Itoa(megabytes) + ` << 20)
if os.getpid() != 1 and os.fork(): os._exit(0)
print("ready", flush=True)
time.sleep(9999)`}
}

// resumer restores one snapshot again and again. It returns what ends the sandbox.
type resumer func() (end func() error, err error)

// compareResumes times a restore as the server makes it, daemon and record
// included, beside `runsc restore` of the Python process alone.
func compareResumes(dir string, rounds int) error {
	var missed error
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer out.Flush()
	fmt.Fprintln(out, "\nresume of Python holding\tgvisor\trunsc\t× runsc")
	for _, megabytes := range []int{0, 256} {
		at := dir + "/resume" + strconv.Itoa(megabytes)
		ours, err := saveOurs(at, resident(megabytes))
		if err != nil {
			return err
		}
		theirs, err := saveRunsc(at, resident(megabytes))
		if err != nil {
			return err
		}
		var times [2][]float64
		for round := range rounds + 1 {
			for i, resume := range []resumer{ours, theirs} {
				time.Sleep(100 * time.Millisecond)
				start := time.Now()
				end, err := resume()
				if err != nil {
					return err
				}
				if round > 0 {
					times[i] = append(times[i], time.Since(start).Seconds()*1000)
				}
				if err := end(); err != nil {
					return err
				}
			}
		}
		got := ratio(times[0], times[1])
		fmt.Fprintf(out, "%d MiB\t%.0f ms\t%.0f ms\t%.2f\n", megabytes, median(times[0]), median(times[1]), got)
		// The larger is shown and not judged. Both load pages in the background, but we
		// wait for a process to answer meanwhile, and runsc waits for none.
		if megabytes == 0 {
			missed = atMost("a resume, in runsc's", got, 1.2)
		}
	}
	return missed
}

func saveOurs(dir string, args []string) (resumer, error) {
	ctx := context.Background()
	config := supervisor.Config{Policy: policy.Default(policy.Standard), StateDir: dir + "/state", Environ: os.Environ(), Daemon: true}
	config.Policy.Workspace.Mode, config.Policy.Filesystem.Root, config.Policy.User = policy.WorkspaceNone, policy.RootEphemeral, policy.UserRoot
	end := func(s *supervisor.Sandbox) error {
		s.Kill("measured")
		_, err := s.Wait()
		return err
	}
	s, err := supervisor.Start(ctx, config)
	if err != nil {
		return nil, err
	}
	config.Restore = dir + "/snapshot"
	process, err := s.Exec(ctx, supervisor.Command{Command: control.Command{Args: args}})
	if err == nil {
		if status, waitErr := process.Wait(); status != 0 || waitErr != nil {
			err = errors.Join(fmt.Errorf("python3 ended with %d", status), waitErr)
		} else {
			err = s.Snapshot(ctx, config.Restore)
		}
	}
	return func() (func() error, error) {
		s, err := supervisor.Start(ctx, config)
		if err == nil && !s.Resumed() {
			err = errors.Join(errors.New("only the files were restored"), end(s))
		}
		return func() error { return end(s) }, err
	}, errors.Join(err, end(s))
}

func saveRunsc(dir string, args []string) (resumer, error) {
	binary, err := bare.BuildRunsc()
	if err != nil {
		return nil, err
	}
	// A detached sandbox keeps its output open, so that is a file.
	output := dir + "/output"
	runsc := func(args ...string) error {
		out, err := os.Create(output)
		if err != nil {
			return err
		}
		defer out.Close()
		cmd := exec.Command(binary, append([]string{"--root", dir + "/runsc", "--network=none", "--ignore-cgroups", "--overlay2=none"}, args...)...)
		cmd.Stdout, cmd.Stderr = out, out
		if err := cmd.Run(); err != nil {
			said, _ := os.ReadFile(output)
			return fmt.Errorf("runsc %s: %w: %s", args[0], err, said)
		}
		return nil
	}
	id, image := "bench-resume-"+strconv.Itoa(os.Getpid()), "--image-path="+dir+"/checkpoint"
	end := func() error { return runsc("delete", "--force", id) }
	if err := bare.WriteBundle(dir, args); err != nil {
		return nil, err
	}
	if err := runsc("run", "--detach", "--bundle", dir, id); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if said, _ := os.ReadFile(output); string(said) == "ready\n" {
			break
		} else if time.Now().After(deadline) {
			return nil, errors.Join(fmt.Errorf("python3 under runsc said %q", said), end())
		}
	}
	return func() (func() error, error) {
		return end, runsc("restore", "--detach", "--bundle", dir, image, id)
	}, errors.Join(runsc("checkpoint", image, id), end())
}
