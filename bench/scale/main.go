// Command scale runs jobs of a usual size and of ten times that, to see that time
// and memory grow no faster than the job. It runs on the host.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const growth = 10

// allowed leaves room for noise, as each figure is from one run.
var allowed = kit.AtMost(1.5 * growth)

func main() {
	if len(os.Args) > 1 && os.Args[1] == insideWord {
		if err := inside(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	only := flag.String("only", "", "one job: events, runs, rules, connections or files")
	kit.Main("scale", func(l *kit.Lab) error { return compare(l, *only) })
}

// cost is that of one command. Memory is the most that glassroom, or a jail that it waited for, had resident.
type cost struct {
	step string
	ms   float64
	mib  float64
}

// lab is one user's project and state. It runs commands until the first fails.
type lab struct {
	dir, glassroom, self string
	costs                []cost
	err                  error
}

func (l *lab) check(err error) { l.err = errors.Join(l.err, err) }

// measure runs glassroom, whose output must end in a part that contains want.
func (l *lab) measure(step, want string, args ...string) {
	if l.err != nil {
		return
	}
	var said ending
	cmd := exec.Command(l.glassroom, args...)
	cmd.Dir, cmd.Env = l.dir+"/project", []string{"PATH=/usr/bin:/bin", "HOME=" + l.dir, "GLASSROOM_HOME=" + l.dir + "/state"}
	cmd.Stdout, cmd.Stderr = &said, &said
	start := time.Now()
	if err := cmd.Run(); err != nil || !strings.Contains(string(said), want) {
		l.check(errors.Join(fmt.Errorf("%s: wanted %q in: %s", step, want, said), err))
		return
	}
	kib := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	l.costs = append(l.costs, cost{step, time.Since(start).Seconds() * 1000, float64(kib) / 1024})
}

// ending keeps the last of what is written to it.
type ending []byte

func (e *ending) Write(p []byte) (int, error) {
	all := append(*e, p...)
	*e = all[max(len(all)-2048, 0):]
	return len(p), nil
}

// sandbox measures this program as a workload.
func (l *lab) sandbox(step string, flags []string, args ...string) {
	command := append(append([]string{"run", "--ro", l.self}, flags...), "--", l.self, insideWord)
	l.measure(step, "exited 0", append(command, args...)...)
}

func try(bench *kit.Lab, job func(*lab, int), size int) ([]cost, error) {
	l := &lab{glassroom: bench.Glassroom}
	var err error
	if l.dir, err = os.MkdirTemp(bench.Dir, "job"); err != nil {
		return nil, err
	}
	l.self, err = os.Executable()
	l.check(errors.Join(err, os.Mkdir(l.dir+"/project", 0o755)))
	job(l, size)
	return l.costs, errors.Join(l.err, store.RemoveTree(l.dir))
}

func compare(l *kit.Lab, only string) error {
	ran := false
	for _, job := range jobs {
		if only != "" && only != job.name {
			continue
		}
		ran = true
		small, smallErr := try(l, job.run, job.size/growth)
		large, largeErr := try(l, job.run, job.size)
		if err := errors.Join(smallErr, largeErr); err != nil {
			return fmt.Errorf("%s: %w", job.name, err)
		}
		for i, c := range large {
			work := fmt.Sprintf("%d %s: %s", job.size, job.name, c.step)
			l.Compare(work, kit.Samples{c.ms}, "a tenth", kit.Samples{small[i].ms}, "ms", allowed)
			l.Compare(work, kit.Samples{c.mib}, "a tenth", kit.Samples{small[i].mib}, "MiB", allowed)
		}
	}
	if !ran {
		return fmt.Errorf("there is no job %q", only)
	}
	return nil
}
