package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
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
		if run.Info().Evidence {
			return fmt.Errorf("run %s was contained, and its files are kept as evidence; `glassroom rm --force %[1]s` removes it", run.ID)
		}
		defer tellOfWorktrees(cmd, run)
		var report struct {
			Run       string `json:"run"`
			Discarded bool   `json:"discarded"`
		}
		report.Run = run.ID
		err = withLayer(run, *identities, func(w *workspace.Workspace) error {
			info := run.Info()
			if report.Discarded = info.State.Live() || info.Changes.State == "" || info.Changes.State == store.Unapplied; report.Discarded {
				return w.Discard()
			}
			return nil
		})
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
