package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

// printJSON writes value as the indented JSON that `--json` promises.
func printJSON[T any](w io.Writer, value T) error { return chain.WriteInertJSON(w, value) }

// withJSON gives a command the --json that wantsJSON and printResult read.
func withJSON(usage string, cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, usage)
	return cmd
}

func wantsJSON(cmd *cobra.Command) bool {
	set, _ := cmd.Flags().GetBool("json") // false for a command without it
	return set
}

// printResult prints a command's result: value with --json, and otherwise text.
func printResult[T any](cmd *cobra.Command, value T, text string) error {
	if wantsJSON(cmd) {
		return printJSON(cmd.OutOrStdout(), value)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text)
	return err
}

// table lines up rows whose cells are separated by tabs.
func table(rows []string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, row)
	}
	_ = w.Flush() // it writes to memory
	return text.String()
}

func isTerminal(w io.Writer) bool {
	f, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(f.Fd()))
}

// takesEscapes reports whether w is a terminal that understands escape codes.
func takesEscapes(w io.Writer) bool { return isTerminal(w) && os.Getenv("TERM") != "dumb" }

// useColour reports whether output to w may be coloured.
func useColour(w io.Writer) bool { return takesEscapes(w) && os.Getenv("NO_COLOR") == "" }
