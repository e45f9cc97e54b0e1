// Package observe turns a wall's observations into events, each with its
// verdict and rule. It runs on the host, and enforces nothing.
package observe

import (
	"maps"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Judge gives one sandbox's observations their verdicts.
type Judge struct {
	Spec     *wall.Spec
	Rules    *policy.Rules
	Commands *policy.CommandRules
	// State is Glassroom's own folder on the host.
	State string
	// BuildStep says that no policy could give this sandbox a file of the host.
	BuildStep bool
	Events    event.Sink

	mu       sync.Mutex
	programs map[int]string   // by process id, what it last executed
	args     map[int][]string // and with which arguments
	onHost   map[string]bool  // paths that were looked for there
	searched map[string]bool  // names that were opened at the top of a share
}

const (
	// remembered bounds each of the Judge's maps, and rememberedArgs the one with large entries.
	remembered     = 1 << 14
	rememberedArgs = 1 << 8
	maxName        = 255
)

// remember adds to a map, which starts afresh once it has most entries. The caller has locked the Judge's mu.
func remember[K comparable, V any](m *map[K]V, most int, key K, value V) {
	if *m == nil || len(*m) >= most {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// Observe records what an observation shows. It is safe for concurrent use.
func (j *Judge) Observe(o wall.Observation) {
	e := audit.Event{Verdict: audit.Allowed, Target: o.Path, PID: o.PID, Exe: o.Exe}
	if o.Count > 1 {
		e.Count = int64(o.Count)
	}
	if o.Known {
		e.Outcome = audit.Succeeded
		if o.Errno != 0 {
			e.Outcome, e.Errno = audit.Failed, unix.ErrnoName(o.Errno)
		}
	}
	if j.dockerSearch(&e, &o) {
		j.Events.Record(e)
		return
	}
	switch o.Action {
	case wall.Exec:
		j.exec(&e, &o)
	case wall.Exit:
		if e.Target = j.exited(o.PID); e.Target == "" {
			return // a fork that ran no program of its own
		}
		e.Kind, e.Verdict, e.Outcome, e.Exit = audit.ProcessExit, "", "", new(o.Status)
	case wall.Syscall:
		j.syscall(&e)
	case wall.Connect:
		e.Kind, e.Protocol = audit.NetConnect, "unix"
		block(&e, policy.DefaultRule, "not a socket of the sandbox")
	case wall.Quota:
		e.Kind = audit.Limit
		block(&e, "limits."+o.Path, "at the limit")
	default:
		if !j.file(&e, &o) {
			return
		}
	}
	j.Events.Record(e)
}

func block(e *audit.Event, rule, reason string) {
	e.Verdict, e.Rule, e.Reason = audit.Blocked, rule, reason
}

func (j *Judge) exec(e *audit.Event, o *wall.Observation) {
	e.Kind, e.Argv = audit.ProcessExec, o.Args
	decision := j.Commands.Exec(o.Path)
	switch {
	case !o.Refused:
		if decision.Allowed() && decision.Rule != policy.DefaultRule {
			e.Rule = decision.Rule
		}
		j.mu.Lock()
		defer j.mu.Unlock()
		remember(&j.programs, remembered, o.PID, o.Path)
		remember(&j.args, rememberedArgs, o.PID, o.Args)
	case !decision.Allowed():
		block(e, decision.Rule, decision.Reason)
	case j.Spec.Commands.Restricted:
		block(e, "commands.allow", "not the file that was allowed")
	default:
		block(e, "commands.deny", "in commands.deny")
	}
}

func (j *Judge) exited(pid int) string {
	j.mu.Lock()
	defer j.mu.Unlock()
	defer delete(j.programs, pid)
	delete(j.args, pid)
	return j.programs[pid]
}

func (j *Judge) syscall(e *audit.Event) {
	e.Kind = audit.Syscall
	if i := slices.Index(j.Spec.DeniedSyscalls, e.Target); i >= 0 {
		block(e, "syscalls.deny["+strconv.Itoa(i)+"]", "in syscalls.deny")
	} else {
		block(e, policy.DefaultRule, "not allowed in a sandbox")
	}
}

// Programs returns what each live process last executed, up to a megabyte of paths.
func (j *Judge) Programs() map[int]string {
	j.mu.Lock()
	defer j.mu.Unlock()
	programs, room := map[int]string{}, 1<<20
	for pid, name := range j.programs {
		if room -= len(name); room >= 0 {
			programs[pid] = name
		}
	}
	return programs
}

// Adopt takes up an earlier run's Programs, so that their exits are recorded. It
// comes before any observation.
func (j *Judge) Adopt(programs map[int]string) { j.programs = maps.Clone(programs) }
