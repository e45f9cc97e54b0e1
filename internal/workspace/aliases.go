package workspace

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// aliases are the full paths that are as risky as a held name, because the
// user's own links or git settings lead there. Each has its reason.
type aliases map[string]string

// covers returns the reason for a path that is, or lies below, an alias. A
// link above an alias would move it.
func (a aliases) covers(path string, isLink bool) string {
	for alias, why := range a {
		if isLink && subpath.Within(alias, path) {
			return why
		}
	}
	for ; path != ""; path = subpath.Parent(path) {
		if why := a[path]; why != "" {
			return why
		}
	}
	return ""
}

// around finds the aliases that come from the project's top folder and from
// each folder above a change.
func (a *aliases) around(v *view) {
	*a = aliases{}
	seen := map[string]bool{"": true}
	a.inFolder(v.project, "")
	for _, c := range v.changes {
		for dir := subpath.Parent(c.Path); !seen[dir]; dir = subpath.Parent(dir) {
			seen[dir] = true
			if !risk.InPackage(dir) && !strings.Contains("/"+dir+"/", "/.git/") && v.project.Kind(dir) == tree.Dir {
				a.inFolder(v.project, dir)
			}
		}
	}
}

func (a aliases) inFolder(t *tree.Tree, dir string) {
	present := func(name string) bool { return t.Kind(subpath.Join(dir, name)) != tree.None }
	// One short listing is cheaper than asking for each name.
	if f, err := t.Open(dir); err == nil {
		const short = 256
		if names, _ := f.Readdirnames(short); len(names) < short {
			present = func(name string) bool { return slices.Contains(names, name) }
		}
		f.Close()
	}
	folder := subpath.Join(t.Path, dir)
	for _, name := range risk.HeldNames() {
		if top, _, _ := strings.Cut(name, "/"); present(top) {
			a.throughLinks(folder+"/"+name, "a link makes it part of "+name)
		}
	}
	if present(".git") {
		a.ofRepository(folder, dir == "")
	}
}

// throughLinks adds where path, and each entry in it, leads if it is a link.
func (a aliases) throughLinks(path, why string) {
	paths := []string{path}
	// O_DIRECTORY, so that a FIFO is not opened.
	if entries, err := os.ReadDir(path); err == nil {
		for _, entry := range entries {
			if entry.Type()&os.ModeSymlink != 0 {
				paths = append(paths, path+"/"+entry.Name())
			}
		}
	}
	for _, path := range paths {
		if _, links := follow(path, os.Readlink); len(links) > 0 {
			a.add(path, why)
		}
	}
}

// add adds where path leads, and the links on the way.
func (a aliases) add(path, why string) (target string) {
	target, links := follow(path, os.Readlink)
	for _, p := range append(links, target) {
		a[p] = why
	}
	return target
}

// gitDirsOf returns the git folder of a work tree, and the one that has its
// settings and hooks. They are empty if there is none.
func gitDirsOf(workTree string) (own, common string) {
	t, err := tree.Open(workTree)
	if err != nil {
		return "", ""
	}
	defer t.Close()
	if own, err = ownGitDir(t); err != nil {
		return "", ""
	}
	dir, err := tree.Open(own)
	if err != nil {
		return "", ""
	}
	defer dir.Close()
	if common, err = pointer(dir, "commondir", ""); err != nil {
		return own, own
	}
	return own, common
}

func (a aliases) ofRepository(workTree string, top bool) {
	own, common := gitDirsOf(workTree)
	if own == "" {
		return
	}
	const hook, setting = "git runs it as a hook", "the repository's git settings use it"
	a.throughLinks(common+"/hooks", hook)
	a.throughLinks(common+"/config", setting)
	files := []string{common + "/config", own + "/config.worktree"}
	const mostIncludes = 16
	for i := 0; i < min(len(files), mostIncludes); i++ {
		for _, s := range settingsAt(files[i]) {
			switch {
			case s.Value == "":
			case s.Key() == "core.hookspath":
				dir := under(workTree, s.Value)
				a.throughLinks(dir, hook)
				// Hooks in the top folder do not make all of the project one.
				if target := a.add(dir, hook); subpath.Within(workTree, target) {
					delete(a, target)
					for name := range strings.FieldsSeq(hookNames) {
						a.add(target+"/"+name, hook)
					}
				}
			case (s.Section == "include" || s.Section == "includeif") && s.Name == "path":
				files = append(files, a.add(under(filepath.Dir(files[i]), s.Value), setting))
			case runsProgram(s):
				for word := range strings.FieldsSeq(s.Value) {
					path := under(workTree, strings.Trim(word, `!"';`))
					if info, err := os.Stat(path); err == nil && !info.IsDir() || err != nil && strings.Contains(word, "/") {
						a.add(path, setting)
					}
				}
			}
		}
	}
	if top {
		a.ofSubmodules(workTree)
	}
}

// ofSubmodules covers the hooks and settings of submodules, which may lead out
// of them.
func (a aliases) ofSubmodules(workTree string) {
	for _, s := range settingsAt(workTree + "/.gitmodules") {
		if s.Name == "path" && filepath.IsLocal(s.Value) {
			a.ofRepository(filepath.Join(workTree, s.Value), false)
		}
	}
}

const hookNames = `applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
	commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive
	post-update reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate post-index-change`

func runsProgram(s gitfile.Setting) bool {
	return s.Section == "alias" || s.Section == "pager" || slices.Contains([]string{
		"fsmonitor", "editor", "pager", "sshcommand", "askpass", "gitproxy", "clean", "smudge", "process", "textconv",
		"command", "external", "driver", "cmd", "helper", "program", "difffilter",
	}, s.Name)
}

func under(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

func settingsAt(path string) gitfile.Config {
	path, _ = follow(path, os.Readlink)
	t := tree.Try(filepath.Dir(path))
	defer t.Close()
	return readConfig(t, filepath.Base(path))
}

// follow resolves a full path as the kernel would, except that what does not
// exist is taken for a folder. It also returns the links that it passed.
func follow(path string, readLink func(string) (string, error)) (target string, links []string) {
	target, _ = subpath.Follow(path, func(step string) (string, error) {
		to, err := readLink(step)
		if err != nil || len(links) == subpath.MaxLinks {
			return "", nil
		}
		links = append(links, step)
		return to, nil
	})
	return target, links
}
