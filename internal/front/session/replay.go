package session

import (
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/escape"
)

// redrawer passes on only what draws. Shown again, a program's old questions would have the terminal
// type their answers, and its old bells, notifications and writes to the clipboard would happen twice.
type redrawer struct{ splitter escape.Splitter }

func (r *redrawer) filter(output []byte) []byte {
	const enquiry, bell = 0x05, 0x07
	kept := make([]byte, 0, len(output))
	for _, b := range output {
		isText, sequence := r.splitter.Step(b)
		if isText && b != enquiry && b != bell {
			kept = append(kept, b)
		} else if sequence != nil && len(sequence) < escape.MaxSequence && !asks(string(sequence)) {
			kept = append(kept, sequence...)
		}
	}
	return kept
}

// asks reports whether a terminal may answer a sequence.
func asks(sequence string) bool {
	body, isControl := strings.CutPrefix(sequence, "\x1b[")
	if !isControl {
		return sequence == "\x1bZ"
	}
	switch params, final := body[:len(body)-1], body[len(body)-1]; final {
	case 'c', 'n', 't', 'x', 'y', 'w', '|', 'i':
		return true
	case 'p':
		return strings.HasSuffix(params, "$")
	case 'u', 'm', 'S':
		return strings.HasPrefix(params, "?") || strings.HasSuffix(params, "$")
	case 'q':
		return strings.HasPrefix(params, ">")
	}
	return false
}

// answers has what a plain terminal says to the questions without whose answer some programs do not start.
var answers = map[string]string{"\x1b[c": "\x1b[?62;22c", "\x1b[0c": "\x1b[?62;22c", "\x1b[5n": "\x1b[0n", "\x1b[6n": "\x1b[1;1R"}
