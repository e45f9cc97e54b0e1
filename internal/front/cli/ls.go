package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// recentRuns is how many runs `ls` shows besides those that need attention.
const recentRuns = 20

func lsCommand() *cobra.Command {
	var all, quiet, homes bool
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List runs",
		Long:  "List the newest runs, and all that are running or have unapplied changes.\n--all, --quiet and --json list every run.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			st, err := openTidyStore(cmd)
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			if homes {
				return listHomes(cmd, st, quiet)
			}
			runs, err := st.List()
			warnOf(cmd, err)
			infos := make([]store.Info, len(runs))
			for i, run := range runs {
				infos[i] = run.Shown()
			}
			switch {
			case wantsJSON(cmd):
				return printJSON(out, infos)
			case quiet:
				for _, info := range infos {
					fmt.Fprintln(out, plain.Line(info.ID))
				}
			case len(infos) == 0:
				cmd.PrintErrln("No runs yet. Start one with `glassroom run -- COMMAND`.")
			default:
				if left := printRuns(out, infos, all); left > 0 {
					cmd.PrintErrf("%d older not shown; see `glassroom ls --all`, or `glassroom prune`\n", left)
				}
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list every run")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only ids")
	cmd.Flags().BoolVar(&homes, "homes", false, "list named homes and caches, each with its project and size")
	return withJSON("print JSON", cmd)
}

func printRuns(out io.Writer, infos []store.Info, all bool) (leftOut int) {
	var shown []store.Info
	for i, info := range infos {
		if all || i < recentRuns || info.State.Live() || info.Changes.State == store.Unapplied || info.Evidence {
			shown = append(shown, info)
		}
	}
	var rows []string
	withReasons := slices.ContainsFunc(shown, func(info store.Info) bool { return info.Reason != "" })
	row := func(cells ...string) {
		if !withReasons {
			cells = cells[:len(cells)-1]
		}
		rows = append(rows, strings.Join(cells, "\t"))
	}
	row("RUN", "NAME", "STATE", "STARTED", "CHANGES", "FOLDER", "COMMAND", "REASON")
	for _, info := range shown {
		folder := []rune(plain.Line(cmp.Or(info.Project, info.Folder)))
		if len(folder) > 30 {
			folder = slices.Concat([]rune("…"), folder[len(folder)-29:])
		}
		command := timeline.Command(info.Command)
		if info.Sandbox != "" {
			command = "sandbox " + info.Sandbox
		}
		row(plain.Line(info.ID), plain.Line(cmp.Or(info.Name, "-")), timeline.State(info), ago(time.Since(info.Started)),
			plain.Line(string(cmp.Or(info.Changes.State, "-"))), string(folder), cell(command, 40), cell(cmp.Or(info.Reason, "-"), 80))
	}
	fmt.Fprint(out, table(rows))
	return len(infos) - len(shown)
}

// cell makes text one line of at most width characters.
func cell(text string, width int) string {
	line := []rune(plain.Line(text))
	if len(line) > width {
		line = append(line[:width-1], '…')
	}
	return string(line)
}

func ago(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds ago", max(0, d/time.Second))
	case d < time.Hour:
		return fmt.Sprintf("%dm ago", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh ago", d/time.Hour)
	}
	return fmt.Sprintf("%dd ago", d/(24*time.Hour))
}
