package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func discardCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "discard [RUN]",
		Short:             "Drop the changes of a run that are not yet applied",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "describe the outcome as JSON")
	identities := addIdentityFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run, err := chooseRun(cmd, runArg(args), severalUnapplied, "glassroom discard RUN")
		if err != nil {
			return err
		}
		defer printWorktrees(cmd, run)
		var report struct {
			Run       string `json:"run"`
			Discarded bool   `json:"discarded"`
		}
		report.Run = run.ID
		report.Discarded, err = stateOf(run, *identities).Discard(run.ID)
		switch {
		case err != nil:
			return err
		case asJSON:
			return printJSON(cmd.OutOrStdout(), report)
		case report.Discarded:
			fmt.Fprintf(cmd.OutOrStdout(), "glassroom: discarded the unapplied changes of run %s\n", run.ID)
		default:
			fmt.Fprintln(cmd.OutOrStdout(), "glassroom:", nothingLeft(run))
		}
		return nil
	}
	return cmd
}
