package presets

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// The limits of one agent's set-up.
const (
	maxSetupFile  = 8 << 20
	maxSetupBytes = 64 << 20
	maxSetupFiles = 5000
	// maxSetupVisits bounds the names that are looked at, also in folders that turn out too large.
	maxSetupVisits = 50_000
	maxSetupDepth  = 32
	maxSetupNotes  = 12
)

// setup collects the caller's own set-up for one agent.
type setup struct {
	*builder
	// dir is the agent's folder on the host, and inside is where it is in the sandbox's home.
	dir, inside string
	// variable is how settings refer to a variable, as a format.
	variable string

	files map[string]policy.SetupFile
	notes []string
	// known has the credentials that were found, which no other file may repeat.
	known []string
	// hidden has the values that settings take from a variable or a file, as people do with a credential.
	hidden []string
	// private has the places that no link may lead into or around.
	private []string
	// packages are folders of installed packages, which get the room that is left.
	packages     []source
	size, visits int
}

// source is a path on the host, and that of its copy in the sandbox's home.
type source struct{ host, inside string }

func (s source) join(name string) source {
	return source{filepath.Join(s.host, name), path.Join(s.inside, name)}
}

// agentState names what agents keep beside the set-up: the history of all projects, and settings with their credentials.
var agentState = strings.Fields(`projects todos tasks plans history history.jsonl file-history shell-snapshots shell_snapshots
	session-env sessions archived_sessions memories paste-cache debug backups ide log logs tmp .env .credentials.json auth.json
	settings.json config.toml mcp-oauth-tokens.json`)

func (b *builder) newSetup(dir, inside, variable string) *setup {
	s := &setup{builder: b, dir: filepath.Clean(dir), inside: inside, variable: variable, files: map[string]policy.SetupFile{}}
	places := []string{b.StateDir, filepath.Join(b.dataHome(), "opencode")}
	for _, name := range append([]string{".claude.json", ".local/state"}, hide.HomePlaces...) {
		places = append(places, filepath.Join(b.Home, name))
	}
	for _, dir := range []string{b.claudeDir(), b.codexDir(), b.geminiDir(), b.Home + "/.claude", b.Home + "/.codex"} {
		for _, name := range agentState {
			places = append(places, filepath.Join(dir, name))
		}
	}
	databases, _ := filepath.Glob(filepath.Join(b.codexDir(), "*.sqlite*")) // a folder with a bracket in its name has none
	for _, place := range append(places, databases...) {
		if target, err := filepath.EvalSymlinks(place); err == nil && filepath.IsAbs(place) {
			s.private = append(s.private, target)
		}
	}
	return s
}

// in returns a file of the agent's folder.
func (s *setup) in(name string) source { return source{s.dir, s.inside}.join(name) }

// inHome returns a file of the caller's home.
func (s *setup) inHome(name string) source { return source{filepath.Join(s.Home, name), name} }

func (s *setup) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(s.notes, note) {
		s.notes = append(s.notes, note)
	}
}

func (s *setup) leaveOut(host, why string) { s.note("%s stays out: %s", s.short(host), why) }

func (s *setup) short(host string) string {
	if rest, ok := strings.CutPrefix(host, s.Home+"/"); ok {
		return "~/" + rest
	}
	return host
}

// follow resolves a path's links. It returns "" for one that is absent, or whose way leads through the project,
// where a run could have bent it.
func (s *setup) follow(host string) string {
	if !filepath.IsAbs(host) {
		return ""
	}
	planted := false
	target, err := subpath.Follow(host, func(step string) (string, error) {
		planted = planted || project.Contains(s.Project, step)
		info, err := os.Lstat(step)
		if err != nil || info.Mode()&os.ModeSymlink == 0 {
			return "", err
		}
		return os.Readlink(step)
	})
	if err != nil {
		return ""
	} else if planted {
		s.leaveOut(host, "it leads into the project, which a run can change")
		return ""
	}
	return target
}

// resolve is follow for what is copied as it is.
func (s *setup) resolve(host string) string {
	target := s.follow(host)
	if target != "" && s.isPrivate(target) {
		s.leaveOut(host, "it leads to a place with credentials or history")
		return ""
	}
	return target
}

func (s *setup) isPrivate(target string) bool {
	_, isKeyFolder := hide.FolderAround(target)
	name := filepath.Base(target)
	return isKeyFolder || project.TooWide(target, s.Home) || strings.HasSuffix(name, "_history") ||
		project.Contains(target, s.Project) || subpath.Within(target, "/proc", "/sys", "/dev", "/run") && !subpath.Within(target, s.Home) ||
		slices.ContainsFunc(s.private, func(place string) bool { return subpath.Within(target, place) || subpath.Within(place, target) })
}

// bring copies files and folders of the agent's folder.
func (s *setup) bring(names ...string) {
	for _, name := range names {
		s.bringEach(s.in(name))
	}
}

