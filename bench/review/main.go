// Command review measures whether the size of a project slows a sandbox's start,
// diff or apply. It runs on the host, needs git, and exits 1 if a target is missed.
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
	"text/tabwriter"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const (
	perFolder   = 100
	smallFiles  = 1000
	startTarget = 1.2
	// sizeTarget is how much slower one change may be in the large project.
	sizeTarget = 1.5
)

func main() {
	glassroom := flag.String("glassroom", "bin/glassroom", "the binary to measure")
	files := flag.Int("files", 200_000, "files in the large project")
	rounds := flag.Int("rounds", 15, "measurements behind each median")
	flag.Parse()
	if err := compare(*glassroom, *files, *rounds); err != nil {
		fmt.Fprintln(os.Stderr, "bench/review:", err)
		os.Exit(1)
	}
}

// lab runs commands until the first one fails.
type lab struct {
	dir, glassroom string
	rounds         int
	err            error
}

// run runs a command in a project and returns how long it took.
func (l *lab) run(project, name string, args ...string) time.Duration {
	if l.err != nil {
		return 0
	}
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = project, []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + l.dir, "GLASSROOM_HOME=" + l.dir + "/state"}
	start := time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		l.err = fmt.Errorf("%q: %w\n%s", cmd.Args, err, out)
	}
	return time.Since(start)
}

// project makes a git repository with this many tracked files.
func (l *lab) project(files int) string {
	dir := filepath.Join(l.dir, "project"+strconv.Itoa(files))
	l.err = errors.Join(l.err, os.Mkdir(dir, 0o755))
	for i := 0; i < files && l.err == nil; i++ {
		folder := filepath.Join(dir, "d"+strconv.Itoa(i/perFolder))
		if i%perFolder == 0 {
			l.err = os.Mkdir(folder, 0o755)
		}
		l.err = errors.Join(l.err, os.WriteFile(filepath.Join(folder, "f"+strconv.Itoa(i%perFolder)), nil, 0o644))
	}
	if files > 0 {
		l.run(dir, "sh", "-c", "git init -q && git add -A && sync -f .")
	}
	return dir
}

// medians takes turns between the projects, so that noise falls on each alike.
func (l *lab) medians(measure func(project string) time.Duration, projects ...string) (medians []time.Duration) {
	samples := make([][]time.Duration, len(projects))
	for range l.rounds {
		for i, project := range projects {
			samples[i] = append(samples[i], measure(project))
		}
	}
	for _, s := range samples {
		slices.Sort(s)
		medians = append(medians, s[len(s)/2])
	}
	return medians
}

func compare(glassroom string, files, rounds int) (err error) {
	if files <= smallFiles || rounds < 1 {
		return fmt.Errorf("-files must be over %d, and -rounds at least 1", smallFiles)
	}
	l := &lab{rounds: rounds}
	if l.glassroom, err = filepath.Abs(glassroom); err != nil {
		return err
	}
	if l.dir, err = os.MkdirTemp("", "bench-review"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.RemoveTree(l.dir)) }()
	empty, small, large := l.project(0), l.project(smallFiles), l.project(files)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "review\tsmall project\t%d files\tratio\ttarget\n", files)
	var missed error
	row := func(name string, target float64, measure func(string) time.Duration, base string) {
		times := l.medians(measure, base, large)
		ratio, limit := times[1].Seconds()/times[0].Seconds(), "none"
		if target > 0 {
			if limit = fmt.Sprintf("%.1fx", target); ratio > target {
				missed = errors.Join(missed, fmt.Errorf("%s is %.2fx, over its target", name, ratio))
			}
		}
		fmt.Fprintf(table, "%s\t%.1f ms\t%.1f ms\t%.2fx\t%s\n", name, times[0].Seconds()*1000, times[1].Seconds()*1000, ratio, limit)
	}
	start := func(kind string) func(string) time.Duration {
		return func(p string) time.Duration { return l.run(p, l.glassroom, "run", "--isolation", kind, "--", "true") }
	}
	row("gvisor start (small: empty)", startTarget, start("gvisor"), empty)
	row("container start (small: empty)", 0, start("container"), empty)
	for _, changed := range []int{10, smallFiles} {
		edit := fmt.Sprintf(`for i in $(seq 0 %d); do echo edited > d$((i / %d))/f$((i %% %[2]d)); done`, changed-1, perFolder)
		for _, project := range []string{small, large} {
			l.run(project, l.glassroom, "run", "--", "sh", "-c", edit)
		}
		row(fmt.Sprintf("diff of %d files", changed), sizeTarget, func(p string) time.Duration { return l.run(p, l.glassroom, "diff") }, small)
		row(fmt.Sprintf("apply of %d files", changed), sizeTarget, func(p string) time.Duration {
			defer l.run(p, l.glassroom, "undo")
			return l.run(p, l.glassroom, "apply")
		}, small)
	}
	if l.err != nil {
		return l.err
	}
	return errors.Join(table.Flush(), missed)
}
