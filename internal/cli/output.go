package cli

import (
	"encoding/json"
	"io"
	"os"

	"golang.org/x/term"
)

// printJSON writes value as the indented JSON that `--json` promises.
func printJSON[T any](w io.Writer, value T) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(value)
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// useColour reports whether output to f may be coloured.
func useColour(f *os.File) bool {
	return isTerminal(f) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}
