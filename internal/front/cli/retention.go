package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func retentionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "retention [TIME|none]",
		Short: "Show or set how long finished runs are kept",
		Long: `Show or set how long finished runs are kept. By default they stay until you remove them.

With a retention, each new run removes the older ones, with their records and their
undo data. Live runs, runs with unapplied changes and runs stopped for a breach stay.`,
		Example: "  glassroom retention 30d\n  glassroom retention none",
		Args:    cobra.MaximumNArgs(1),
		RunE: withStore(func(cmd *cobra.Command, st *store.Store, args []string) error {
			if len(args) == 1 {
				var keep policy.Duration
				if err := keep.UnmarshalText([]byte(args[0])); err != nil {
					return fmt.Errorf("%.80q is not a retention; give a time such as 30d or 12h, or none", args[0])
				}
				if err := st.SetRetention(keep.Std()); err != nil {
					return err
				}
			}
			return printRetention(cmd, st)
		}),
	}
}

func printRetention(cmd *cobra.Command, st *store.Store) error {
	keep, err := st.Retention()
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if keep == 0 {
		fmt.Fprintln(out, "runs are kept until you remove them")
		return nil
	}
	fmt.Fprintf(out, "finished runs are kept for %s, and those with unapplied changes until you remove them\n", policy.Duration(keep))
	runs, err := st.List()
	warnOf(cmd, err)
	var due []string
	for _, run := range slices.DeleteFunc(runs, func(run *store.Run) bool { return !run.Expired(keep) }) {
		due = append(due, run.ID)
	}
	if len(due) > 0 {
		fmt.Fprintf(out, "the next runs will remove %s; `glassroom retention none` prevents that\n", someRuns(due))
	}
	return nil
}

// noteLargeState says, once, that runs take much of the disk. The hint is not worth an error.
func noteLargeState(out io.Writer) {
	st, err := openStore()
	if err != nil {
		return
	}
	if size, _ := st.NewlyLarge(); size > 0 {
		fmt.Fprintf(out, "glassroom: runs take at least %s in %s\n"+
			"  `glassroom prune` removes the finished ones, with their records and undo, and keeps unapplied changes\n"+
			"  `glassroom retention 30d` does that from now on, to runs older than 30 days\n", timeline.Size(size), plain.Line(st.Dir()))
	}
}
