package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitsettings"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
)

func printApplied(out io.Writer, run *store.Run, r glassroom.Applied) {
	r.Written.Held = 0
	switch {
	case r.Resumed && isEmpty(r.Written):
		fmt.Fprintf(out, "glassroom: finished the interrupted apply of run %s\n", run.ID)
	case isEmpty(r.Written) && isEmpty(r.Left) && len(r.Conflicts) == 0:
		fmt.Fprintln(out, "glassroom:", nothingLeft(run))
	case isEmpty(r.Written):
		fmt.Fprintf(out, "glassroom: applied nothing of run %s\n", run.ID)
	default:
		what := describeChanges(r.Written)
		if r.Commits > 0 {
			what = strings.Replace(what, "git changes", patch.Count(r.Commits, "commit"), 1)
		}
		last := ""
		if applies, _ := os.ReadDir(run.UndoDir()); len(applies) > 1 {
			last = " --last"
		}
		fmt.Fprintf(out, "glassroom: applied run %s: %s; `glassroom undo %[1]s%[3]s` reverses it\n", run.ID, what, last)
	}
	printNotices(out, "merged", r.Merged, false)
	printNotices(out, "flagged", r.Flagged, false)
	printNotices(out, "skipped", r.Skipped, false)
	printNotices(out, "refused", r.Refused, false)
	printNotices(out, "held back", r.Held, false)
	printNotices(out, "conflict", r.Conflicts, true)
	printNotices(out, "waits", r.Waiting, false)
	if r.Commits > 0 && gitsettings.SignsCommits(os.Environ(), run.Info().Project) {
		fmt.Fprintln(out, "You sign your commits, and the run's are unsigned.")
	}
	printNextSteps(out, run, r)
}

func printNextSteps(out io.Writer, run *store.Run, r glassroom.Applied) {
	if slices.ContainsFunc(r.Conflicts, func(n glassroom.Note) bool { return n.Marked }) {
		fmt.Fprintln(out, "To finish, edit each file where it has conflict markers.")
	} else if slices.ContainsFunc(r.Conflicts, func(n glassroom.Note) bool { return n.Markable }) {
		fmt.Fprintf(out, "To finish, take what you want from the sandbox's version and delete it, "+
			"or get conflict markers with `glassroom apply %s --markers`.\n", run.ID)
	} else if slices.ContainsFunc(r.Conflicts, func(n glassroom.Note) bool { return n.Beside != "" }) && len(r.Finish) == 0 {
		fmt.Fprintln(out, "To finish, merge what you want of the sandbox's version into yours, and then delete it.")
	}
	cwd, _ := os.Getwd()
	cwd, _ = filepath.EvalSymlinks(cwd)
	for _, finish := range r.Finish {
		when, command := "", finish.Command
		if finish.After != "" {
			when = " once " + finish.After
		}
		if finish.Dir != cwd {
			command = "(cd " + plain.ShellWord(finish.Dir) + " && " + command + ")"
		}
		fmt.Fprintf(out, "Your checkout is as you left it. To finish%s: `%s`\n", when, plain.Line(command))
		if len(r.Waiting) > 0 {
			fmt.Fprintln(out, "If git stops at a conflict, resolve and commit that, and then run the rest.")
		}
	}
	switch live := run.Info().State.Live(); {
	case len(r.Held) > 0 && live:
		fmt.Fprintf(out, "Read what is held back with `glassroom diff %s`, then `glassroom apply %[1]s --risky`.\n", run.ID)
	case len(r.Held) > 0:
		fmt.Fprintf(out, "Read what is held back with `glassroom diff %s`, "+
			"then `glassroom apply %[1]s --risky` or `glassroom discard %[1]s`.\n", run.ID)
	case len(r.Waiting) > 0 && len(r.Finish) == 0:
		fmt.Fprintf(out, "Apply again when that is done. `glassroom apply %s .` writes these files now.\n", run.ID)
	case !isEmpty(r.Left) && len(r.Finish) == 0 && live:
		fmt.Fprintf(out, "Not applied: %s. See `glassroom diff %s`.\n", describeChanges(r.Left), run.ID)
	case !isEmpty(r.Left) && len(r.Finish) == 0:
		fmt.Fprintf(out, "Not applied: %s. See `glassroom diff %s`; `glassroom discard %[2]s` drops it.\n", describeChanges(r.Left), run.ID)
	}
}

func printNotices(out io.Writer, label string, notices []glassroom.Note, all bool) {
	const most = 10
	for i, n := range notices {
		if i == most && !all {
			fmt.Fprintf(out, "  %-9s  and %d more\n", label, len(notices)-most)
			return
		}
		text := n.Path + ": " + n.Why
		if n.Marked {
			text += "; it has conflict markers now"
		} else if n.Beside != "" {
			text += "; the sandbox's version is " + n.Beside
		}
		fmt.Fprintf(out, "  %-9s  %s\n", label, plain.Line(text))
	}
}
