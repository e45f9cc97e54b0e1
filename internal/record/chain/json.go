package chain

import (
	"bytes"
	"encoding/json"
	"io"
)

// WriteInertJSON writes value as indented JSON that is safe to show: encoding/json
// alone leaves some characters as they are that a terminal acts on.
func WriteInertJSON[T any](w io.Writer, value T) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	var inert []byte
	for line := range bytes.Lines(text.Bytes()) {
		inert = append(AppendInert(inert, line[:len(line)-1]), '\n')
	}
	_, err := w.Write(inert)
	return err
}
