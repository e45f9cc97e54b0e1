package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
)

func undoCommand() *cobra.Command {
	var keepEdits, last bool
	cmd := &cobra.Command{
		Use:   "undo [RUN]",
		Short: "Put the project back as it was before a run was applied",
		Long: `Put the project back as it was before a run was applied. The run's changes are
then unapplied again. If you have since edited a file that was applied, nothing
is undone unless you add --keep-edits. The run may be live, and keeps its work.`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
	}
	cmd.Flags().BoolVar(&keepEdits, "keep-edits", false, "leave what you have edited since, and undo the rest")
	cmd.Flags().BoolVar(&last, "last", false, "undo only the last apply")
	identities := addIdentityFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run, err := chooseRun(cmd, runArg(args), overlappingApplied, "glassroom undo RUN")
		if err != nil {
			return err
		}
		undo, flag, what := glassroom.State.Undo, "", "run "+run.ID
		if last {
			undo, flag, what = glassroom.State.UndoLast, " --last", "the last apply of "+what
		}
		undone, err := undo(stateOf(run, *identities), run.ID, keepEdits)
		if edited, ok := errors.AsType[*glassroom.EditedError](err); ok {
			printNotices(cmd.ErrOrStderr(), "edited", editedNotices(edited.Paths), false)
			return fmt.Errorf("nothing is undone, since that would destroy later edits; `glassroom undo %s --keep-edits` undoes the rest",
				run.ID+flag)
		}
		switch {
		case err != nil:
			return err
		case wantsJSON(cmd):
			return printJSON(cmd.OutOrStdout(), undone)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "glassroom: undid %s: %s restored\n", what, patch.Count(undone.Restored, "path"))
		printNotices(cmd.OutOrStdout(), "kept", editedNotices(undone.Kept), false)
		return nil
	}
	return withJSON("describe the outcome as JSON", cmd)
}

func editedNotices(paths []string) (notices []glassroom.Note) {
	for _, path := range paths {
		notices = append(notices, glassroom.Note{Path: path, Why: "you changed it after the apply"})
	}
	return notices
}
