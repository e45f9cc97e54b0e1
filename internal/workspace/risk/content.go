package risk

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// ContentJudge judges a change by the file's content before and after it.
// Content that could not be read is passed as nil, with unread set.
type ContentJudge func(before, after []byte, unread bool) Finding

// ByContent returns the judge of files with this name, or nil if there is none.
func ByContent(name string) ContentJudge {
	switch strings.ToLower(name) {
	case ".gitattributes":
		return ofAttributes
	case "package.json", "composer.json":
		return ofManifest
	case "head":
		return ofHead
	}
	return nil
}

// builtinDrivers are diff and merge drivers that are part of git.
const builtinDrivers = " ada bash bibtex cpp csharp css dts elixir fortran fountain golang html ini java kotlin markdown matlab" +
	" objc pascal perl php python ruby rust scheme tex text binary union "

func ofAttributes(before, after []byte, unread bool) Finding {
	finding := held("it chooses programs for git to run on files")
	if unread {
		return finding
	}
	known := map[string]bool{}
	for line := range strings.Lines(string(before)) {
		known[strings.TrimSpace(line)] = true
	}
	for line := range strings.Lines(string(after)) {
		if line = strings.TrimSpace(line); known[line] || strings.HasPrefix(line, "#") {
			continue
		}
		// Git needs no space between a quoted pattern and its attributes.
		for _, word := range strings.Fields(strings.ReplaceAll(line, `"`, " ")) {
			key, driver, _ := strings.Cut(word, "=")
			if driver != "" && (key == "filter" || (key == "diff" || key == "merge") && !strings.Contains(builtinDrivers, " "+driver+" ")) {
				return finding
			}
		}
	}
	return Finding{}
}

func ofManifest(before, after []byte, unread bool) Finding {
	scripts := func(data []byte) (found map[string]json.RawMessage, ok bool) {
		// A map, because a struct would also take "Scripts" for "scripts".
		var manifest map[string]json.RawMessage
		if len(data) > 0 && json.Unmarshal(data, &manifest) != nil {
			return nil, false
		}
		return found, manifest["scripts"] == nil || json.Unmarshal(manifest["scripts"], &found) == nil
	}
	old, _ := scripts(before)
	now, ok := scripts(after)
	if unread || !ok {
		return flagged("its package scripts cannot be read")
	}
	maps.DeleteFunc(now, func(name string, script json.RawMessage) bool { return slices.Equal(old[name], script) })
	if len(now) == 0 {
		return Finding{}
	}
	names := slices.Sorted(maps.Keys(now))
	return flagged("it sets package scripts: " + shorten(strings.Join(names, ", ")))
}

// ofHead catches a repository planted in plain sight: git takes any folder
// with a HEAD for one, and acts on the settings beside it.
func ofHead(_, after []byte, unread bool) Finding {
	text := strings.TrimSpace(string(after))
	if unread || strings.HasPrefix(text, "ref:") || len(text) >= 40 && strings.Trim(strings.ToLower(text[:40]), "0123456789abcdef") == "" {
		return held("it makes its folder a git repository, whose settings can run programs")
	}
	return Finding{}
}

// OfGitConfig judges a change to a repository's config file. Only what git
// init, clone, checkout and push write by themselves passes.
func OfGitConfig(before, after []byte, unread bool) Finding {
	old, oldErr := gitfile.ParseConfig(before)
	now, err := gitfile.ParseConfig(after)
	if unread || oldErr != nil || err != nil {
		return InGitDir("config")
	}
	// Order decides which value wins, so the settings that matter must be the
	// same ones in the same order.
	fresh := len(before) == 0
	matter := func(c gitfile.Config) gitfile.Config {
		return slices.DeleteFunc(slices.Clone(c), func(s gitfile.Setting) bool { return harmless(s, fresh) })
	}
	was, is := matter(old), matter(now)
	if slices.Equal(was, is) {
		return Finding{}
	}
	for i, s := range is {
		if i >= len(was) || was[i] != s {
			return held("git settings can run programs, and it sets " + shorten(s.Key()))
		}
	}
	return held("it removes the git setting " + shorten(was[len(is)].Key()))
}

// harmless reports whether a setting can neither run a program nor send git
// elsewhere. In a fresh repository, there is no elsewhere yet.
func harmless(s gitfile.Setting, fresh bool) bool {
	switch s.Section + "." + s.Name {
	case "branch.merge", "branch.rebase", "branch.description", "branch.vscode-merge-base", "user.name", "user.email",
		"lfs.repositoryformatversion", "lfs.access", "lfs.locksverify":
		return true
	case "branch.remote":
		return !strings.ContainsAny(s.Value, "/:\\") && !strings.HasPrefix(s.Value, "-")
	case "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase",
		"core.symlinks", "extensions.objectformat", "extensions.refstorage", "remote.fetch", "remote.tagopt":
		return fresh
	case "remote.url":
		return fresh && !strings.Contains(s.Value, "::") &&
			(strings.HasPrefix(s.Value, "https://") || strings.HasPrefix(s.Value, "http://") || strings.HasPrefix(s.Value, "git@"))
	}
	return false
}

func shorten(s string) string {
	const most = 80
	if len(s) > most {
		return s[:most] + "…"
	}
	return s
}
