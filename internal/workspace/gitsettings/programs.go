package gitsettings

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
)

// sandbox answers what a sandbox will have.
type sandbox struct {
	view   *rootfs.View
	home   string
	search []string
	found  map[string]bool // programs already looked for
}

func newSandbox(plan *rootfs.Plan, shared []rootfs.Bind) *sandbox {
	return &sandbox{
		view: rootfs.NewView(plan, shared), home: plan.Home, search: filepath.SplitList(environ.Get(plan.Env, "PATH")),
		found: map[string]bool{},
	}
}

// hostPath returns the host's file behind a path of the sandbox, or "".
func (s *sandbox) hostPath(name string) string {
	found, _ := s.view.Resolve(inHome(name, s.home))
	return found.Host
}

// hasProgram looks a name up as the shell would. A relative path depends on the
// working folder, and is taken to be there.
func (s *sandbox) hasProgram(name string) bool {
	has, known := s.found[name]
	switch {
	case known:
	case filepath.IsAbs(inHome(name, s.home)):
		has = isProgram(s.hostPath(name))
	case strings.Contains(name, "/"):
		has = true
	default:
		has = slices.ContainsFunc(s.search, func(dir string) bool { return filepath.IsAbs(dir) && s.hasProgram(dir+"/"+name) })
	}
	s.found[name] = has
	return has
}

// inHome expands the ways in which a command spells the home folder.
func inHome(word, home string) string {
	for _, prefix := range []string{"~/", "$HOME/", "${HOME}/"} {
		if rest, ok := strings.CutPrefix(word, prefix); ok {
			return home + "/" + rest
		}
	}
	return word
}

// hasFile reports whether a word of a command is the full path of a file on the host.
func (u *user) hasFile(word string) bool {
	name := inHome(strings.TrimPrefix(word, "!"), u.home)
	return filepath.IsAbs(name) && isFile(name)
}

// shellBuiltins are the first words of a command that name no program.
var shellBuiltins = strings.Fields(`: . [ [[ { ! case cd command echo eval exit export false for function if local printf pwd read
	set source test trap true type umask unset until while`)

// missingProgram returns what a shell command needs and the sandbox lacks, or "".
// It looks at the first program, and at files of the host that the command
// names by their full path, such as an interpreter's script.
func (c *carrier) missingProgram(command string) string {
	words := shellWords(command)
	for len(words) > 0 {
		if _, _, assigns := cutAssignment(words[0]); !assigns && words[0] != "exec" && words[0] != "env" {
			break
		}
		words = words[1:]
	}
	if len(words) == 0 {
		return ""
	}
	first := words[0]
	isSyntax := slices.Contains(shellBuiltins, first) || strings.HasPrefix(first, "-") || len(words) > 1 && words[1] == "(" ||
		strings.ContainsAny(inHome(first, "/"), "$`*?"+shellOperators)
	if !isSyntax && !c.sandbox.hasProgram(first) {
		return first
	}
	for _, word := range words[1:] {
		isScratch := project.Contains("/proc", word) || project.Contains("/dev", word) || filepath.Dir(word) == "/tmp"
		if !isScratch && c.user.hasFile(word) && !isFile(c.sandbox.hostPath(word)) {
			return word
		}
	}
	return ""
}

// opensWindow recognises graphical editors, which must be told to wait. A sandbox has no display.
func opensWindow(command string) bool {
	return slices.ContainsFunc(shellWords(command), func(word string) bool {
		return slices.Contains([]string{"--wait", "-w", "--block", "--nofork", "gvim"}, filepath.Base(word))
	})
}
