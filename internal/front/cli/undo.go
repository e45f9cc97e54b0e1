package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
)

func undoCommand() *cobra.Command {
	var keepEdits, asJSON bool
	cmd := &cobra.Command{
		Use:   "undo [RUN]",
		Short: "Put the project back as it was before a run was applied",
		Long: `Put the project back as it was before a run was applied. The run's changes are
then unapplied again. If you have since edited a file that was applied, nothing
is undone unless you add --keep-edits.`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
	}
	cmd.Flags().BoolVar(&keepEdits, "keep-edits", false, "leave what you have edited since, and undo the rest")
	cmd.Flags().BoolVar(&asJSON, "json", false, "describe the outcome as JSON")
	identities := addIdentityFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run, err := chooseRun(cmd, runArg(args), overlappingApplied, "glassroom undo RUN")
		if err != nil {
			return err
		}
		var undone workspace.Undone
		err = withLayer(run, *identities, func(w *workspace.Workspace) (err error) {
			undone, err = w.Undo(keepEdits)
			return err
		})
		if edited, ok := errors.AsType[*workspace.EditedError](err); ok {
			printNotices(cmd.ErrOrStderr(), "edited", editedNotices(edited.Paths), false)
			return fmt.Errorf("nothing is undone, since that would destroy later edits; `glassroom undo %s --keep-edits` undoes the rest", run.ID)
		}
		switch {
		case errors.Is(err, workspace.ErrNothingApplied):
			return fmt.Errorf("nothing of run %s is applied; `glassroom ls` shows which runs are", run.ID)
		case err != nil:
			return err
		case asJSON:
			return printInertJSON(cmd.OutOrStdout(), undone)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "glassroom: undid run %s: %s restored\n", run.ID, patch.Count(undone.Restored, "path"))
		printNotices(cmd.OutOrStdout(), "kept", editedNotices(undone.Kept), false)
		return nil
	}
	return cmd
}

func editedNotices(paths []string) (notices []workspace.Notice) {
	for _, path := range paths {
		notices = append(notices, workspace.Notice{Path: path, Why: "you changed it after the apply"})
	}
	return notices
}
