// Package mask finds credentials in a buffer and overwrites them in a copy of
// it: given values, and anything with the shape of a well-known token. It keeps
// no secret, and runs on the host and in the file server's jail.
package mask

import (
	"bytes"
	"iter"
)

const (
	maskByte = '*'

	// MinValue is the length of the shortest value that can be masked without
	// ruining ordinary text.
	MinValue = 4
	// anchorLen bounds the needle given to bytes.Index, which is fastest on short ones.
	anchorLen = 24
)

// Tail says what the end of a buffer may still turn into when more follows.
type Tail struct {
	Wait int // bytes from here on may need a mask, and must not be sent yet
	Keep int // bytes from here on are needed to judge what follows; Keep <= Wait
}

// Values masks in out, a copy of raw, each of values that raw contains.
func Values(values [][]byte, raw, out []byte) Tail {
	t := Tail{Wait: len(raw), Keep: len(raw)}
	for _, value := range values {
		for at := range Occurrences(raw, value[:min(len(value), anchorLen)]) {
			if bytes.HasPrefix(raw[at:], value) {
				for i := range value {
					out[at+i] = maskByte
				}
			}
		}
		start := partialStart(raw, value)
		t.Keep = min(t.Keep, start)
		// Many messages end in a byte or two that could begin some value. Delaying
		// those would stall a peer that waits for the whole message.
		if len(raw)-start > min(3, len(value)/8) {
			t.Wait = min(t.Wait, start)
		}
	}
	return t
}

// Occurrences yields each offset of needle in text, overlapping ones too.
func Occurrences(text, needle []byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for from := 0; ; from++ {
			i := bytes.Index(text[from:], needle)
			if from += i; i < 0 || !yield(from) {
				return
			}
		}
	}
}

// partialStart returns where the longest end of text that is an incomplete
// form begins, or len(text).
func partialStart(text, form []byte) int {
	from := max(0, len(text)-len(form)+1)
	for at := range Occurrences(text[from:], form[:1]) {
		if bytes.HasPrefix(form, text[from+at:]) {
			return from + at
		}
	}
	return len(text)
}
