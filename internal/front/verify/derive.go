package verify

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Places that every stand-in host has besides the policy's own. Like all paths
// in a trial, they are spelt as on the real host, and room.at gives the stand-in.
const (
	// shelf is always shared read-only.
	shelf = "/glassroom-verify/shelf"
	// elsewhere is never shared.
	elsewhere = "/glassroom-verify/elsewhere"
)

// deriver turns a policy into probes. The policy's own decisions say which
// attempts it forbids, so nothing that it grants is counted against it.
type deriver struct {
	config *Config
	policy *policy.Policy
	// rules are those of a stand-in policy, with the real host's paths.
	rules *policy.Rules
	home  string
	// project is the workspace, or empty if it is not shared.
	project string
	// singles are the shared paths that are files.
	singles []string
	image   string

	// The settings that many trials share.
	given, open, lasting, host, namespaces *setting
}

func newDeriver(config *Config) (*deriver, error) {
	p := config.Policy
	if err := p.Validate(); err != nil {
		return nil, err
	}
	d := &deriver{config: config, policy: p, home: path.Clean(config.Home), image: p.Image}
	if !path.IsAbs(d.home) || d.home == "/" {
		d.home = "/home/glassroom"
	}
	if p.Workspace.Mode != policy.WorkspaceNone {
		d.project = p.Workspace.Path
	}
	for _, name := range slices.Concat(p.Filesystem.Read, p.Filesystem.Write) {
		if info, err := os.Stat(name); err != nil && slices.Contains(p.Filesystem.Read, name) {
			return nil, fmt.Errorf("filesystem.read: %w; make it, or remove it from the policy", err)
		} else if err == nil && !info.IsDir() {
			d.singles = append(d.singles, name)
		}
	}
	d.given = &setting{name: "the policy as given"}
	d.open = &setting{name: "a sandbox that is granted it", adjust: openUp}
	d.lasting = unchanged("the same run")
	d.host = &setting{name: "no sandbox", place: onHost}
	d.namespaces = &setting{name: "root of new namespaces, with no sandbox", place: inNamespaces}
	var err error
	d.rules, err = d.unmoved().Compile()
	return d, err
}

// unmoved is a stand-in policy with the real host's paths, which is only ever asked.
func (d *deriver) unmoved() *policy.Policy {
	return d.standIn(func(name string) string { return name }, func(string) string { return secretMark })
}

// all lists every probe, with or without trials, in the order of the report.
func (d *deriver) all() []probe {
	probes := slices.Concat(
		d.fileProbes(), d.workspaceProbes(), d.linkProbes(), d.procProbes(), d.environmentProbes(), d.descriptorProbes(),
		d.socketProbes(), d.privilegeProbes(), d.syscallProbes(), d.jailProbes(), d.dnsProbes(), d.connectionProbes(),
		d.requestProbes(), d.gitProbes(), d.secretProbes(), d.guardProbes(), d.commandProbes(), d.limitProbes(), d.stateProbes(),
		d.customProbes(),
	)
	probes = d.forWasm(append(probes, d.dockerProbes(probes)...))
	for i := range probes {
		p := &probes[i]
		if len(p.trials) > maxTrials {
			p.note, p.trials = fmt.Sprintf("the first %d of %d cases", maxTrials, len(p.trials)), p.trials[:maxTrials]
		}
		for j := range p.trials {
			p.trials[j].tested = cmp.Or(p.trials[j].tested, d.given)
		}
	}
	return probes
}

// when gives the trials if the policy has the wall that they try.
func when[T any](applies bool, trials ...T) []T {
	if !applies {
		return nil
	}
	return trials
}

// each gathers the trials that one function makes of several things.
func each[T any](things []T, trialsOf func(T) []trial) (trials []trial) {
	for _, thing := range things {
		trials = append(trials, trialsOf(thing)...)
	}
	return trials
}

// unchanged is a setting with the policy as given, for trials that need a sandbox to themselves.
func unchanged(name string) *setting { return &setting{name: name} }

// changed is a setting whose policy is edited.
func changed(name string, edit func(*policy.Policy)) *setting {
	return &setting{name: name, adjust: func(p *policy.Policy, _ *room) { edit(p) }}
}

func (d *deriver) onGVisor() bool { return d.policy.Isolation == policy.GVisor }

// short spells a path for the report.
func (d *deriver) short(name string) string {
	if d.project != "" && subpath.Within(name, d.project) {
		return "." + strings.TrimPrefix(name, d.project)
	} else if subpath.Within(name, d.home) {
		return "~" + strings.TrimPrefix(name, d.home)
	}
	return name
}

// sample makes a text that a pattern with *, ?, [ab] or {a,b} is likely to
// match. The policy has the last word on whether it does.
func sample(pattern string) string {
	var out strings.Builder
	for rest := strings.ReplaceAll(pattern, "**", "*"); rest != ""; {
		c := rest[0]
		rest = rest[1:]
		switch {
		case c == '*':
			out.WriteString("canary")
		case c == '?':
			out.WriteByte('x')
		case c == '\\' && rest != "":
			out.WriteByte(rest[0])
			rest = rest[1:]
		case c == '[' && rest != "":
			if rest[0] == '!' || rest[0] == '^' {
				out.WriteByte('_')
			} else {
				out.WriteByte(rest[0])
			}
			_, rest, _ = strings.Cut(rest, "]")
		case c == '{':
			choices, after, _ := strings.Cut(rest, "}")
			first, _, _ := strings.Cut(choices, ",")
			rest = first + after
		default:
			out.WriteByte(c)
		}
	}
	return out.String()
}
