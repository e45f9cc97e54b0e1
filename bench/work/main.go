// Command work times everyday commands in a real project, start and end of the sandbox included:
// on gvisor beside stock runsc, and on container beside the host. It runs on the host, as root,
// from the top of the repository.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

// job is a script, which prints done if it has done its work.
type job struct {
	name, script string
	// native says that container is held to the host's time.
	native bool
}

var jobs = []job{
	{"go build", goSettings + "go build " + libraries + " && go build -o .cache/ " + program, true},
	{"npm ci", "npm ci --offline --cache .cache/npm --no-audit --no-fund --no-update-notifier && test -f node_modules/typescript/package.json", true},
	{"git status", `changes=$(git status --short) && test -z "$changes"`, false},
	// The default policy hides key files, and grep would fail for them.
	{"grep -r", "grep -rl --exclude-dir=.git --exclude-dir=.cache --exclude='*.key' 'func NewIdentity' .", false},
}

func main() {
	rounds := flag.Int("rounds", 3, "how often each is run")
	only := flag.String("only", "", "one job, such as 'npm ci'")
	project := flag.String("project", "", "a folder to make the project in and keep, or that has it already")
	kit.Main("work", func(l *kit.Lab) error {
		w, clean, err := newWorkshop(l, *project)
		if err != nil {
			return err
		}
		defer clean()
		return w.compare(*rounds, *only)
	})
}

type workshop struct {
	*kit.Lab
	runsc   kit.Runtime
	project string
	path    string // has the toolchain that built this program, and npm
}

func newWorkshop(l *kit.Lab, project string) (*workshop, func(), error) {
	w := &workshop{Lab: l, project: project}
	if project == "" {
		w.project = l.Dir + "/project"
	}
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, nil, fmt.Errorf("go env: %w", err)
	}
	w.path = strings.TrimSpace(string(goRoot)) + "/bin:" + os.Getenv("PATH")
	if _, err := os.Stat(w.project); err != nil {
		if err := makeProject(l, w.project); err != nil {
			return nil, nil, err
		}
	}
	var clean func()
	w.runsc, clean, err = l.Runsc()
	return w, clean, err
}

func (w *workshop) compare(rounds int, only string) error {
	ours, theirs := make(kit.Samples, max(rounds, 0)), make(kit.Samples, max(rounds, 0))
	for _, j := range jobs {
		if only != "" && only != j.name {
			continue
		}
		argv := []string{"/bin/sh", "-c", j.script + " && echo done"}
		steps := []kit.Step{w.sandboxed("gvisor", argv), w.underRunsc(argv)}
		if j.native {
			steps = append(steps, w.sandboxed("container", argv), w.onHost(argv))
		}
		times, err := kit.Turns(rounds, steps...)
		if err != nil {
			return err
		}
		w.Compare("`"+j.name+"`, `gvisor`", times[0], "runsc", times[1], "ms", kit.AtMost(1.5))
		if j.native {
			w.Compare("`"+j.name+"`, `container`", times[2], "the host", times[3], "ms", kit.AtMost(1.25))
		}
		for round := range rounds {
			ours[round] += times[0][round]
			theirs[round] += times[1][round]
		}
	}
	if only == "" {
		w.Compare("The four together, `gvisor`", ours, "runsc", theirs, "ms", kit.AtMost(1))
	} else if len(ours) == 0 || ours[0] == 0 {
		return fmt.Errorf("there is no job %q", only)
	}
	return nil
}

func (w *workshop) run(dir string, argv ...string) error {
	cmd := w.Command(dir, argv...)
	cmd.Env = append(cmd.Env, "PATH="+w.path)
	return kit.Run(cmd, "done")
}

// sandboxed has the default policy, so the changes go to a layer and every file call is recorded.
func (w *workshop) sandboxed(isolation string, argv []string) kit.Step {
	return kit.Step{
		Before: w.flush,
		Do: func() error {
			return w.run(w.project, append([]string{w.Glassroom, "run", "-q", "--isolation", isolation, "--"}, argv...)...)
		},
		After: func() error { return kit.Run(w.Command(w.project, w.Glassroom, "prune", "--unapplied"), "") },
	}
}

// flush keeps one step from paying for the writes of the last.
func (w *workshop) flush() error { return kit.Run(w.Command(w.Dir, "sync", "-f", w.project), "") }

// writing is a step that writes to the project itself, which is then put back as it was.
func (w *workshop) writing(before, do func() error) kit.Step {
	shell := func(script string) error {
		return kit.Run(w.Command(w.project, "sh", "-c", script, "sh", w.Dir+"/before"), "")
	}
	return kit.Step{
		Before: func() error { return errors.Join(shell(`touch "$1"`), before(), w.flush()) },
		Do:     do,
		After: func() error {
			return shell(`rm -rf node_modules && find .cache -type f -newer "$1" -name '*-[ad]' -delete && rm -f .cache/scripted-model`)
		},
	}
}

func (w *workshop) onHost(argv []string) kit.Step {
	return w.writing(func() error { return nil }, func() error { return w.run(w.project, argv...) })
}

// underRunsc is as a container engine would have it: a root of its own, here the host's, and the project bound in.
func (w *workshop) underRunsc(argv []string) kit.Step {
	spec := kit.NewSpec(argv)
	spec.Root.Path, spec.Process.Cwd, spec.Process.Env = "/", w.project, []string{"PATH=" + w.path, "HOME=/tmp"}
	spec.Mounts = append(spec.Mounts,
		specs.Mount{Destination: "/tmp", Type: "tmpfs", Source: "tmpfs"},
		specs.Mount{Destination: w.project, Type: "bind", Source: w.project, Options: []string{"rbind", "rw"}})
	bundle := w.Dir + "/bundle"
	return w.writing(func() error { return kit.WriteSpec(bundle, spec) }, func() error { return kit.Run(w.runsc.Run(bundle), "done") })
}
