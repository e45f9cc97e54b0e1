// Command work times everyday commands in a real project: on gvisor beside stock runsc and the host, and on container
// beside the host. It also weighs a walk over many files, and times a build from a kept cache, and checkpoints.
// It runs on the host, as root, from the top of the repository.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

// job is a script, which fails unless it has done its work.
type job struct {
	name, script string
	// again, if set, is the target for a repeat in the same sandbox. Such a job is timed inside the sandbox.
	// Any other is timed from outside, with the sandbox's start and end.
	first, again kit.Target
}

func (j job) repeats() bool { return j.again != kit.Target{} }

var jobs = []job{
	{name: "git status", first: kit.AtMost(1.25), again: kit.AtMost(0.5), script: `changes=$(git status --short) && test -z "$changes"`},
	{name: "grep -r", first: kit.AtMost(1.25), again: kit.AtMost(0.8),
		script: "grep -rl --exclude-dir=.git --exclude-dir=.cache 'func NewIdentity' ."},
	{name: "go build", first: kit.AtMost(1.1), script: goSettings + "go build " + libraries + " && go build -o .cache/ " + program},
	install,
}

var install = job{name: "npm ci", first: kit.AtMost(1.1),
	script: "npm ci --offline --cache .cache/npm --no-audit --no-fund --no-update-notifier && test -f node_modules/typescript/package.json"}

func main() {
	rounds := flag.Int("rounds", 5, "how often each is run")
	only := flag.String("only", "git status,grep -r,go build,npm ci,memory,cache,checkpoints", "what to measure")
	quick := flag.Bool("quick", false, "leave out container, the low limit on open files and the busy cores")
	checks := flag.Bool("checks", false, "measure only what checking for credentials costs")
	project := flag.String("project", "", "a folder to make the project in and keep, or that has it already")
	kit.Main("work", func(l *kit.Lab) error {
		w := &workshop{Lab: l, project: *project, rounds: *rounds, quick: *quick, checksOnly: *checks}
		steps, err := w.choose(*only)
		for _, step := range steps {
			if err := step(); err != nil {
				return err
			}
		}
		return err
	})
}

func (w *workshop) choose(only string) (steps []func() error, err error) {
	others := map[string]func() error{
		"memory":      func() error { return weighWalk(w.Lab) },
		"cache":       func() error { return compareCached(w.Lab, w.rounds) },
		"checkpoints": func() error { return w.compareCheckpoints(install) },
	}
	var chosen []job
	for name := range strings.SplitSeq(only, ",") {
		switch i := slices.IndexFunc(jobs, func(j job) bool { return j.name == name }); {
		case i >= 0:
			chosen = append(chosen, jobs[i])
		case others[name] != nil:
			steps = append(steps, others[name])
		default:
			return nil, fmt.Errorf("there is no job %q; -help lists them", name)
		}
	}
	if len(chosen) > 0 {
		steps = slices.Insert(steps, 0, func() error { return w.compareAll(chosen) })
	}
	return steps, nil
}

type workshop struct {
	*kit.Lab
	runsc             kit.Runtime
	project           string
	path              string // has the toolchain that built this program, and npm
	rounds            int
	quick, checksOnly bool
}

func pathWithGo() (string, error) {
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return "", fmt.Errorf("go env: %w", err)
	}
	return strings.TrimSpace(string(goRoot)) + "/bin:" + os.Getenv("PATH"), nil
}

func (w *workshop) prepare() (err error) {
	if w.project == "" {
		w.project = w.Dir + "/project"
	}
	if w.project, err = filepath.Abs(w.project); err != nil {
		return err
	}
	if w.path, err = pathWithGo(); err != nil {
		return err
	}
	if _, err := os.Stat(w.project); err != nil {
		if err := makeProject(w.Lab, w.project); err != nil {
			return err
		}
	}
	return checkProject(w.Lab, w.project)
}

func (w *workshop) compareAll(chosen []job) error {
	if err := w.prepare(); err != nil {
		return err
	}
	runsc, clean, err := w.Runsc()
	if err != nil {
		return err
	}
	defer clean()
	w.runsc = runsc
	passes := []func(job) error{w.compareIdle, w.compareBusy, w.compareChecks}
	if w.checksOnly {
		passes = passes[2:]
	} else if w.quick {
		passes = passes[:1]
	}
	for _, compare := range passes {
		for _, j := range chosen {
			if err := compare(j); err != nil {
				return fmt.Errorf("%s: %w", j.name, err)
			}
		}
	}
	return nil
}

func (w *workshop) compareIdle(j job) error {
	ours, runsc, host := w.sandboxed("gvisor"), w.underRunsc(), w.onHost()
	fewFiles, container := w.sandboxed("gvisor").withOpenFiles(lowLimit), w.sandboxed("container")
	places := []*place{ours, runsc, host}
	switch {
	case w.quick:
	case j.repeats():
		places = append(places, fewFiles)
	default:
		places = append(places, container)
	}
	if err := w.measure(j, places); err != nil {
		return err
	}
	targets := []kit.Target{j.first, j.again}
	for pass, name := range j.passes() {
		w.Compare(name+", `gvisor`", ours.times[pass], "runsc", runsc.times[pass], "ms", targets[pass])
		w.AddHost(ours.times[pass], host.times[pass])
	}
	for pass, times := range fewFiles.times {
		name := fmt.Sprintf("%s, `ulimit -n %d`", j.passes()[pass], lowLimit)
		w.Compare(name, times, "the usual limit", ours.times[pass], "ms", kit.AtMost(1.25))
	}
	for pass, times := range container.times {
		w.Compare(j.passes()[pass]+", `container`", times, "the host", host.times[pass], "ms", kit.AtMost(1.25))
	}
	return nil
}

// compareChecks looks for a small difference, so it has more rounds, and times a whole run.
func (w *workshop) compareChecks(j job) error {
	unchecked, err := w.unchecked()
	if err != nil {
		return err
	}
	longer := *w
	if longer.rounds *= 2; j.repeats() {
		longer.rounds *= 2
	}
	ours := w.sandboxed("gvisor")
	j.again = kit.Target{}
	if err := longer.measure(j, []*place{ours, unchecked}); err != nil {
		return err
	}
	w.Compare(j.passes()[0]+", checking for credentials", ours.times[0], "no checks", unchecked.times[0], "ms", kit.AtMost(1.05))
	return nil
}

func (w *workshop) compareBusy(j job) error {
	ours, runsc, host := w.sandboxed("gvisor").busy(), w.underRunsc().busy(), w.onHost().busy()
	if err := w.measure(j, []*place{ours, runsc, host}); err != nil {
		return err
	}
	for pass, name := range j.passes() {
		w.Compare(name+", cores busy", ours.times[pass], "runsc", runsc.times[pass], "ms", kit.Target{})
		w.AddHost(ours.times[pass], host.times[pass])
	}
	return nil
}
