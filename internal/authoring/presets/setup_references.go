package presets

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
)

// maxImportDepth is how far Claude Code and Gemini CLI follow imports.
const maxImportDepth = 5

var (
	// anImport is @PATH, or else code, in which that means nothing.
	anImport = lazily("(?s)```.*?```|`[^`\n]*`|(?:^|\\s)@((?:[^\\s\\\\]|\\\\ )+)")
	// sourced is a file that a shell reads variables from.
	sourced = lazily(`(?:^|[\s;&|("'])(?:source|\.) +\S+`)
	// aPath starts in the home or at the root.
	aPath = lazily(`"(?:\$HOME|\$\{HOME\})?/[^"]+"|'/[^']+'|(?:~|"?\$HOME"?|"?\$\{HOME\}"?)?/[^\s"';|&()<>]+`)
)

// locate finds a path that is written in the set-up, and the place inside where it is then looked for.
// That is empty for one outside the home.
func (s *setup) locate(written string) source {
	for _, home := range []string{"~", "$HOME", "${HOME}"} {
		if rest, ok := strings.CutPrefix(written, home+"/"); ok {
			return s.below(s.inHome(path.Clean(rest)))
		}
	}
	written = filepath.Clean(written)
	if rest, ok := strings.CutPrefix(written, s.dir+"/"); ok {
		return s.in(rest)
	}
	for _, home := range []string{s.Home, s.getenv("HOME")} {
		if rest, ok := strings.CutPrefix(written, home+"/"); ok && home != "" {
			return s.inHome(rest)
		}
	}
	return source{host: written}
}

// below takes away a place inside that is not in the home.
func (s *setup) below(from source) source {
	if !filepath.IsLocal(from.inside) {
		from.inside = ""
	}
	return from
}

// bringScripts copies the scripts in the caller's home that a hook or an MCP server runs. No other file is
// taken on such a word, since a command's arguments name keys and data too.
func (s *setup) bringScripts(command string) {
	written := aPath().FindAllString(sourced().ReplaceAllString(command, " "), -1)
	for _, word := range append(written, command) {
		from := s.locate(strings.NewReplacer(`"`, "", "'", "").Replace(word))
		if from.inside != "" && !project.Contains(s.Project, from.host) && isScript(from.host) {
			s.bringWhole(from)
		}
	}
}

func isScript(host string) bool {
	info, err := os.Stat(host)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxSettings {
		return false
	}
	if slices.Contains(strings.Fields(".sh .bash .zsh .fish .py .js .mjs .cjs .ts .rb .pl .lua"), filepath.Ext(host)) {
		return true
	}
	data, _ := project.ReadFile(host, maxSettings)
	return info.Mode()&0o100 != 0 && strings.HasPrefix(string(data), "#!")
}

// bringFile copies a file that a setting names, by a path that may start in the agent's folder. It returns the path for inside.
func (s *setup) bringFile(written string) string {
	from := s.locate(written)
	if !filepath.IsAbs(from.host) {
		from = s.below(s.in(written))
	}
	if info, err := os.Stat(from.host); err != nil || !info.Mode().IsRegular() || project.Contains(s.Project, from.host) {
		return written
	}
	if from.inside == "" {
		from.inside = elsewhere(from.host)
		written = "~/" + from.inside
	}
	s.bringWhole(from)
	return written
}

// elsewhere is the place in the home for a file that is outside the caller's.
func elsewhere(host string) string {
	sum := sha256.Sum256([]byte(filepath.Dir(host)))
	return fmt.Sprintf(".glassroom/imports/%x/%s", sum[:4], filepath.Base(host))
}

// bringImports copies what the instructions in some files or folders of the agent's import with @PATH.
func (s *setup) bringImports(names ...string) {
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		if rest, ok := strings.CutPrefix(name, "~/"+s.inside+"/"); ok && subpath.Within(rest, names...) && path.Ext(name) == ".md" {
			s.importsOf(s.in(rest), maxImportDepth)
		}
	}
}

func (s *setup) importsOf(from source, depth int) {
	file, have := s.files["~/"+from.inside]
	if !have || depth == 0 || isBinary(file.Content) {
		return
	}
	var text strings.Builder
	end := 0
	for _, m := range anImport().FindAllStringSubmatchIndex(file.Content, -1) {
		if m[2] < 0 {
			continue
		}
		written, _, _ := strings.Cut(file.Content[m[2]:m[3]], "#")
		if now := s.bringImport(from, strings.ReplaceAll(written, `\ `, " "), depth); now != "" {
			text.WriteString(file.Content[end:m[2]] + strings.ReplaceAll(now, " ", `\ `))
			end = m[2] + len(written)
		}
	}
	file.Content = text.String() + file.Content[end:]
	s.add(file)
}

// bringImport copies one imported file. If the path as written would not find the copy, it returns one that does.
func (s *setup) bringImport(importer source, written string, depth int) (rewritten string) {
	from := s.locate(written)
	isRelative := !filepath.IsAbs(from.host)
	if isRelative {
		// Beside the file that a link leads to, or else beside the link.
		from = s.below(importer.join("../" + written))
		if beside := filepath.Join(filepath.Dir(s.follow(importer.host)), written); isFile(beside) {
			from.host = beside
		}
	}
	if !isFile(from.host) || !isRelative && project.Contains(s.Project, from.host) {
		return ""
	}
	moved := from.inside == "" || filepath.IsAbs(written)
	if from.inside == "" {
		from.inside = elsewhere(from.host)
	}
	if _, have := s.files["~/"+from.inside]; !have {
		s.bringWhole(from)
		s.importsOf(from, depth-1)
	}
	if !moved {
		return ""
	}
	rewritten, _ = filepath.Rel(path.Dir(importer.inside), from.inside) // both are relative to the home
	return "./" + rewritten
}

func isFile(host string) bool {
	info, err := os.Stat(host)
	return err == nil && info.Mode().IsRegular()
}
