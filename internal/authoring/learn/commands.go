package learn

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/why"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func (l *Learner) exec(e audit.Event) {
	if e.Verdict != audit.Allowed || e.Outcome == audit.Failed {
		return
	}
	for _, exe := range []string{e.Target, e.Script} {
		if exe != "" && fits(l, l.programs, exe, maxPrograms) && l.programs[exe] == "" {
			l.programs[exe] = path.Base(append(e.Argv, exe)[0])
		}
	}
}

func (l *Learner) addCommands(r *Result) {
	commands := &r.Policy.Commands
	if l.closed.Docker.Engine {
		return // a container brings its own programs
	}
	if !l.narrows() && commands.Allow == nil {
		return // other tasks run other commands, or an earlier run could not do with a list
	}
	for _, exe := range sortedKeys(l.programs) {
		if why.Writable(l.closed, exe) || strings.ContainsAny(exe, `*?[{\`) || l.wasMade(exe) {
			commands.Allow, r.Unlistable = nil, exe
			return
		}
		if entry := l.entryFor(exe); !slices.Contains(commands.Allow, entry) {
			commands.Allow = append(commands.Allow, entry)
		}
	}
	slices.Sort(commands.Allow)
}

// wasMade reports whether the run itself made an executable, in its home or in
// an ephemeral root.
func (l *Learner) wasMade(exe string) bool {
	if l.closed.Image != policy.HostImage {
		return l.closed.Filesystem.Root == policy.RootEphemeral && l.closed.User == policy.UserRoot || project.Contains("/home", exe)
	}
	_, err := os.Stat(exe)
	return err != nil
}

// entryFor prefers a name on PATH to a path, since it also fits other machines.
func (l *Learner) entryFor(exe string) string {
	if l.closed.Image != policy.HostImage {
		return exe
	}
	for _, name := range []string{l.programs[exe], path.Base(exe)} {
		for _, dir := range l.options.Path {
			target, _ := filepath.EvalSymlinks(filepath.Join(dir, name))
			if target == exe && isPlainSegment(name) && path.IsAbs(dir) && !why.Writable(l.closed, dir) {
				return name
			}
		}
	}
	return exe
}
