package approval

const (
	esc   = 0x1b
	ctrlC = 0x03

	// maxSequence is how much of one escape sequence is remembered.
	maxSequence = 256
)

type splitState int

const (
	inText    splitState = iota
	inEscape             // after ESC
	inControl            // after ESC [
	inString             // after ESC ], ESC P and their like, until BEL or ESC
)

// splitter tells the escape sequences in a terminal's traffic from its text.
type splitter struct {
	state splitState
	open  []byte // the start of the sequence that is not yet complete
}

// step takes one byte. It reports whether that is text or a control character,
// or else returns the sequence that it completes, if any. The sequence is valid
// until the next step.
func (s *splitter) step(b byte) (isText bool, sequence []byte) {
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
	if len(s.open) < maxSequence {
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

// unfinished returns the sequence that the traffic has stopped in.
func (s *splitter) unfinished() []byte {
	if s.state == inText {
		return nil
	}
	return s.open
}
