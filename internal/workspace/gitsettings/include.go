package gitsettings

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// includes reports whether a setting, found in file, includes another file in this project.
func (u *user) includes(s gitfile.Setting, file string) bool {
	return s.Key() == "include.path" || s.Section == "includeif" && s.Name == "path" && u.conditionMet(s.Subsection, file)
}

func (u *user) includedFile(s gitfile.Setting, file string) string {
	included := u.expandHome(s.Value)
	if filepath.IsAbs(included) {
		return included
	}
	// Joining would clean ".." away, which is wrong after a link.
	dir, _ := filepath.Split(file)
	return dir + included
}

// conditionMet evaluates the condition of an includeIf section found in file.
func (u *user) conditionMet(condition, file string) bool {
	gitDir := u.repo.gitDir
	if gitDir == "" {
		return false
	}
	kind, pattern, _ := strings.Cut(condition, ":")
	switch kind {
	case "gitdir", "gitdir/i":
		patterns := u.gitDirPatterns(pattern, file)
		resolved, _ := filepath.EvalSymlinks(gitDir)
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			if kind == "gitdir/i" {
				pattern, gitDir, resolved = strings.ToLower(pattern), strings.ToLower(gitDir), strings.ToLower(resolved)
			}
			return match(pattern, gitDir) || match(pattern, resolved)
		})
	case "onbranch":
		branch, ok := strings.CutPrefix(strings.TrimSpace(readText(gitDir+"/HEAD")), "ref: refs/heads/")
		return ok && match(pattern, branch)
	case "hasconfig":
		pattern, ok := strings.CutPrefix(pattern, "remote.*.url:")
		return ok && slices.ContainsFunc(readConfig(u.repo.commonDir+"/config"), func(s gitfile.Setting) bool {
			return s.Section == "remote" && s.Name == "url" && match(pattern, s.Value)
		})
	}
	return false
}

// gitDirPatterns makes a pattern absolute. The folder that it starts from may be behind a link.
func (u *user) gitDirPatterns(pattern, file string) []string {
	switch {
	case strings.HasPrefix(pattern, "~/"):
		home, err := filepath.EvalSymlinks(u.home)
		if err != nil || u.home == "" {
			return nil
		}
		return []string{u.expandHome(pattern), home + pattern[1:]}
	case strings.HasPrefix(pattern, "./"):
		real, err := filepath.EvalSymlinks(file)
		if err != nil || file == "" {
			return nil
		}
		return []string{filepath.Dir(real) + pattern[1:]}
	case filepath.IsAbs(pattern):
		return []string{pattern}
	}
	return []string{"**/" + pattern}
}

func match(pattern, s string) bool {
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	ok, _ := doublestar.Match(strings.NewReplacer("{", `\{`, "}", `\}`).Replace(pattern), s)
	return ok
}
