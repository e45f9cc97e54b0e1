package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
)

func raiseCommand() *cobra.Command {
	var timeout, memory string
	cmd := &cobra.Command{
		Use:               "raise [RUN]",
		Short:             "Give a running sandbox more time or memory",
		Example:           "  glassroom raise --timeout 2h --memory 8GiB",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
	}
	cmd.Flags().StringVar(&timeout, "timeout", "", "end the run `TIME` after its start, such as 2h, or with none never")
	cmd.Flags().StringVar(&memory, "memory", "", "limit memory to `SIZE`, such as 8GiB")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var limits glassroom.HigherLimits
		if timeout == "" && memory == "" {
			return errors.New("no limit given; pass --timeout or --memory")
		}
		if timeout != "" {
			if err := limits.Time.UnmarshalText([]byte(timeout)); err != nil {
				return fmt.Errorf("--timeout: %w", err)
			}
			limits.NoTime = limits.Time == 0
		}
		if memory != "" {
			if err := limits.Memory.UnmarshalText([]byte(memory)); err != nil {
				return fmt.Errorf("--memory: %w", err)
			} else if limits.Memory == 0 {
				return errors.New("--memory: the limit of a live run can be raised but not lifted; give a size")
			}
		}
		run, err := chooseLiveRun(cmd, runArg(args))
		if err == nil {
			err = stateOf(run, nil).Raise(cmd.Context(), run.ID, limits)
		}
		if err == nil && timeout != "" {
			fmt.Fprintf(cmd.OutOrStdout(), "glassroom: the time limit of run %s is now %v\n", run.ID, limits.Time)
		}
		if err == nil && memory != "" {
			fmt.Fprintf(cmd.OutOrStdout(), "glassroom: the memory limit of run %s is now %v\n", run.ID, limits.Memory)
		}
		return err
	}
	return cmd
}
