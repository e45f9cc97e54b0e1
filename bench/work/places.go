package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

// place is one way to run a job in the project.
type place struct {
	name          string
	before, after func() error
	command       func(argv []string) (*exec.Cmd, error)
	spinners      int
	// times has, for each pass of the job, its milliseconds in each round. It is nil until measured.
	times []kit.Samples
}

func (p *place) run(argv []string) (output []byte, err error) {
	cmd, err := p.command(argv)
	if err != nil {
		return nil, err
	}
	for range p.spinners {
		stop, startErr := spin()
		if startErr != nil {
			return nil, startErr
		}
		defer func() { err = errors.Join(err, stop()) }()
	}
	return cmd.CombinedOutput()
}

// spinSeconds bounds a spinner, should the benchmark be killed before it can end it.
const spinSeconds = 300

// spin keeps one core busy until it is stopped.
func spin() (stop func() error, err error) {
	cmd := exec.Command("bash", "-c", fmt.Sprintf("while ((SECONDS < %d)); do :; done", spinSeconds))
	return func() error {
		if err := cmd.Process.Kill(); err != nil {
			return err
		}
		if cmd.Wait() == nil {
			return fmt.Errorf("the work outlasted the %d seconds for which the cores are kept busy", spinSeconds)
		}
		return nil
	}, cmd.Start()
}

// busy gives each core a spinner for the length of every turn.
func (p *place) busy() *place {
	p.spinners = runtime.NumCPU()
	return p
}

// lowLimit is the limit on open files that many shells start with.
const lowLimit = 1024

// withOpenFiles lowers both the soft and the hard limit of the command on the host.
func (p *place) withOpenFiles(limit int) *place {
	plain := p.command
	p.name += fmt.Sprintf(" with %d open files", limit)
	p.command = func(argv []string) (*exec.Cmd, error) {
		cmd, err := plain(argv)
		if err == nil {
			cmd.Path = "/bin/sh"
			cmd.Args = slices.Concat([]string{"sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, limit), "sh"}, cmd.Args)
		}
		return cmd, err
	}
	return p
}

func (w *workshop) inProject(argv []string) (*exec.Cmd, error) {
	cmd := w.Command(w.project, argv...)
	cmd.Env = append(cmd.Env, "PATH="+w.path)
	return cmd, cmd.Err
}

// flush keeps one turn from paying for the writes of the last.
func (w *workshop) flush() error { return kit.Run(w.Command(w.Dir, "sync", "-f", w.project), "") }

// sandboxed has the default policy, so the changes go to a layer and every file call is recorded.
func (w *workshop) sandboxed(isolation string, flags ...string) *place {
	return &place{
		name:   isolation,
		before: w.flush,
		command: func(argv []string) (*exec.Cmd, error) {
			return w.inProject(slices.Concat([]string{w.Glassroom, "run", "-q", "--isolation", isolation}, flags, []string{"--"}, argv))
		},
		after: func() error { return kit.Run(w.Command(w.project, w.Glassroom, "prune", "--unapplied"), "") },
	}
}

// unchecked shows every file, so that none is examined for credentials.
func (w *workshop) unchecked() (*place, error) {
	policy := w.Dir + "/unchecked.yaml"
	return w.sandboxed("gvisor", "--policy", policy), os.WriteFile(policy, []byte("version: 1\nworkspace: {show: ['**']}\n"), 0o644)
}

// writing is a place that writes to the project itself, which is then put back as it was.
func (w *workshop) writing(name string, command func(argv []string) (*exec.Cmd, error)) *place {
	shell := func(script string) error {
		return kit.Run(w.Command(w.project, "sh", "-c", script, "sh", w.Dir+"/caches"), "")
	}
	return &place{
		name:    name,
		before:  func() error { return errors.Join(shell(noteCaches), w.flush()) },
		command: command,
		after:   func() error { return shell(restoreProject) },
	}
}

func (w *workshop) onHost() *place { return w.writing("the host", w.inProject) }

// underRunsc is as a container engine would have it: a root of its own, here the host's, and the project bound in.
func (w *workshop) underRunsc() *place {
	return w.writing("runsc", func(argv []string) (*exec.Cmd, error) {
		spec := kit.NewSpec(argv)
		spec.Root.Path, spec.Process.Cwd, spec.Process.Env = "/", w.project, []string{"PATH=" + w.path, "HOME=/tmp"}
		spec.Mounts = append(spec.Mounts,
			specs.Mount{Destination: "/tmp", Type: "tmpfs", Source: "tmpfs"},
			specs.Mount{Destination: w.project, Type: "bind", Source: w.project, Options: []string{"rbind", "rw"}})
		bundle := w.Dir + "/bundle"
		return w.runsc.Run(bundle), kit.WriteSpec(bundle, spec)
	})
}
