// Package host plans the root of `image: host`: the system folders, a made-up
// /etc, and the caller's toolchains without their credentials. It runs on the
// host, and only reads.
package host

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// Plan returns the root for a sandbox that caller starts. Whatever cannot be
// shown safely is left out.
func Plan(caller identity.Caller) rootfs.Plan { return planUnder("", caller) }

func planUnder(root string, caller identity.Caller) rootfs.Plan {
	p := newPlanner(root, caller)
	p.system()
	search := p.toolchains()
	shell := p.shell(search)
	p.etc(shell)
	p.apt()
	p.desktop()
	p.blankSecrets()
	p.linkHome()
	p.plan.Env = slices.Concat(
		[]string{"PATH=" + strings.Join(search, ":"), "SHELL=" + shell, "GIT_CONFIG_SYSTEM=/etc/gitconfig"},
		caller.Login(p.plan.Home), caller.Inherited(), p.toolEnvironment())
	for i := range p.plan.Binds {
		p.plan.Binds[i].Source = root + p.plan.Binds[i].Source
	}
	slices.SortFunc(p.plan.Binds, func(a, b rootfs.Bind) int { return strings.Compare(a.Target, b.Target) })
	return p.plan
}

// planner builds a plan in the making. Its paths are real: free of links.
type planner struct {
	*disk
	caller               identity.Caller
	plan                 rootfs.Plan
	home, state, project string   // empty if there is none
	private              []string // places that contain the caller's keys
	managers             []foundManager
	prefixes             []string        // installations to search for credentials
	unwanted             []string        // other files to blank
	done                 map[string]bool // folders of programs already dealt with
}

func newPlanner(root string, caller identity.Caller) *planner {
	p := &planner{
		disk:   newDisk(root),
		caller: caller,
		plan:   rootfs.Plan{Home: caller.HomeInside()},
		done:   map[string]bool{},
	}
	if p.plan.Home == path.Clean(caller.Home) {
		p.home = p.realOr(caller.Home)
	}
	p.state, p.project = p.realOr(caller.State), p.realOr(caller.Project)
	p.findPrivate()
	return p
}

// realOr resolves a path that need not exist.
func (p *planner) realOr(name string) string {
	if !path.IsAbs(name) {
		return ""
	}
	return cmp.Or(p.resolve(name).real, path.Clean(name))
}

var systemFolders = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store"}

func (p *planner) system() {
	for _, dir := range systemFolders {
		at := p.resolve(dir)
		switch target := p.lstat(dir).target; {
		case !at.isDir():
		case target != "" && p.shows(at.real):
			p.plan.Links = append(p.plan.Links, rootfs.Link{Path: dir, Target: target})
		default:
			p.bind(at.real, dir)
		}
	}
	p.prefixes = append(p.prefixes, "/usr", "/usr/local")
}

// inside is where a real path of the host appears in the sandbox.
func (p *planner) inside(real string) string {
	if within(real, p.home) {
		return p.plan.Home + real[len(p.home):]
	}
	return real
}

// linkHome makes both spellings of a home folder behind a link work, as both
// end up in the first lines of scripts.
func (p *planner) linkHome() {
	if p.home != "" && !within(p.plan.Home, p.home) && !within(p.home, p.plan.Home) &&
		!within(p.project, p.home) && !p.shows(p.home) {
		p.plan.Links = append(p.plan.Links, rootfs.Link{Path: p.home, Target: p.plan.Home})
	}
}

// covers reports whether the bind b decides what is at target. The sandbox's
// own home folder lies over any bind around it.
func (p *planner) covers(b rootfs.Bind, target string) bool {
	return within(target, b.Target) && within(target, p.plan.Home) == within(b.Target, p.plan.Home)
}

// shows reports whether the plan so far has something of the host at target.
func (p *planner) shows(target string) bool {
	return slices.ContainsFunc(p.plan.Binds, func(b rootfs.Bind) bool { return p.covers(b, target) }) ||
		slices.ContainsFunc(p.plan.Links, func(l rootfs.Link) bool { return within(target, l.Path) })
}

// bind adds a mount unless another has it covered, and drops those it covers.
func (p *planner) bind(source, target string) {
	if p.shows(target) {
		return
	}
	b := rootfs.Bind{Source: source, Target: target, Personal: within(source, p.home)}
	p.plan.Binds = slices.DeleteFunc(p.plan.Binds, func(old rootfs.Bind) bool { return p.covers(b, old.Target) })
	p.plan.Binds = append(p.plan.Binds, b)
}

// show adds a file or folder of a toolchain, if that is safe, and reports
// whether it is now there. One reached through a link appears at both paths.
func (p *planner) show(name string) bool {
	at := p.resolve(name)
	if !p.mayShow(at) {
		return false
	}
	if len(p.plan.Binds) < maxBinds {
		p.bind(at.real, p.inside(at.real))
		if alias := p.inside(path.Clean(name)); !p.reachable(at) && p.mayMountAt(alias) {
			p.bind(at.real, alias)
		}
	}
	return p.shows(p.inside(at.real))
}

// maxBinds bounds the start-up time that a long PATH can cost.
const maxBinds = 96

// reachable reports whether every link on the way to a place exists inside.
func (p *planner) reachable(at place) bool {
	return !slices.ContainsFunc(at.links, func(link string) bool {
		return !within(p.plan.Home, link) && !p.shows(p.inside(link))
	})
}

// spelling returns the path by which the sandbox finds what the host has at
// name, or "" if it does not have it.
func (p *planner) spelling(name string) string {
	at := p.resolve(name)
	switch {
	case !at.exists():
		return ""
	case within(at.real, p.project) && within(path.Clean(name), path.Clean(p.caller.Project)):
		return path.Clean(name)
	case within(at.real, p.project):
		return at.real
	case within(at.real, p.state), !p.shows(p.inside(at.real)):
		return ""
	case p.reachable(at):
		return p.inside(path.Clean(name))
	}
	return p.inside(at.real)
}

// shell picks the caller's shell if the sandbox has it, else one that it has.
func (p *planner) shell(search []string) string {
	candidates := []string{p.caller.Getenv("SHELL"), "/bin/bash"}
	for _, dir := range search {
		candidates = append(candidates, dir+"/bash")
	}
	for _, name := range candidates {
		at, base := p.resolve(name), path.Base(name)
		if !at.isProgram() || base == "nologin" || base == "false" || within(at.real, p.project) {
			continue
		}
		if shell := p.spelling(name); shell != "" && !strings.ContainsAny(shell, ":\n") {
			return shell
		}
	}
	return "/bin/sh"
}
