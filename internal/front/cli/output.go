package cli

import (
	"io"
	"os"

	"golang.org/x/term"

	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

// printJSON writes value as the indented JSON that `--json` promises.
func printJSON[T any](w io.Writer, value T) error { return chain.WriteInertJSON(w, value) }

func isTerminal(w io.Writer) bool {
	f, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(f.Fd()))
}

// takesEscapes reports whether w is a terminal that understands escape codes.
func takesEscapes(w io.Writer) bool { return isTerminal(w) && os.Getenv("TERM") != "dumb" }

// useColour reports whether output to w may be coloured.
func useColour(w io.Writer) bool { return takesEscapes(w) && os.Getenv("NO_COLOR") == "" }
