package identity

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

const (
	maxGitFile  = 1 << 20
	maxGitFiles = 64 // in all, which also ends a loop of includes
)

// gitUser finds the name and email that git would commit under in the project.
// It does not run git, which costs milliseconds and reads the project's own
// configuration. That file is there inside anyway, and an agent may have
// written it, so its includes are not followed here.
func (c Caller) gitUser() (name, email string) {
	r := gitReader{caller: c}
	if !slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(c.Getenv("GIT_CONFIG_NOSYSTEM"))) {
		r.read(cmp.Or(c.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig"))
	}
	if global := c.Getenv("GIT_CONFIG_GLOBAL"); global != "" {
		r.read(global)
	} else {
		r.read(filepath.Join(cmp.Or(c.Getenv("XDG_CONFIG_HOME"), filepath.Join(c.Home, ".config")), "git/config"))
		r.read(filepath.Join(c.Home, ".gitconfig"))
	}
	return r.name, cmp.Or(r.email, c.Getenv("EMAIL"))
}

type gitReader struct {
	caller      Caller
	files       int
	name, email string
}

func (r *gitReader) read(file string) {
	if r.files++; r.files > maxGitFiles || !filepath.IsAbs(file) {
		return
	}
	for _, s := range readGitConfig(file) {
		switch {
		case s.Key() == "user.name":
			r.name = s.Value
		case s.Key() == "user.email":
			r.email = s.Value
		case s.Key() == "include.path", s.Section == "includeif" && s.Name == "path" && r.holds(s.Subsection, file):
			included := r.expandHome(s.Value)
			if !filepath.IsAbs(included) {
				included = filepath.Join(filepath.Dir(file), included)
			}
			r.read(included)
		}
	}
}

// readGitConfig takes a file that is missing or malformed for an empty one.
func readGitConfig(file string) gitfile.Config {
	config, _ := gitfile.ParseConfig([]byte(readSmall(file)))
	return config
}

func (r *gitReader) expandHome(p string) string {
	if rest, ok := strings.CutPrefix(p, "~/"); ok {
		return strings.TrimSuffix(r.caller.Home, "/") + "/" + rest
	}
	return p
}

// holds evaluates the condition of an includeIf section found in file.
func (r *gitReader) holds(condition, file string) bool {
	gitDir := r.gitDir()
	if gitDir == "" {
		return false
	}
	kind, pattern, _ := strings.Cut(condition, ":")
	switch kind {
	case "gitdir", "gitdir/i":
		pattern = r.expandHome(pattern)
		if rest, ok := strings.CutPrefix(pattern, "./"); ok {
			pattern = filepath.Dir(file) + "/" + rest
		} else if !filepath.IsAbs(pattern) {
			pattern = "**/" + pattern
		}
		resolved, _ := filepath.EvalSymlinks(gitDir)
		if kind == "gitdir/i" {
			pattern, gitDir, resolved = strings.ToLower(pattern), strings.ToLower(gitDir), strings.ToLower(resolved)
		}
		return gitMatch(pattern, gitDir) || gitMatch(pattern, resolved)
	case "onbranch":
		branch, ok := strings.CutPrefix(strings.TrimSpace(readSmall(gitDir+"/HEAD")), "ref: refs/heads/")
		return ok && gitMatch(pattern, branch)
	case "hasconfig":
		pattern, ok := strings.CutPrefix(pattern, "remote.*.url:")
		common := pointedTo(gitDir, readSmall(gitDir+"/commondir"))
		return ok && slices.ContainsFunc(readGitConfig(common+"/config"), func(s gitfile.Setting) bool {
			return s.Section == "remote" && s.Name == "url" && gitMatch(pattern, s.Value)
		})
	}
	return false
}

// gitDir is the folder of the repository around the project, or "".
func (r *gitReader) gitDir() string {
	for dir := r.caller.Project; filepath.IsAbs(dir) && dir != "/"; dir = filepath.Dir(dir) {
		dotGit := filepath.Join(dir, ".git")
		if info, err := os.Stat(dotGit); err == nil && info.IsDir() {
			return dotGit
		}
		if target, ok := strings.CutPrefix(readSmall(dotGit), "gitdir:"); ok {
			return pointedTo(dir, target)
		}
	}
	return ""
}

func pointedTo(dir, target string) string {
	if target = strings.TrimSpace(target); filepath.IsAbs(target) {
		return target
	}
	return filepath.Join(dir, target)
}

func gitMatch(pattern, s string) bool {
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	ok, _ := doublestar.Match(strings.NewReplacer("{", `\{`, "}", `\}`).Replace(pattern), s)
	return ok
}

// readSmall returns the start of a regular file, or "". It never blocks.
func readSmall(file string) string {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, maxGitFile))
	return string(data)
}
