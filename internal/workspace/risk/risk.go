// Package risk knows the files that a tool on the host would run, or act on,
// without being asked to. It decides from names and content alone, and is
// used on both sides of the wall.
package risk

import (
	"slices"
	"strings"
	"sync"
)

// Finding is what is known against a file. The zero value is nothing.
type Finding struct {
	// Held changes wait for --risky. The others are flagged but applied.
	Held bool
	Why  string
}

func held(why string) Finding    { return Finding{Held: true, Why: why} }
func flagged(why string) Finding { return Finding{Why: why} }

// A rule covers some names, at any depth, and whatever lies below them.
type rule struct {
	why   string
	names []string // lower case; "*" at the start stands for any beginning
}

var heldRules = []rule{
	{"git hooks run it", []string{
		".githooks", ".git-hooks", ".husky", ".huskyrc", ".huskyrc.js", ".huskyrc.json", "husky.config.js",
		".pre-commit-config.yaml", ".pre-commit-config.yml", "prek.toml", ".overcommit.yml", ".lefthook", ".lefthook-local",
		"lefthook.yml", "lefthook.yaml", "lefthook.toml", "lefthook.json", "lefthook-local.yml", "lefthook-local.yaml",
		".lefthook.yml", ".lefthook.yaml", ".lefthook.toml", ".lefthook.json", ".lefthook-local.yml", ".lefthook-local.yaml",
	}},
	{"git settings can run programs", []string{".gitconfig", ".lfsconfig"}},
	{"it tells git what to fetch and check out", []string{".gitmodules"}},
	{"version control settings can run programs", []string{".hg/hgrc", ".jj/repo/config.toml", ".sl/config"}},
	{"it runs when a shell enters the folder", []string{
		".envrc", ".envrc.local", ".direnv", ".autoenv", ".autoenv.zsh", ".rvmrc", "mise.toml", ".mise.toml",
		"mise.local.toml", ".mise.local.toml", ".mise", ".config/mise", ".config/mise.toml",
	}},
	{"it runs when a shell starts", []string{
		".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".profile", ".zshrc", ".zshenv", ".zprofile", ".zlogin",
		".config/fish",
	}},
	{"editor settings can run programs", []string{
		".vscode", "*.code-workspace", ".idea", ".run", ".fleet", ".zed", ".helix", "*.sublime-project", ".devcontainer",
		".devcontainer.json", ".exrc", ".vimrc", ".lvimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el", ".dir-locals-2.el",
	}},
	{
		"a debugger or interpreter runs it on starting", []string{
			".gdbinit", ".lldbinit", ".pdbrc", ".rprofile", ".irbrc", ".pryrc", ".ghci",
		},
	},
	{"agent settings can run programs", []string{
		".claude", ".claude.json", ".codex", ".cursor", ".gemini", ".windsurf", ".continue", ".roo", ".kiro", ".amazonq", ".qwen",
		".opencode", "opencode.json", "opencode.jsonc", ".aider.conf.yml", ".mcp.json", "mcp.json", ".github/hooks",
	}},
	{"it is the policy of later runs", []string{"glassroom.yaml", "glassroom.yml", "glassroom.learned.yaml"}},
}

var flaggedRules = []rule{
	{"CI runs it", []string{
		".github/workflows", ".github/actions", ".gitlab-ci.yml", ".circleci", ".buildkite", ".travis.yml", ".drone.yml",
		".woodpecker", ".woodpecker.yml", ".forgejo/workflows", ".gitea/workflows", "jenkinsfile", "azure-pipelines.yml",
		"bitbucket-pipelines.yml",
	}},
	{"a package manager runs it or acts on it", []string{
		"setup.py", "build.rs", "binding.gyp", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", ".cargo/config.toml",
		".cargo/config", ".mvn",
	}},
	{"agents take it as instructions", []string{"agents.md", "claude.md", "gemini.md", ".cursorrules", ".github/copilot-instructions.md"}},
}

// OfPath judges a path outside any git folder by its names. Case is ignored,
// since some file systems ignore it.
func OfPath(path string) Finding {
	path = "/" + strings.ToLower(path) + "/"
	if strings.HasSuffix(path, "/.git/") {
		return held("it tells git where a repository and its settings are")
	}
	if !mayMatch(path) {
		return Finding{}
	}
	if why := match(heldRules, path); why != "" {
		return held(why)
	}
	return flagged(match(flaggedRules, path))
}

