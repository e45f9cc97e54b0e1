package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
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

// resumes times a restore as the server makes it, daemon and record
// included, beside `runsc restore` of the Python process alone.
func resumes(l *kit.Lab, runsc kit.Runtime, rounds int) error {
	for _, size := range []struct {
		work      string
		megabytes int
		target    kit.Target
	}{
		{"Resume", 0, kit.AtMost(1.2)},
		// Both load pages in the background, but we wait for a process to answer meanwhile, and runsc waits for none.
		{"Resume with 256 MiB in use", 256, kit.Target{}},
	} {
		at := l.Dir + "/resume" + strconv.Itoa(size.megabytes)
		ours, err := saveOurs(at, resident(size.megabytes))
		if err != nil {
			return err
		}
		theirs, err := saveRunsc(runsc, at, resident(size.megabytes))
		if err != nil {
			return err
		}
		times, err := kit.Turns(rounds, ours, theirs)
		if err != nil {
			return err
		}
		l.Compare(size.work, times[0], "`runsc restore`", times[1], "ms", size.target)
	}
	return nil
}

// saveOurs returns a step that restores the snapshot.
func saveOurs(dir string, args []string) (kit.Step, error) {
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
		return kit.Step{}, err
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
	return kit.Step{
		Do: func() (err error) {
			if s, err = supervisor.Start(ctx, config); err == nil && !s.Resumed() {
				err = errors.Join(errors.New("only the files were restored"), end(s))
			}
			return err
		},
		After: func() error { return end(s) },
	}, errors.Join(err, end(s))
}

func saveRunsc(runtime kit.Runtime, dir string, args []string) (kit.Step, error) {
	// A detached sandbox keeps its output open, so that is a file.
	output := dir + "/output"
	runsc := func(args ...string) error {
		out, err := os.Create(output)
		if err != nil {
			return err
		}
		defer out.Close()
		cmd := runtime.Command(args...)
		cmd.Stdout, cmd.Stderr = out, out
		if err := cmd.Run(); err != nil {
			said, _ := os.ReadFile(output)
			return fmt.Errorf("runsc %s: %w: %s", args[0], err, said)
		}
		return nil
	}
	id, image := kit.NewName(), "--image-path="+dir+"/checkpoint"
	end := func() error { return runsc("delete", "--force", id) }
	if err := kit.WriteBundle(dir, args...); err != nil {
		return kit.Step{}, err
	}
	if err := runsc("run", "--detach", "--bundle", dir, id); err != nil {
		return kit.Step{}, err
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if said, _ := os.ReadFile(output); string(said) == "ready\n" {
			break
		} else if time.Now().After(deadline) {
			return kit.Step{}, errors.Join(fmt.Errorf("python3 under runsc said %q", said), end())
		}
	}
	restore := func() error { return runsc("restore", "--detach", "--bundle", dir, image, id) }
	return kit.Step{Do: restore, After: end}, errors.Join(runsc("checkpoint", image, id), end())
}
