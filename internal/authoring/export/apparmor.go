package export

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// armorPath escapes all in a path that AppArmor could read as syntax, except
// the characters in wild.
func armorPath(path, wild string) string {
	var out strings.Builder
	for _, c := range []byte(path) {
		if c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || strings.IndexByte("/._-"+wild, c) >= 0 {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, `\%03o`, c)
		}
	}
	return out.String()
}

// armorTree matches a path and all below it.
func armorTree(path string) string { return armorPath(strings.TrimSuffix(path, "/"), "") + "{,/,/**}" }

// apparmor writes a profile for a workload in a container or under aa-exec.
func (x *exporter) apparmor() (string, error) {
	var rules []string
	rule := func(format string, args ...any) { rules = append(rules, fmt.Sprintf(format, args...)) }
	// Files are mapped as code only where they may also be run.
	writable := "rwkm"
	if x.Commands.Allow != nil || x.Filesystem.NoExec {
		writable = "rwk"
	}
	rule("/ r")
	rule("/{usr,bin,sbin,lib,lib32,lib64,opt}/{,**} rm")
	rule("/etc/{,**} r")
	rule("deny /etc/{shadow*,gshadow*,ssh/**,ssl/private/**} rw")
	rule("/proc/{,cpuinfo,meminfo,stat,filesystems} r")
	rule("owner /proc/[0-9]*/{,**} r")
	rule("/sys/devices/system/cpu/{,**} r")
	rule("/dev/{null,zero,full,random,urandom,tty,ptmx,pts/*} rw")
	runnable := []string{"/{usr,bin,sbin,lib,lib32,lib64,opt}/**"}
	const scratch = "/{tmp,var/tmp,dev/shm,home/sandbox}/{,**}"
	rule("owner %s %s", scratch, writable)
	if !x.Filesystem.NoExec {
		runnable = append(runnable, scratch)
	}
	read, write := slices.Clone(x.Filesystem.Read), slices.Clone(x.Filesystem.Write)
	if w := x.Workspace; x.hasWorkspace() {
		if w.Mode == policy.WorkspaceDirect {
			write = append(write, w.Path)
			rule("deny %s/.git/{config,hooks/,hooks/**} wl", armorPath(w.Path, ""))
		} else {
			read = append(read, w.Path)
		}
		for _, pattern := range w.Hide {
			if !strings.HasPrefix(pattern, "!") {
				rule("deny %s/%s{,/,/**} rwklmx", armorPath(strings.TrimSuffix(w.Path, "/"), ""), armorGlob(pattern))
			}
		}
		x.tighter(w.Mode == policy.WorkspaceReview, "workspace.mode", "there is no review, so the project is read-only")
		x.tighter(true, "workspace.show", "a deny rule has no exceptions, so .env.example, certificates and tracked keys are hidden too")
		rule("deny %s/{,**/}{%s}{,/,/**} rwklmx", armorPath(strings.TrimSuffix(w.Path, "/"), ""), armorCredentials())
		x.unenforced(true, "workspace.hide",
			"credentials in settings files, in files known by their content and in other shared folders can be read")
	}
	for _, path := range read {
		rule("%s rm", armorTree(path))
		runnable = append(runnable, armorTree(path))
		// It may lie in a scratch or writable folder, and permissions add up.
		if !slices.ContainsFunc(write, func(other string) bool { return project.Contains(path, other) }) {
			rule("deny %s wl", armorTree(path))
		} else if project.Contains("/tmp", path) ||
			slices.ContainsFunc(write, func(other string) bool { return project.Contains(other, path) }) {
			x.unenforced(true, path, "it is writable, since it is inside one writable folder and contains another")
		}
	}
	for _, path := range write {
		rule("%s %s", armorTree(path), writable)
		runnable = append(runnable, armorTree(path))
	}
	if x.Commands.Allow != nil {
		runnable = x.armorCommands(x.Commands.Allow, "/{usr/local/,usr/,}{s,}bin/")
	}
	for _, pattern := range runnable {
		rule("%s rix", pattern)
	}
	for _, pattern := range x.armorCommands(x.Commands.Deny, "/{,**/}") {
		rule("deny %s x", pattern)
	}
	rule("signal (receive)")
	rule("signal (send) peer=%s", x.Name)
	rule("unix peer=(label=%s)", x.Name)
	rule("unix (create, getattr, getopt, setopt, shutdown)")
	x.tighter(x.hasNetwork(), "network.allow", "AppArmor cannot allow hosts by name, so there is no network")
	x.tighter(x.Image == policy.HostImage, "image", "toolchains outside the system folders are not readable")
	x.unenforced(true, "isolation, user, syscalls, limits", "a profile confines files, commands and sockets only")
	x.unenforced(true, "filesystem", "outside a container, /etc and your files in /tmp are the host's own")
	x.noSupervisor()
	return fmt.Sprintf("%sabi <abi/3.0>,\n\nprofile %s flags=(attach_disconnected,mediate_deleted) {\n  %s,\n}\n",
		x.heading(), x.Name, strings.Join(rules, ",\n  ")), nil
}

// armorGlob turns a hide pattern into one that matches at least as much.
func armorGlob(pattern string) string {
	pattern = strings.TrimRight(pattern, "/")
	var out strings.Builder
	if !strings.Contains(pattern, "/") {
		out.WriteString("{,**/}")
	}
	segments := strings.Split(strings.TrimPrefix(filepath.Clean("/"+pattern), "/"), "/")
	if len(segments) > 1 && segments[len(segments)-1] == "**" {
		segments = segments[:len(segments)-1]
	}
	for i, segment := range segments {
		last := i == len(segments)-1
		if segment == "**" && !last {
			out.WriteString("{,**/}")
			continue
		}
		// Classes, alternatives and escapes become *, with what lies between them.
		if from := strings.IndexAny(segment, `?[{\`); from >= 0 {
			rest := ""
			if !strings.Contains(segment, `\`) {
				rest = segment[strings.LastIndexAny(segment, "?]}")+1:]
			}
			segment = strings.TrimRight(segment[:from], "*") + "*" + strings.TrimLeft(rest, "*")
		}
		out.WriteString(armorPath(segment, "*"))
		if !last {
			out.WriteByte('/')
		}
	}
	return out.String()
}

// armorCommands adds where this host's links lead, since AppArmor judges a file
// by its resolved path.
func (x *exporter) armorCommands(entries []string, folders string) (patterns []string) {
	for _, entry := range entries {
		candidates := []string{entry}
		if filepath.IsAbs(entry) {
			patterns = append(patterns, armorPath(entry, "*"))
		} else {
			patterns, candidates = append(patterns, folders+armorPath(entry, "")), nil
			for _, dir := range x.Path {
				candidates = append(candidates, filepath.Join(dir, entry))
			}
		}
		for _, candidate := range candidates {
			if target, err := filepath.EvalSymlinks(candidate); err == nil && filepath.IsAbs(target) && x.Image == policy.HostImage {
				patterns = append(patterns, armorPath(target, ""))
			}
		}
	}
	slices.Sort(patterns)
	return slices.Compact(patterns)
}

// armorCredentials lists the files that are only a credential, for braces.
func armorCredentials() string {
	var patterns []string
	for _, pattern := range hide.SecretPatterns() {
		patterns = append(patterns, armorPath(strings.TrimSuffix(pattern, "/"), "*"))
	}
	return strings.Join(patterns, ",")
}