// ruleStarts returns the first name in each path of a rule, and the endings of those that start with "*".
var ruleStarts = sync.OnceValues(func() (names map[string]bool, endings []string) {
	names = map[string]bool{}
	for _, r := range slices.Concat(heldRules, flaggedRules) {
		for _, path := range r.names {
			name, _, _ := strings.Cut(path, "/")
			if ending, anyStart := strings.CutPrefix(name, "*"); anyStart {
				endings = append(endings, ending)
			} else {
				names[name] = true
			}
		}
	}
	return names, endings
})

// mayMatch rules most paths out at a glance. Every run ends by asking about each file that it wrote.
func mayMatch(path string) bool {
	names, endings := ruleStarts()
	for name := range strings.SplitSeq(path, "/") {
		if names[name] || slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(name, ending) }) {
			return true
		}
	}
	return false
}

// match takes a path with a slash at each end.
func match(rules []rule, path string) string {
	for _, r := range rules {
		for _, name := range r.names {
			if strings.Contains(path, strings.TrimPrefix("/"+name+"/", "/*")) {
				return r.why
			}
		}
	}
	return ""
}

// OfLink judges a link by its name: one called .github, say, decides what
// .github/hooks is.
func OfLink(path string) Finding {
	folder := strings.ToLower(path[strings.LastIndexByte(path, '/')+1:]) + "/"
	leads := func(name string) bool { return strings.HasPrefix(name, folder) }
	for i, r := range slices.Concat(heldRules, flaggedRules) {
		if slices.ContainsFunc(r.names, leads) {
			return Finding{Held: i < len(heldRules), Why: r.why}
		}
	}
	return Finding{}
}

// InPackage reports whether a path is part of an installed package.
func InPackage(path string) bool {
	path = "/" + path + "/"
	return strings.Contains(path, "/node_modules/") || strings.Contains(path, "/site-packages/")
}

// HeldNames returns the paths, relative to any folder, that OfPath holds.
func HeldNames() (names []string) {
	for _, r := range heldRules {
		for _, name := range r.names {
			if name[0] != '*' {
				names = append(names, name)
			}
		}
	}
	return names
}

// OfMode judges the mode of a file.
func OfMode(mode uint32) Finding {
	if mode&0o6000 != 0 {
		return held("it is set-uid or set-gid")
	}
	return Finding{}
}

// Entries of a git folder that are only ever data.
var (
	gitDataFolders = []string{"refs", "logs", "objects", "reftable", "rr-cache", "lfs"}
	gitDataFiles   = []string{
		"index", "packed-refs", "shallow", "description", "locked", "gc.log", "gc.pid",
		"info/exclude", "info/refs", "info/sparse-checkout",
	}
)

// InGitDir judges a file by its path in a git folder. Whatever is not known to
// be mere data is held.
func InGitDir(path string) Finding {
	top, rest, _ := strings.Cut(path, "/")
	switch {
	case top == "hooks" && strings.HasSuffix(rest, ".sample"):
		return Finding{}
	case top == "hooks":
		return held("git runs it as a hook")
	case path == "config" || path == "config.worktree":
		return held("git settings can run programs")
	case path == "commondir" || path == "gitdir" || top == "objects" && strings.HasSuffix(rest, "alternates"):
		return held("it points git at another folder")
	case path == "info/grafts" || strings.HasPrefix(path, "refs/replace/"):
		return held("it changes the history that git shows")
	case top == "rebase-merge" || top == "rebase-apply" || top == "sequencer":
		return held("an unfinished rebase can run commands")
	case slices.Contains(gitDataFiles, path), rest != "" && slices.Contains(gitDataFolders, top),
		rest == "" && strings.HasPrefix(top, "sharedindex."),
		// HEAD, MERGE_MSG and their like.
		rest == "" && strings.Trim(top, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") == "" && strings.Contains(top+"_", "HEAD_"),
		rest == "" && slices.ContainsFunc(gitStatePrefixes, func(p string) bool { return strings.HasPrefix(top, p) }):
		return Finding{}
	}
	return held("git or one of its extensions may act on it")
}

var gitStatePrefixes = []string{
	"MERGE_", "BISECT_", "COMMIT_EDITMSG", "TAG_EDITMSG", "SQUASH_MSG", "AUTO_MERGE", "NOTES_", "EDIT_DESCRIPTION",
}
