package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

// printJSON writes value as the indented JSON that `--json` promises.
func printJSON[T any](w io.Writer, value T) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(value)
}

// printInertJSON is printJSON for a value that holds text from a sandbox:
// encoding/json leaves alone some characters that a terminal obeys.
func printInertJSON[T any](w io.Writer, value T) error {
	var text bytes.Buffer
	if err := printJSON(&text, value); err != nil {
		return err
	}
	var inert []byte
	for line := range bytes.Lines(text.Bytes()) {
		inert = append(chain.AppendInert(inert, line[:len(line)-1]), '\n')
	}
	_, err := w.Write(inert)
	return err
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// useColour reports whether output to f may be coloured.
func useColour(f *os.File) bool {
	return isTerminal(f) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}
