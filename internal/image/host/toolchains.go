package host

import (
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

const (
	maxPathEntries = 128
	// maxLoosePrograms bounds the mounts for one folder that is not a bin folder.
	maxLoosePrograms = 16
)

// toolchains shows what the caller's PATH leads to, and returns the PATH inside.
func (p *planner) toolchains() []string {
	p.findManagers()
	var entries []string
	for entry := range strings.SplitSeq(p.caller.Getenv("PATH"), ":") {
		if path.IsAbs(entry) && !isWindowsDrive(entry) && len(entries) < maxPathEntries {
			entries = append(entries, entry)
		}
	}
	entries = append(entries, "/usr/local/bin", "/usr/bin", "/bin")
	if p.caller.SandboxRoot {
		entries = append(entries, "/usr/local/sbin", "/usr/sbin", "/sbin")
	}
	for _, entry := range entries {
		p.showPathEntry(entry)
	}
	if java := p.caller.Getenv("JAVA_HOME"); java != "" && p.has(java, "bin/java") {
		p.showPathEntry(java + "/bin")
	}
	for i, m := range p.managers {
		if m.command != "" && slices.ContainsFunc(entries, func(dir string) bool { return p.has(dir, m.command) }) {
			p.showManager(&p.managers[i])
		}
	}
	var search []string
	for _, entry := range entries {
		dir := p.spelling(entry)
		if real := p.resolve(entry).real; dir == "" && p.showsProgramIn(real) {
			dir = p.inside(real)
		}
		if dir != "" && !strings.Contains(dir, ":") && !slices.Contains(search, dir) {
			search = append(search, dir)
		}
	}
	return search
}

// isWindowsDrive recognises the dozens of entries that WSL adds to PATH. Their
// programs cannot run in a sandbox, and each look at them takes milliseconds.
func isWindowsDrive(dir string) bool {
	rest, ok := strings.CutPrefix(dir, "/mnt/")
	return ok && len(rest) > 1 && rest[1] == '/' && rest[0] >= 'c' && rest[0] <= 'z'
}

func (p *planner) showsProgramIn(dir string) bool {
	for _, b := range p.plan.Binds {
		if path.Dir(b.Source) == dir && p.lstat(b.Source).isProgram() {
			return true
		}
	}
	return false
}

func (p *planner) showPathEntry(entry string) {
	at := p.resolve(entry)
	switch {
	case !at.isDir():
	case within(at.real, p.project):
		// A link in the project may be an agent's work. It can call up a
		// manager's folder, as a virtual environment needs, and nothing else.
		p.showManagerOf(p.resolve(at.real + "/python").real)
	case p.planted(at), p.showManagerOf(at.real):
	case isBin(at.real):
		p.showBin(entry)
	case !p.shows(p.inside(at.real)) && p.mayShow(at):
		p.showLoosePrograms(at.real)
	}
}

func isBin(dir string) bool {
	return slices.Contains([]string{"bin", "sbin", ".bin", "shims", "condabin"}, path.Base(dir))
}

// showLoosePrograms is for a folder such as ~/Downloads, where being on PATH
// says nothing about the files beside the programs.
func (p *planner) showLoosePrograms(dir string) {
	shown := 0
	for _, entry := range p.list(dir) {
		name := dir + "/" + entry
		if entry[0] != '.' && p.resolve(name).isProgram() && p.show(name) {
			if shown++; shown == maxLoosePrograms {
				return
			}
		}
	}
}

// wholeInstalls are signs of a folder that contains one toolchain and nothing
// else: conda, Go, a JDK and Maven.
var wholeInstalls = []string{"conda-meta", "pkg/tool", "lib/jvm.cfg", "jre/lib/rt.jar", "bin/m2.conf"}

// showBin shows a folder of programs with the libraries installed beside it.
func (p *planner) showBin(name string) {
	name = path.Clean(name)
	at := p.resolve(name)
	if p.done[name] || !p.mayShow(at) {
		return
	}
	p.done[name] = true
	prefix := path.Dir(at.real)
	if named := path.Dir(name); p.resolve(named).real == prefix {
		prefix = named
	}
	switch real := path.Dir(at.real); {
	case withinAny(at.real, systemFolders...) && !within(at.real, p.home):
		p.prefixes = append(p.prefixes, real)
		// The distribution's own folders are too large to search at each start.
		if real == "/usr/local" {
			p.followLinks(at.real)
		}
		return
	case p.isCommon(real):
	case slices.ContainsFunc(wholeInstalls, func(sign string) bool { return p.has(real, sign) }) && p.show(prefix):
		p.prefixes = append(append(p.prefixes, real), p.glob(real, "envs/*")...)
		return
	default:
		for _, part := range []string{"lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"} {
			if !p.has(real, part) || !within(p.resolve(real+"/"+part).real, real) {
				continue
			}
			p.show(prefix + "/" + part)
		}
	}
	if p.show(name) {
		p.prefixes = append(p.prefixes, at.real)
		p.followLinks(at.real)
	}
}

func (p *planner) followLinks(dir string) {
	for _, entry := range p.list(dir) {
		if name := dir + "/" + entry; p.lstat(name).target != "" {
			p.followLink(name)
		}
	}
}

// followLink shows the program that a link leads to, with what it needs.
func (p *planner) followLink(link string) {
	end := p.resolve(link)
	if !end.isProgram() || !p.mayShow(end) {
		return
	}
	for range subpath.MaxLinks {
		target := p.lstat(link).target
		if target == "" {
			return
		}
		if !path.IsAbs(target) {
			target = path.Join(path.Dir(link), target)
		}
		p.showProgram(path.Clean(target))
		link = path.Join(p.resolve(path.Dir(target)).real, path.Base(target))
	}
}

func (p *planner) showProgram(name string) {
	dir := p.resolve(path.Dir(name))
	modules, _, isPackage := strings.Cut(name, "/node_modules/")
	switch {
	case p.showManagerOf(dir.real):
		// Each tool of pipx and uv has an interpreter that lives elsewhere.
		if python := dir.real + "/python"; !p.done[python] && p.has(dir.real, "../pyvenv.cfg") {
			p.done[python] = true
			p.followLink(python)
		}
	case p.shows(p.inside(dir.real)) && p.reachable(dir), within(dir.real, "/etc"):
	case isPackage:
		p.show(modules + "/node_modules")
	case isBin(dir.real):
		p.showBin(path.Dir(name))
	default:
		p.show(name)
	}
}
