package cli

import (
	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/review"
)

func applyCommand() *cobra.Command {
	var risky, markers, ask, asJSON bool
	cmd := &cobra.Command{
		Use:   "apply [RUN] [PATH...]",
		Short: "Write the changes of a run to the project",
		Long: `Write the changes of a run to the project, or only those at or below some paths.

What you changed after the run began is merged, and the run's commits go on top of
yours. Where that is not clean, your version stays, the sandbox's goes beside it or
to a branch, and the exit status is 1. Files that could run on this machine later,
and commits that carry them, wait for --risky. "glassroom undo" reverses an apply.`,
		ValidArgsFunction: completeRun,
	}
	cmd.Flags().BoolVar(&risky, "risky", false, "also apply files that could run on this machine later")
	cmd.Flags().BoolVar(&markers, "markers", false, "write conflicts into the files, with git's markers; also after an earlier apply")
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
		o := workspace.ApplyOptions{Risky: risky, Markers: markers}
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
