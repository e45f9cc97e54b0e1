package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/why"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// denialsShown is how many denials `why` prints without --all.
const denialsShown = 20

func whyCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:               "why [RUN]",
		Short:             "Explain what a run was denied, and print the narrowest rule that allows it",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
	}
	identities := addIdentityFlag(cmd)
	cmd.Flags().BoolVar(&all, "all", false, fmt.Sprintf("print more than the first %d", denialsShown))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run, err := openTidyRun(cmd, runArg(args))
		if err != nil {
			return err
		}
		x, err := explainRun(cmd.Context(), run, *identities)
		if err != nil {
			return err
		}
		return printResult(cmd, struct {
			Run         string        `json:"run"`
			Denials     []*why.Denial `json:"denials"`
			Unexplained int64         `json:"unexplained,omitempty"`
		}{run.ID, append([]*why.Denial{}, x.Denials...), x.Unexplained}, describeDenials(run.ID, run.Info().State.Live(), x, all))
	}
	return withJSON("print JSON", cmd)
}

// explainRun works out what would allow each thing that a run was denied.
func explainRun(ctx context.Context, run *store.Run, identities []string) (x *why.Explainer, err error) {
	var p policy.Policy
	data, err := run.Policy()
	if err == nil {
		err = json.Unmarshal(data, &p)
	}
	if err == nil {
		x, err = why.New(&p, os.Getenv("HOME"))
	}
	if err != nil {
		return nil, fmt.Errorf("read the policy of run %s: %w", run.ID, err)
	}
	return x, replayRecord(ctx, run, identities, x)
}

// replayRecord gives each event of a run's record to sink.
func replayRecord(ctx context.Context, run *store.Run, identities []string, sink event.Sink) error {
	for e, err := range stateOf(run, identities).Events(ctx, run.ID, false) {
		if errors.Is(err, audit.ErrMalformed) {
			return fmt.Errorf("read the record of run %s: %w; see `glassroom log %[1]s --verify`", run.ID, err)
		} else if err != nil {
			return err
		}
		sink.Record(e)
	}
	return nil
}

func describeDenials(id string, live bool, x *why.Explainer, all bool) string {
	if len(x.Denials) == 0 {
		return "Nothing was blocked in run " + id + ".\n"
	}
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintln(&out, plain.Line(fmt.Sprintf(format, args...))) }
	for i, d := range x.Denials {
		if i > 0 {
			line("")
		}
		if i == denialsShown && !all {
			line("%d more; see `glassroom why %s --all`.", len(x.Denials)-i, id)
			break
		}
		times := ""
		if d.Count > 1 {
			times = fmt.Sprintf(" (%d times)", d.Count)
		}
		line("%s %.500s%s", d.Kind, strings.TrimSpace(d.Method+" "+d.Target), times)
		line("  Blocked: %s (rule: %s)", d.Reason, d.Rule)
		if d.Warning != "" {
			line("  Warning: %s", d.Warning)
		}
		if d.AllowedSince {
			line("  You have allowed it since, for this run.")
		} else if live && len(d.Command) > 0 {
			line("  To allow it now: glassroom %s %s %s", d.Command[0], id, timeline.Command(d.Command[1:]))
		}
		if len(d.Flags) > 0 {
			line("  To allow it, pass %s, or add to the policy:", timeline.Command(d.Flags))
		} else if d.Policy != "" {
			line("  To allow it, add to the policy:")
		}
		out.WriteString(indentText(plain.Text(d.Policy), "    "))
		if d.Advice != "" {
			line("  %s", d.Advice)
		}
	}
	if !live && slices.ContainsFunc(x.Denials, func(d *why.Denial) bool { return len(d.Command) > 0 && d.Command[0] == "allow" }) {
		line("")
		line("While a run lasts, `glassroom allow HOST` lets it reach a host. With `run --ask`, it asks you about each.")
	}
	if x.Unexplained > 0 {
		line("%d further blocked actions are in `glassroom log %s --blocked`.", x.Unexplained, id)
	}
	return out.String()
}
