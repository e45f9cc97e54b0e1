package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// checkStatus is how one check went.
type checkStatus string

const (
	checkOK      checkStatus = "ok"
	checkWarning checkStatus = "warning" // sandboxes start, but something is weaker or missing
	checkFailed  checkStatus = "failed"  // the default sandbox cannot be used
)

type hostCheck struct {
	Name   string      `json:"name"`
	Status checkStatus `json:"status"`
	Detail string      `json:"detail"`
	Fix    string      `json:"fix,omitempty"`
}

// diagnosis is what `doctor --json` prints.
type diagnosis struct {
	// Ready says that no check failed.
	Ready  bool        `json:"ready"`
	Checks []hostCheck `json:"checks"`
	// Limits has, for each kind of isolation that starts, how each limit is enforced.
	Limits map[string][]limitReport `json:"limits"`
}

type limitReport struct {
	Name      string `json:"name"`
	Mechanism string `json:"mechanism"`
	Hard      bool   `json:"hard"`
}

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host supports, and how to fix what it lacks",
		Long: "Doctor starts a real sandbox of each kind, in a state folder of its own, and reports what worked.\n" +
			"It exits with 1 if the default sandbox cannot be used.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			d := diagnose(ctx)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), d)
			} else {
				err = d.print(cmd.OutOrStdout())
			}
			if err == nil && !d.Ready {
				return exitStatus(1)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// add notes a check. Errors here have their cause on one line and their fix below it.
func (d *diagnosis) add(name, fine string, err error, otherwise checkStatus) bool {
	check := hostCheck{Name: name, Status: checkOK, Detail: fine}
	if err != nil {
		check.Status = otherwise
		check.Detail, check.Fix, _ = strings.Cut(err.Error(), "\n")
	}
	d.Checks = append(d.Checks, check)
	d.Ready = d.Ready && check.Status != checkFailed
	return err == nil
}

func (d *diagnosis) noteLimits(kind string, limits []store.Limit) {
	for _, l := range limits {
		d.Limits[kind] = append(d.Limits[kind], limitReport{l.Name, l.Mechanism, l.Hard})
	}
}

func (d *diagnosis) print(out io.Writer) error {
	var text strings.Builder
	for _, check := range d.Checks {
		fmt.Fprintf(&text, "%-8s %-16s %s\n", check.Status, check.Name, plain.Line(check.Detail))
		for line := range strings.Lines(check.Fix) {
			fmt.Fprintln(&text, strings.TrimRight("           "+plain.Line(strings.TrimSuffix(line, "\n")), " "))
		}
	}
	kinds := slices.DeleteFunc([]string{"gvisor", "container", "wasm", "microvm"}, func(kind string) bool { return d.Limits[kind] == nil })
	if len(kinds) > 0 {
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "\nLIMIT\t"+strings.ToUpper(strings.Join(kinds, "\t")))
		for i, limit := range d.Limits[kinds[0]] {
			fmt.Fprint(table, limit.Name)
			for _, kind := range kinds {
				fmt.Fprintf(table, "\t%s: %s", hardOrSoft(d.Limits[kind][i].Hard), d.Limits[kind][i].Mechanism)
			}
			fmt.Fprintln(table)
		}
		if err := table.Flush(); err != nil {
			return err
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}
