// Package escape splits a terminal's traffic into text and escape sequences. It runs on the host, on what a sandbox writes.
package escape

import "bytes"

const (
	esc = 0x1b

	// MaxSequence is how much of one escape sequence is remembered.
	MaxSequence = 256
)

type splitState int

const (
	inText    splitState = iota
	inEscape             // after ESC
	inControl            // after ESC [
	inString             // after ESC ], ESC P and their like, until BEL or ESC
)

// Splitter tells the escape sequences in a terminal's traffic from its text.
type Splitter struct {
	state splitState
	open  []byte // the start of the sequence that is not yet complete
}

// Step takes one byte. It reports whether that is text or a control character,
// or else returns the sequence that it completes, if any. The sequence is valid
// until the next Step.
func (s *Splitter) Step(b byte) (isText bool, sequence []byte) {
	switch {
	case b == esc:
		s.state, s.open = inEscape, append(s.open[:0], b)
		return false, nil
	case s.state == inText:
		return true, nil
	case b == 0x18 || b == 0x1a || b == '\a' && s.state == inString: // CAN, SUB, BEL
		s.state = inText
		return false, nil
	case b < ' ':
		return s.state != inString, nil
	}
	if len(s.open) < MaxSequence {
		s.open = append(s.open, b)
	}
	first := s.state == inEscape && len(s.open) == 2
	switch {
	case first && b == '[':
		s.state = inControl
	case first && (b == ']' || b == 'P' || b == '_' || b == '^' || b == 'X'):
		s.state = inString
	case s.state == inEscape && b >= '0', s.state == inControl && b >= '@':
		s.state = inText
		return false, s.open
	}
	return false, nil
}

// Unfinished returns the sequence that the traffic has stopped in.
func (s *Splitter) Unfinished() []byte {
	if s.state == inText {
		return nil
	}
	return s.open
}

// Each takes some traffic, and visits the sequences that it completes.
func (s *Splitter) Each(traffic []byte, visit func(sequence string)) {
	for len(traffic) > 0 {
		if s.state == inText {
			next := bytes.IndexByte(traffic, esc)
			if next < 0 {
				return
			}
			traffic = traffic[next:]
		}
		if _, sequence := s.Step(traffic[0]); sequence != nil {
			visit(string(sequence))
		}
		traffic = traffic[1:]
	}
}

// Reset forgets an unfinished sequence.
func (s *Splitter) Reset() { s.state = inText }
