package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/plain"
	"github.com/glassroom-sandbox/glassroom/internal/review"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
)

func applyCommand() *cobra.Command {
	var risky, ask, asJSON bool
	cmd := &cobra.Command{
		Use:   "apply [RUN] [PATH...]",
		Short: "Write the changes of a run to the project",
		Long: `Write the changes of a run to the project, or only those at or below some paths.

What you changed after the run began is never overwritten: the sandbox's version
goes beside yours, and the exit status is 1. Files that could run on this machine
later wait for --risky. "glassroom undo" reverses an apply.`,
		ValidArgsFunction: completeRun,
	}
	cmd.Flags().BoolVar(&risky, "risky", false, "also apply files that could run on this machine later")
	cmd.Flags().BoolVarP(&ask, "interactive", "i", false, "show each change and ask")
	cmd.Flags().BoolVar(&asJSON, "json", false, "describe the outcome as JSON")
	cmd.MarkFlagsMutuallyExclusive("interactive", "json")
	addHereFlag(cmd)
	identities := addIdentityFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run, paths, err := runAndPaths(cmd, args)
		if err != nil {
			return err
		}
		if err := review.MayApply(run, risky); err != nil {
			return err
		}
		defer tellOfWorktrees(cmd, run)
		o := workspace.ApplyOptions{Risky: risky}
		if len(paths) > 0 || ask {
			chosen := &choice{changes: map[*workspace.Change]bool{}, repos: map[*workspace.Repo]bool{}, all: !ask, risky: risky}
			o.Pick = func(c *workspace.Change) bool { return chosen.changes[c] }
			o.PickRepo = func(r *workspace.Repo) bool { return chosen.repos[r] }
			o.Choose = func(r *workspace.Review) error { return chosen.make(cmd, r, paths) }
		}
		var result workspace.Result
		err = withLayer(run, *identities, func(w *workspace.Workspace) (err error) {
			result, err = w.Apply(o)
			return err
		})
		switch {
		case err != nil:
			return err
		case asJSON:
			err = printInertJSON(cmd.OutOrStdout(), result)
		default:
			printApplied(cmd.OutOrStdout(), run, result)
		}
		if err == nil && result.Troubled() {
			return exitStatus(1)
		}
		return err
	}
	return cmd
}

func printApplied(out io.Writer, run *store.Run, r workspace.Result) {
	r.Applied.Held = 0
	switch {
	case r.Resumed && r.Applied.Empty():
		fmt.Fprintf(out, "glassroom: finished the interrupted apply of run %s\n", run.ID)
	case r.Applied.Empty() && r.Left.Empty() && len(r.Conflicts) == 0:
		fmt.Fprintln(out, "glassroom:", nothingLeft(run))
	case r.Applied.Empty():
		fmt.Fprintf(out, "glassroom: applied nothing of run %s\n", run.ID)
	default:
		what := describeChanges(r.Applied)
		if r.Commits > 0 {
			what = strings.Replace(what, "git changes", patch.Count(r.Commits, "commit"), 1)
		}
		fmt.Fprintf(out, "glassroom: applied run %s: %s; `glassroom undo %[1]s` reverses it\n", run.ID, what)
	}
	printNotices(out, "flagged", r.Flagged, false)
	printNotices(out, "skipped", r.Skipped, false)
	printNotices(out, "refused", r.Refused, false)
	printNotices(out, "held back", r.Held, false)
	printNotices(out, "conflict", r.Conflicts, true)
	switch {
	case len(r.Held) > 0:
		fmt.Fprintf(out, "Read what is held back with `glassroom diff %s`, then `glassroom apply %[1]s --risky` or `glassroom discard %[1]s`.\n", run.ID)
	case !r.Left.Empty():
		fmt.Fprintf(out, "Not applied: %s. See `glassroom diff %s`; `glassroom discard %[2]s` drops it.\n", describeChanges(r.Left), run.ID)
	}
}

func printNotices(out io.Writer, label string, notices []workspace.Notice, all bool) {
	const most = 10
	for i, n := range notices {
		if i == most && !all {
			fmt.Fprintf(out, "  %-9s  and %d more\n", label, len(notices)-most)
			return
		}
		text := n.Path + ": " + n.Why
		if n.Beside != "" {
			text += "; the sandbox's version is " + n.Beside
		}
		fmt.Fprintf(out, "  %-9s  %s\n", label, plain.Line(text))
	}
}

// choice is the part of a review that the user wants.
type choice struct {
	changes map[*workspace.Change]bool
	repos   map[*workspace.Repo]bool
	// all and none answer the remaining questions.
	all, none, risky bool

	answers *bufio.Scanner
	out     io.Writer
	printer *patch.Printer
}

func (c *choice) make(cmd *cobra.Command, r *workspace.Review, paths review.Paths) error {
	changes, repos, err := paths.Choose(r)
	if err != nil {
		return err
	}
	c.answers, c.out = bufio.NewScanner(cmd.InOrStdin()), cmd.OutOrStdout()
	style := screenStyle(c.out, "auto")
	style.Screen = true
	c.printer = patch.New(c.out, style)
	folds := map[string]bool{}
	for _, fold := range style.Folds(changes) {
		if folds[fold.Path], err = c.ask(fold.Path+"/", func() { fmt.Fprintln(c.out, plain.Line(fold.String())) }); err != nil {
			return err
		}
	}
	for _, change := range changes {
		switch {
		case change.Refused != "" || change.Held != "" && !c.risky:
		case !style.Shown(change) || change.Partner != nil && change.Deleted():
			c.changes[change] = folds[change.Folded]
		default:
			c.changes[change], err = c.ask(change.Name(), func() {
				if change.Partner != nil {
					c.printer.Warnings(change.Partner)
				}
				c.printer.Warnings(change)
				c.printer.File(change)
			})
		}
		if err != nil {
			return err
		}
	}
	for _, repo := range repos {
		if repo.Refused == "" && (repo.Held == "" || c.risky) {
			if c.repos[repo], err = c.ask("the changes to "+repo.Name(), func() { c.printer.Repo(repo) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *choice) ask(what string, show func()) (bool, error) {
	if c.all || c.none {
		return c.all, nil
	}
	show()
	if err := c.printer.Flush(); err != nil {
		return false, err
	}
	for {
		fmt.Fprintf(c.out, "Apply %s? [y]es, [n]o, [a]ll the rest, [q]uit asking: ", plain.Line(what))
		if !c.answers.Scan() {
			fmt.Fprintln(c.out)
			return false, errors.New("there was no answer, so nothing is applied")
		}
		switch strings.ToLower(strings.TrimSpace(c.answers.Text())) {
		case "y", "yes":
			return true, nil
		case "n", "no":
			return false, nil
		case "a", "all":
			c.all = true
			return true, nil
		case "q", "quit":
			c.none = true
			return false, nil
		}
	}
}
