package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func checkpointsCommand() *cobra.Command {
	return withJSON("print JSON", &cobra.Command{
		Use:   "checkpoints [RUN]",
		Short: "List the earlier states of a run's workspace",
		Long: `List the earlier states of a run's workspace. One is kept whenever the run has changed
something and then left it alone for a second.

"glassroom diff --from N --to M" compares two, "glassroom rewind N" goes back to one,
and "glassroom run --continue=RUN@N" starts a second attempt from one.`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := chooseLiveRun(cmd, runArg(args))
			if err != nil {
				return err
			}
			list, err := stateOf(run, nil).Checkpoints(run.ID)
			if err != nil {
				return err
			}
			return printResult(cmd, append([]glassroom.Checkpoint{}, list...), describeCheckpoints(run, list))
		},
	})
}

func describeCheckpoints(run *store.Run, list []glassroom.Checkpoint) string {
	const named, longest = 3, 40
	if len(list) == 0 {
		return "Run " + run.ID + " has no checkpoints. One is kept when a run in the mode review has changed a file and gone quiet.\n"
	}
	rows := []string{"CHECKPOINT\tTAKEN\tCHANGED"}
	for _, c := range list {
		var names []string
		for _, path := range c.Paths[:min(len(c.Paths), named)] {
			names = append(names, shorten(path, longest))
		}
		changed := strings.Join(names, ", ")
		switch {
		case c.Number == 0:
			changed = "(the start)"
		case c.Changed == 0:
			changed = "-"
		case c.Changed > len(names):
			changed += fmt.Sprintf(" and %d more", c.Changed-len(names))
		}
		rows = append(rows, fmt.Sprintf("%d\t%s\t%s", c.Number, ago(time.Since(c.Time)), changed))
	}
	return table(rows)
}

func rewindCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rewind [RUN] CHECKPOINT",
		Short: "Put a run's workspace back to a checkpoint",
		Long: `Put a run's workspace back to a checkpoint, with its commits. The run may be live, and
goes on. Your project is not touched. What the run has until then becomes a checkpoint
first, so a rewind can be taken back. "glassroom checkpoints" lists them.`,
		Args:              cobra.MaximumNArgs(2),
		ValidArgsFunction: completeRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("no checkpoint given; `glassroom checkpoints` lists them")
			}
			number, err := strconv.Atoi(args[len(args)-1])
			if err != nil || number < 0 {
				return fmt.Errorf("%q is not a checkpoint's number; `glassroom checkpoints` lists them", args[len(args)-1])
			}
			run, err := chooseLiveRun(cmd, runArg(args[:len(args)-1]))
			if err != nil {
				return err
			}
			return rewind(cmd, run, number)
		},
	}
}

func rewind(cmd *cobra.Command, run *store.Run, number int) error {
	state := stateOf(run, nil)
	if err := state.Rewind(cmd.Context(), run.ID, number); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "glassroom: run %s is back at checkpoint %d", run.ID, number)
	if list, _ := state.Checkpoints(run.ID); len(list) > 0 && list[len(list)-1].Number != number {
		fmt.Fprintf(cmd.OutOrStdout(), "; `glassroom rewind %s %d` goes to the newest again", run.ID, list[len(list)-1].Number)
	}
	fmt.Fprintln(cmd.OutOrStdout())
	if run.Info().State.Live() {
		fmt.Fprintln(cmd.OutOrStdout(), "Its programs go on, and remember what they did. Tell an agent that its files have changed.")
	}
	return nil
}
