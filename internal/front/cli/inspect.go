package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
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
	return withJSON("print JSON, with the resolved policy", &cobra.Command{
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
			if policy, err := run.Policy(); err == nil && json.Valid(policy) {
				shown.Policy = policy
			}
			return printResult(cmd, shown, shown.text())
		},
	})
}

func (run inspection) text() string {
	var rows []string
	row := func(label, value string, notes ...string) {
		for _, note := range notes {
			if note != "" && value != "" {
				value += " (" + note + ")"
			}
		}
		if value != "" {
			rows = append(rows, label+"\t"+plain.Line(value))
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
		rows = append(rows, "\nLIMIT\tVALUE\tKIND\tMECHANISM")
	}
	for _, limit := range run.Limits {
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s", plain.Line(limit.Name), plain.Line(limit.Value), hardOrSoft(limit.Hard),
			plain.Line(limit.Mechanism)))
	}
	if run.LimitsNote != "" {
		rows = append(rows, "\nSome limits have no cgroup; `glassroom doctor` says how to get one.")
	}
	return table(rows)
}

func hardOrSoft(hard bool) string {
	if hard {
		return "hard"
	}
	return "soft"
}
