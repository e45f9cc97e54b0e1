package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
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
	return withJSON("print JSON", &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host supports, and how to fix what it lacks",
		Long: "Doctor starts a real sandbox of each kind, in a state folder of its own, and reports what worked.\n" +
			"It exits with 1 if the default sandbox cannot be used.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			d := diagnose(ctx)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			err := printResult(cmd, d, d.text())
			if err == nil && !d.Ready {
				return exitStatus(1)
			}
			return err
		},
	})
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

func (d *diagnosis) text() string {
	var text strings.Builder
	for _, check := range d.Checks {
		fmt.Fprintf(&text, "%-8s %-16s %s\n", check.Status, check.Name, plain.Line(check.Detail))
		for line := range strings.Lines(check.Fix) {
			fmt.Fprintln(&text, strings.TrimRight("           "+plain.Line(strings.TrimSuffix(line, "\n")), " "))
		}
	}
	kinds := slices.DeleteFunc([]string{"gvisor", "container", "wasm", "microvm"}, func(kind string) bool { return d.Limits[kind] == nil })
	if len(kinds) > 0 {
		rows := []string{"\nLIMIT\t" + strings.ToUpper(strings.Join(kinds, "\t"))}
		for i, limit := range d.Limits[kinds[0]] {
			row := limit.Name
			for _, kind := range kinds {
				row += fmt.Sprintf("\t%s: %s", hardOrSoft(d.Limits[kind][i].Hard), d.Limits[kind][i].Mechanism)
			}
			rows = append(rows, row)
		}
		text.WriteString(table(rows))
	}
	return text.String()
}
