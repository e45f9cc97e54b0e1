package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// inspection is what `inspect --json` prints.
type inspection struct {
	store.Info
	Record string          `json:"record"`
	Policy json.RawMessage `json:"policy,omitempty"`
}

func inspectCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "inspect [RUN]",
		Short:             "Show a run's state, and how each of its limits is enforced",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := openTidyRun(cmd, runArg(args))
			if err != nil {
				return err
			}
			shown := inspection{Info: run.Shown(), Record: run.RecordPath()}
			if shown.Sealed {
				shown.Record += store.SealedSuffix
			}
			if !asJSON {
				return printInspection(cmd.OutOrStdout(), shown)
			}
			if policy, err := run.Policy(); err == nil && json.Valid(policy) {
				shown.Policy = policy
			}
			return printJSON(cmd.OutOrStdout(), shown)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with the resolved policy")
	return cmd
}

func printInspection(out io.Writer, run inspection) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(label, value string, notes ...string) {
		for _, note := range notes {
			if note != "" && value != "" {
				value += " (" + note + ")"
			}
		}
		if value != "" {
			fmt.Fprintf(table, "%s\t%s\n", label, plain.Line(value))
		}
	}
	row("run", run.ID, run.Name)
	row("command", timeline.Command(run.Command))
	row("state", timeline.State(run.Info), run.Reason)
	row("started", run.Started.Local().Format(time.DateTime+" MST"), ago(time.Since(run.Started)))
	if run.State == store.Exited {
		row("took", timeline.Span(run.Ended.Sub(run.Started)))
	}
	row("folder", run.Folder)
	row("workspace", run.Project, run.Workspace)
	row("moved from", run.MovedFrom)
	row("policy", cmp.Or(run.PolicyFile, "no file"), run.Level)
	row("isolation", wallName(run.Isolation, run.Emulated))
	row("image", run.Image, run.ImageDigest)
	row("home", run.Home)
	row("continues", run.Continues)
	counts := ""
	if c := run.Changes; c.Files+c.Deleted > 0 {
		counts = fmt.Sprintf("%d changed, %d deleted", c.Files, c.Deleted)
	}
	row("changes", string(run.Changes.State), counts)
	if run.Blocked > 0 {
		row("blocked", fmt.Sprint(run.Blocked), "glassroom why "+run.ID)
	}
	if run.Alerts > 0 {
		row("alerts", fmt.Sprint(run.Alerts), "glassroom log --kind alert "+run.ID)
	}
	for _, port := range run.Ports {
		row("published", fmt.Sprintf("%d on %s", port.Inside, port.Host))
	}
	row("encrypt to", strings.Join(run.EncryptTo, ", "))
	row("record", run.Record)
	if len(run.Limits) > 0 {
		fmt.Fprintln(table, "\nLIMIT\tVALUE\tKIND\tMECHANISM")
	}
	for _, limit := range run.Limits {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", plain.Line(limit.Name), plain.Line(limit.Value), hardOrSoft(limit.Hard),
			plain.Line(limit.Mechanism))
	}
	if run.LimitsNote != "" {
		fmt.Fprintln(table, "\nSome limits have no cgroup; `glassroom doctor` says how to get one.")
	}
	return table.Flush()
}

func hardOrSoft(hard bool) string {
	if hard {
		return "hard"
	}
	return "soft"
}
