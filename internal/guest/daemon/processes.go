package daemon

import (
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
)

// processes is the commands that are running. Forking, signalling and reaping
// all hold mu, so no signal goes to an id that has been given to another.
type processes struct {
	score  *child.OOMScore
	limits reachedLimits

	mu      sync.Mutex
	running map[int]*process
}

func newProcesses(score *child.OOMScore) *processes {
	all := &processes{score: score, running: map[int]*process{}}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, unix.SIGCHLD)
	go func() {
		for range deaths {
			all.reap()
		}
	}()
	return all
}

// reap asks for each command by its id. Unlike a blocking wait, this takes no thread for each.
func (all *processes) reap() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for pid, p := range all.running {
		var status unix.WaitStatus
		if got, _ := unix.Wait4(pid, &status, unix.WNOHANG, nil); got == pid && !status.Stopped() {
			delete(all.running, pid)
			p.exit <- status
		}
	}
}

func (all *processes) fork(p *process, program string, attr *syscall.ProcAttr) (err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	defer all.score.Raise()()
	p.started = time.Now()
	if p.PID, err = syscall.ForkExec(program, append([]string{program}, p.Config.Args...), attr); err == nil {
		all.running[p.PID] = p
	}
	return err
}

// signal reaches a command's whole process group, and reports whether the command was running.
func (all *processes) signal(p *process, sig unix.Signal) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	if sig == unix.SIGKILL {
		p.killed.Store(true)
	}
	return all.running[p.PID] == p && unix.Kill(-p.PID, sig) == nil
}

func (all *processes) list() []*process {
	all.mu.Lock()
	defer all.mu.Unlock()
	sorted := slices.SortedFunc(maps.Values(all.running), func(a, b *process) int { return a.PID - b.PID })
	return slices.DeleteFunc(sorted, func(p *process) bool { return p.unlisted })
}

// selector names a command by one of its id and its tag.
type selector struct {
	PID int    `json:"pid"`
	Tag string `json:"tag"`
}

func (all *processes) find(by selector) (*process, error) {
	if by == (selector{}) {
		return nil, fail(invalidArgument, "the call names no process; give its pid or tag")
	}
	for _, p := range all.list() {
		if p.PID == by.PID || by.Tag != "" && p.Tag == by.Tag {
			return p, nil
		}
	}
	return nil, by.missing()
}

func (by selector) missing() error {
	if by.Tag != "" {
		return fail(notFound, "process with tag %q not found", by.Tag)
	}
	return fail(notFound, "process with pid %d not found", by.PID)
}