// bringEach copies a file, or each thing in a folder, so that one skill that is too large does not keep out the others.
func (s *setup) bringEach(from source) {
	target := s.resolve(from.host)
	if target == "" {
		return
	}
	if info, err := os.Stat(target); err != nil || !info.IsDir() {
		s.bringWhole(from)
		return
	}
	for _, name := range s.list(from, target) {
		s.bringWhole(from.join(name))
	}
}

// found is a file that is to be read.
type found struct {
	source
	target string
	info   os.FileInfo
}

// bringWhole copies a file or a folder, unless that would pass the limits.
func (s *setup) bringWhole(from source) {
	var files []found
	waiting := len(s.packages)
	fits, size := s.walk(from, s.resolve(from.host), nil, &files), s.size
	for _, file := range files {
		size += int(file.info.Size())
	}
	if !fits || size > maxSetupBytes {
		s.packages = s.packages[:waiting]
		s.leaveOut(from.host, fmt.Sprintf("a set-up is limited to %d files and %d MiB; share it with --ro", maxSetupFiles,
			maxSetupBytes>>20))
		return
	}
	s.size = size
	for _, file := range files {
		s.copy(file)
	}
}

// walk lists the files below target, which is where from leads. above has the folders on the way there.
func (s *setup) walk(from source, target string, above []string, files *[]found) (fits bool) {
	info, err := os.Lstat(target)
	if err == nil && info.Mode()&os.ModeSymlink != 0 {
		target = s.resolve(from.host)
		info, err = os.Lstat(target)
	}
	s.visits++
	_, have := s.files["~/"+from.inside]
	switch {
	case err != nil, have, slices.Contains(above, target):
	case s.visits > maxSetupVisits || len(above) > maxSetupDepth:
		return false
	case project.Contains(s.Project, target):
	case info.Mode().IsRegular() && info.Size() > maxSetupFile:
		s.leaveOut(from.host, fmt.Sprintf("it is over %d MiB; share it with --ro", maxSetupFile>>20))
	case info.Mode().IsRegular():
		*files = append(*files, found{from, target, info})
	case info.IsDir() && len(above) > 0 && path.Base(from.inside) == "node_modules" && !hide.IsPackage(path.Dir(from.inside)):
		s.packages = append(s.packages, from)
	case info.IsDir():
		for _, name := range s.list(from, target) {
			if !s.walk(from.join(name), filepath.Join(target, name), append(above, target), files) {
				return false
			}
		}
	}
	return len(s.files)+len(*files) <= maxSetupFiles
}

// list leaves out what is made again where it is needed, and what works only in its own place.
func (s *setup) list(from source, target string) []string {
	var names []string
	dir, err := os.Open(target)
	if err == nil {
		defer dir.Close()
		names, _ = dir.Readdirnames(maxSetupVisits + 1) // an empty folder gives an error
	} else {
		s.leaveOut(from.host, "it cannot be read")
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool {
		return slices.Contains([]string{".git", ".hg", ".svn", ".jj", "__pycache__", ".venv", ".DS_Store", ".system"}, name)
	})
}

func (s *setup) copy(file found) {
	data, err := project.ReadFile(file.target, maxSetupFile)
	if err != nil {
		s.leaveOut(file.host, "it cannot be read")
		return
	}
	content, ok := withoutKeys(data, file.host, file.target)
	if !ok {
		s.leaveOut(file.host, "it is a credential")
		return
	}
	if !isBinary(content) && !hide.IsPackage(file.target) {
		content = maskText(content, false)
	}
	if content != string(data) {
		s.note("%s has a credential, which is masked inside", s.short(file.host))
	}
	s.add(policy.SetupFile{Path: "~/" + file.inside, Content: content, Executable: file.info.Mode()&0o100 != 0})
}

func (s *setup) add(file policy.SetupFile) { s.files[file.Path] = file }

// finish hands the set-up to the policy. It comes only with a kept home, which a server for other people refuses.
func (s *setup) finish() {
	for _, folder := range slices.Clone(s.packages) {
		s.bringWhole(folder)
	}
	known, result := s.knownCredentials(), &s.policy.Filesystem.Setup
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		file := s.files[name]
		if slices.Contains(s.ownFiles, name) || slices.ContainsFunc(result.Files, func(f policy.SetupFile) bool { return f.Path == name }) {
			continue
		}
		for _, value := range known {
			if strings.Contains(file.Content, value) {
				file.Content = strings.ReplaceAll(file.Content, value, strings.Repeat("*", len(value)))
				s.note("%s has a credential, which is masked inside", name)
			}
		}
		file.Preset = s.preset
		result.Files = append(result.Files, file)
	}
	if over := len(s.notes) - maxSetupNotes; over > 1 {
		s.notes = append(s.notes[:maxSetupNotes], fmt.Sprintf("%d more parts stay out or are masked", over))
	}
	for _, note := range s.notes {
		result.Notes = append(result.Notes, fmt.Sprintf("your %s set-up: %s", s.preset, note))
	}
}

// bringsSetup reports whether the run has a kept home. A server, whose sandboxes are other people's, has none.
func (b *builder) bringsSetup() bool { return b.policy.Home != "" && b.Home != "" }
