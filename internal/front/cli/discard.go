package cli

import "github.com/spf13/cobra"

func discardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "discard [RUN]",
		Short:             "Drop the changes of a run that are not yet applied, and what it added to the cache",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
	}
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
			// Cache says that nothing which the run added to the cache is left there.
			Cache bool `json:"cache,omitempty"`
		}
		report.Run, report.Cache = run.ID, run.HasCached()
		report.Discarded, err = stateOf(run, *identities).Discard(run.ID)
		if err != nil {
			return err
		}
		outcome := "discarded the unapplied changes of run " + run.ID
		switch {
		case report.Cache && report.Discarded:
			outcome += ", and what it added to the cache"
		case report.Cache:
			outcome = "discarded what run " + run.ID + " added to the cache"
		case !report.Discarded:
			outcome = nothingLeft(run)
		}
		return printResult(cmd, report, "glassroom: "+outcome+"\n")
	}
	return withJSON("describe the outcome as JSON", cmd)
}
