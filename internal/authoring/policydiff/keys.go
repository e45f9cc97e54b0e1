package policydiff

import (
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func (g *gains) find() {
	a, b := g.from, g.to
	// A module can do less than a program, but behind another wall: a change to or from wasm needs a look.
	ranked(g, "isolation", a.Isolation, b.Isolation, policy.MicroVM, policy.GVisor, policy.Container)
	ranked(g, "emulate", a.Emulate, b.Emulate, false, true)
	ranked(g, "user", a.User, b.User, policy.UserDefault, policy.UserRoot)
	value(g, "home", orUnset(a.Home), orUnset(b.Home), b.Home != "" && b.Home != a.Home)
	ranked(g, "cache", a.Cache, b.Cache, false, true)
	g.files()
	g.network()
	g.secrets()
	g.docker()
	g.programs()
	g.tools()
	g.limits()
	g.record()
}

func (g *gains) files() {
	a, b := g.from, g.to
	ranked(g, "workspace.mode", a.Workspace.Mode, b.Workspace.Mode,
		policy.WorkspaceNone, policy.WorkspaceReadOnly, policy.WorkspaceReview, policy.WorkspaceDirect)
	// A hide pattern applies only against the exemptions that come before it.
	g.judge("workspace.hide")
	for i, pattern := range a.Workspace.Hide {
		if !strings.HasPrefix(pattern, "!") && !stillHides(pattern, a.Workspace.Hide[i:], b.Workspace.Hide) {
			g.add("workspace.hide", "shows %s", pattern)
		}
	}
	// An exemption also applies to the credentials that are hidden with no pattern.
	for _, pattern := range b.Workspace.Hide {
		if exempt, ok := strings.CutPrefix(pattern, "!"); ok && !slices.Contains(a.Workspace.Hide, pattern) {
			g.add("workspace.hide", "shows %s", exempt)
		}
	}
	uncovered(g, "workspace.show", "shows %s", b.Workspace.Show, a.Workspace.Show, same)
	ranked(g, "filesystem.root", a.Filesystem.Root, b.Filesystem.Root, policy.RootReadOnly, policy.RootEphemeral)
	ranked(g, "filesystem.noexec", a.Filesystem.NoExec, b.Filesystem.NoExec, true, false)
	uncovered(g, "filesystem.read", "reads %s", b.Filesystem.Read, slices.Concat(a.Filesystem.Read, a.Filesystem.Write), project.Contains)
	g.judge("filesystem.write")
	// A read-only folder may be a hole in a writable one, so look at those too.
	for _, path := range slices.Concat(b.Filesystem.Write, a.Filesystem.Read) {
		if writes(b, path) > writes(a, path) {
			g.add("filesystem.write", "writes %s", path)
		}
	}
}

func stillHides(pattern string, oldRest, now []string) bool {
	for _, later := range slices.Backward(now) {
		if later == pattern {
			return true
		}
		if strings.HasPrefix(later, "!") && !slices.Contains(oldRest, later) {
			return false
		}
	}
	return false
}

// writes ranks how far a write to a path gets: nowhere, into review, to the host.
func writes(s side, path string) int {
	switch d := s.rules.File(path, true, true); {
	case !d.Allowed():
		return 0
	case d.Rule == "workspace.mode" && s.Workspace.Mode == policy.WorkspaceReview:
		return 1
	}
	return 2
}

func (g *gains) secrets() {
	for _, name := range sortedKeys(g.from.Secrets, g.to.Secrets) {
		key := "secrets." + name
		g.judge(key)
		a, had := g.from.Secrets[name]
		b, has := g.to.Secrets[name]
		if !has {
			continue
		}
		if !had || a.From != b.From {
			g.add(key, "sends %s to %s", b.From, strings.Join(b.Hosts, ", "))
			continue
		}
		uncovered(g, key, "may go to %s", b.Hosts, a.Hosts, func(other, entry string) bool {
			wide, _ := policy.ParseHostRule(other)
			host, _ := policy.ParseHostRule(entry)
			return slices.Contains(patternsAbove(host.Host), wide.Host) && (wide.Port == host.Port || wide.Port == 0 && host.Port != 22)
		})
		uncovered(g, key+".services", "signs for %s", b.Services, a.Services, func(other, entry string) bool { return other == entry })
		ranked(g, key+".plain_http", a.PlainHTTP, b.PlainHTTP, false, true)
		bound(g, key+".ttl", a.TTL, b.TTL)
	}
}

func (g *gains) docker() {
	a, b := g.from.Docker, g.to.Docker
	g.judge("docker.engine")
	if b.Engine && !a.Engine {
		g.add("docker.engine", "runs containers, as root of the sandbox's kernel, from any stored image")
	}
	uncovered(g, "docker.registries", "pulls from %s", b.Registries, a.Registries, func(other, entry string) bool {
		wide, _ := imagename.ParseScope(other)
		scope, _ := imagename.ParseScope(entry)
		// The Hub's postgres covers the image library/postgres, and not the paths below that.
		return wide.Covers(scope) && (wide.Path == "" || strings.HasPrefix(scope.Path+"/", wide.Path+"/"))
	})
}

func (g *gains) programs() {
	a, b := g.from.Commands, g.to.Commands
	g.judge("commands.allow")
	if a.Allow != nil && b.Allow == nil {
		g.add("commands.allow", "runs any command")
	} else if a.Allow != nil {
		uncovered(g, "commands.allow", "runs %s", b.Allow, a.Allow, coversPath)
	}
	uncovered(g, "commands.deny", "permits %s", a.Deny, b.Deny, coversPath)
	uncovered(g, "syscalls.deny", "permits %s", g.from.Syscalls.Deny, g.to.Syscalls.Deny, same)
}

func (g *gains) tools() {
	a, b := g.from.Tools, g.to.Tools
	value(g, "tools.rate", a.Rate, b.Rate, faster(a.Rate, b.Rate))
	g.judge("tools.allow")
	if a.Allow != nil && b.Allow == nil {
		g.add("tools.allow", "calls any tool")
	}
	for _, now := range b.Allow {
		if a.Allow != nil && !slices.ContainsFunc(a.Allow, func(old policy.ToolRule) bool {
			return old.Name == now.Name && (now.Approve || !old.Approve) && (old.Schema == "" || old.Schema == now.Schema) &&
				!faster(old.Rate, now.Rate)
		}) {
			g.add("tools.allow", "allows more calls of %s", now.Name)
		}
	}
}

func (g *gains) limits() {
	a, b := g.from.Limits, g.to.Limits
	bound(g, "limits.cpus", a.CPUs, b.CPUs)
	bound(g, "limits.memory", a.Memory, b.Memory)
	bound(g, "limits.processes", a.Processes, b.Processes)
	bound(g, "limits.disk", a.Disk, b.Disk)
	bound(g, "limits.scratch", a.Scratch, b.Scratch)
	bound(g, "limits.io", a.IO, b.IO)
	bound(g, "limits.upload", a.Upload, b.Upload)
	bound(g, "limits.output", a.Output, b.Output)
	bound(g, "limits.time", a.Time, b.Time)
	bound(g, "limits.command_time", a.CommandTime, b.CommandTime)
	bound(g, "budget.usd", g.from.Budget.USD, g.to.Budget.USD)
	bound(g, "budget.tokens", g.from.Budget.Tokens, g.to.Budget.Tokens)
	ranked(g, "budget.per", g.from.Budget.Per, g.to.Budget.Per, policy.PerMonth, policy.PerDay, policy.PerRun)
}

func (g *gains) record() {
	a, b := g.from, g.to
	ranked(g, "guard.scrub_output", a.Guard.ScrubOutput, b.Guard.ScrubOutput, true, false)
	ranked(g, "guard.screen_input", a.Guard.ScreenInput, b.Guard.ScreenInput, policy.ScreenBlock, policy.ScreenWarn, policy.ScreenOff)
	ranked(g, "guard.decoys", a.Guard.Decoys, b.Guard.Decoys, true, false)
	ranked(g, "audit.files", a.Audit.Files, b.Audit.Files, policy.AuditAll, policy.AuditChanges)
	ranked(g, "alerts.baseline", a.Alerts.Baseline, b.Alerts.Baseline, true, false)
	g.judge("audit.encrypt_to")
	if len(a.Audit.EncryptTo) > 0 && len(b.Audit.EncryptTo) == 0 {
		g.add("audit.encrypt_to", "keeps records unencrypted")
	} else if len(a.Audit.EncryptTo) > 0 {
		uncovered(g, "audit.encrypt_to", "lets %s read records", b.Audit.EncryptTo, a.Audit.EncryptTo, same)
	}
	for key, labels := range map[string][2]string{"jail.apparmor": {a.Jail.AppArmor, b.Jail.AppArmor},
		"jail.selinux": {a.Jail.SELinux, b.Jail.SELinux}} {
		value(g, key, orUnset(labels[0]), orUnset(labels[1]), labels[0] != "" && labels[0] != labels[1])
	}
}
