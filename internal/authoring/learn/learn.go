// Package learn turns the record of a watched run into the policy that
// the run needs. It runs on the host. The events' text comes from a sandbox, so
// it becomes a wildcard only where this package decides to generalise.
package learn

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/why"
	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Bounds on what is kept of a run. Result.Overflow says that one was passed.
const (
	maxHosts    = 500
	maxRequests = 20_000
	maxPrograms = 500
	maxPaths    = 50
)

// Options says what to learn from.
type Options struct {
	// Base is the policy to add to, with its presets not applied.
	Base *policy.Policy
	// Merging says that Base was itself learned, so its limits, commands and
	// workspace mode stand for earlier runs' needs and not for the user's choice.
	Merging bool
	// ForProject says that the result will govern every command in the project, and
	// not this task alone. Then it only gains what the task needs, and is not narrowed.
	ForProject bool
	// Home is the caller's home folder, and Path the folders of their PATH.
	Home string
	Path []string
}

// Watching opens a policy, ready to run, to public hosts and to all commands.
// Its denials, conditions, presets' rules and files stay as they are.
func Watching(p *policy.Policy, merging bool) (*policy.Policy, error) {
	if p.Level == policy.Strict {
		return nil, errors.New("level strict has no network to watch; learn at level standard")
	}
	p = p.Clone()
	for i, rule := range p.Network.Allow {
		if rule.Requests != nil && presetOf(rule) == "" {
			p.Network.Allow[i].Requests = append(rule.Requests, policy.RequestRule{})
		}
	}
	p.Network.Allow = append(p.Network.Allow, policy.HostRule{Host: "*", AnyPort: true, Note: "learn"})
	p.Commands.Allow = nil
	p.Alerts.Baseline = false
	p.Cache = false // it would hide the downloads, and keep what came from any host
	if merging {
		wide := policy.Default(p.Level)
		raiseLimits(&p.Limits, wide.Limits)
		if p.Workspace.Mode == policy.WorkspaceReadOnly {
			p.Workspace.Mode = wide.Workspace.Mode
		}
	}
	return p, nil
}

func presetOf(rule policy.HostRule) string {
	name, ok := strings.CutPrefix(rule.Note, "preset ")
	if !ok {
		return ""
	}
	return name
}

// Learner gathers what one watched run did.
type Learner struct {
	options Options
	// closed is the run's policy before Watching opened it.
	closed *policy.Policy
	rules  *policy.Rules

	endpoints map[endpoint]map[request]bool
	requests  int
	lookups   map[string]bool
	// registries has the hosts of pulls. The docker command looks them up, and needs no rule for that.
	registries map[string]bool
	// programs maps each executable to the name that it was called by.
	programs map[string]string
	unshared map[string]bool
	wrote    bool
	memory   int64 // the highest sample
	sent     int64
	began    time.Time
	lasted   time.Duration
	overflow bool
}

// New learns from a run of Watching(closed).
func New(closed *policy.Policy, options Options) (*Learner, error) {
	rules, err := closed.Compile()
	return &Learner{
		options: options, closed: closed, rules: rules, endpoints: map[endpoint]map[request]bool{},
		lookups: map[string]bool{}, registries: map[string]bool{}, programs: map[string]string{}, unshared: map[string]bool{},
	}, err
}

// fits reports whether a map may take a key.
func fits[K comparable, V any](l *Learner, m map[K]V, key K, most int) bool {
	_, known := m[key]
	l.overflow = l.overflow || !known && len(m) >= most
	return known || len(m) < most
}

// Record takes the run's next event.
func (l *Learner) Record(e audit.Event) {
	if l.began.IsZero() {
		l.began = e.Time
	}
	l.lasted = max(l.lasted, e.Time.Sub(l.began))
	l.memory = max(l.memory, e.Resources.Memory)
	l.sent += e.Sent
	switch e.Kind {
	case audit.Loss:
		l.overflow = true
	case audit.DNSQuery, audit.NetConnect, audit.HTTPRequest:
		l.network(e)
	case audit.ImagePull:
		if ref, err := imagename.ParseReference(e.Target); err == nil && fits(l, l.registries, ref.Repository.Host, maxHosts) {
			l.registries[ref.Repository.Host] = true
		}
	case audit.ProcessExec:
		l.exec(e)
	case audit.FileWrite, audit.FileDelete, audit.FileRename:
		workspace := l.closed.Workspace.Path
		l.wrote = l.wrote || project.Contains(workspace, e.Target) || project.Contains(workspace, e.To)
	case audit.FileRead:
		if e.Verdict == audit.Blocked && e.Rule == policy.DefaultRule && !e.Truncated && !why.HoldsCredentials(e, l.options.Home) &&
			!project.Contains(e.Target, l.closed.Workspace.Path) && fits(l, l.unshared, e.Target, maxPaths) {
			l.unshared[e.Target] = true
		}
	}
}

// Result is a learned policy.
type Result struct {
	Policy *policy.Policy
	// Shared lists the host paths that were added. The run did not have them,
	// so it may need more once it does.
	Shared []string
	// Unlistable is an executable that kept commands from being listed.
	Unlistable string
	// Overflow says that the run did more than could be kept.
	Overflow bool

	forProject, hasDocker bool
}

// Result adds what the run needed to the base policy.
func (l *Learner) Result() Result {
	r := Result{Policy: l.options.Base.Clone(), Overflow: l.overflow, forProject: l.options.ForProject, hasDocker: l.closed.Docker.Engine}
	l.addNetwork(r.Policy)
	l.addCommands(&r)
	l.addFiles(&r)
	l.addLimits(r.Policy)
	return r
}

// narrows reports whether the run's needs replace the level's commands, workspace mode and limits.
func (l *Learner) narrows() bool { return !l.options.Merging && !l.options.ForProject }

func (l *Learner) addFiles(r *Result) {
	p := r.Policy
	usual := policy.Default(p.Level).Workspace.Mode
	switch {
	case l.options.Merging && l.wrote && p.Workspace.Mode == policy.WorkspaceReadOnly:
		p.Workspace.Mode = usual
	case l.narrows() && !l.wrote && p.Workspace.Mode == usual:
		p.Workspace.Mode = policy.WorkspaceReadOnly
	}
	for _, name := range sortedKeys(l.unshared) {
		if isPlainHostPath(name) &&
			!slices.ContainsFunc(p.Filesystem.Read, func(folder string) bool { return project.Contains(folder, name) }) {
			p.Filesystem.Read = append(p.Filesystem.Read, name)
			r.Shared = append(r.Shared, name)
		}
	}
}

// isPlainHostPath refuses links, which could lead to what must stay shut, and
// sockets and devices.
func isPlainHostPath(name string) bool {
	target, _ := filepath.EvalSymlinks(name)
	info, err := os.Lstat(name)
	return err == nil && target == name && (info.IsDir() || info.Mode().IsRegular())
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
