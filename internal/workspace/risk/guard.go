package risk

import (
	"slices"
	"strings"
)

// Guard says which paths of a root a sandbox may not change when it writes the
// root directly. It can be sent to a file server as JSON.
type Guard struct {
	// GitDirs are the root's own git folders as the run began; "" is the root.
	GitDirs []string `json:"git_dirs,omitempty"`
	// Paths are the places, with all below them, that the repository's settings
	// or a link make as good as a held name.
	Paths []string `json:"paths,omitempty"`
}

// Refuses reports whether the entry at path, relative to the root, must not be
// made, written, given another mode, removed, linked to, or renamed from or
// to. That a folder is refused says nothing of what is in it.
//
// Installed packages and repositories made during the run are let through,
// since installing and cloning would fail otherwise.
func (g Guard) Refuses(path string) bool {
	if path == "" {
		return false
	}
	above := func(p string) bool { return p == path || strings.HasPrefix(p, path+"/") }
	return slices.ContainsFunc(g.GitDirs, above) || slices.ContainsFunc(g.Paths, above) || g.Covers(path)
}

// Covers reports whether path, and all below it, is refused.
func (g Guard) Covers(path string) bool {
	if slices.ContainsFunc(g.Paths, func(p string) bool { return p == path || strings.HasPrefix(path, p+"/") }) {
		return true
	}
	inGit := false
	for _, dir := range g.GitDirs {
		if rest, ok := strings.CutPrefix(path, dir+"/"); ok || dir == "" {
			if CanRunPrograms(rest) {
				return true
			}
			inGit = true
		}
	}
	if inGit || strings.Contains("/"+path+"/", "/.git/") || InPackage(path) {
		return false
	}
	return OfPath(path).Held
}

// CanRunPrograms reports whether a path in a git folder is one through which git can
// be made to run a program, and which everyday git commands do not write.
func CanRunPrograms(path string) bool {
	top, _, _ := strings.Cut(strings.ToLower(path), "/")
	return top == "hooks" || top == "config" || top == "config.worktree" || top == "commondir"
}
