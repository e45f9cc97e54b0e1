package approval

import (
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/escape"
)

// screen follows the terminal modes that a workload sets, so that they can be
// put back after a prompt. A workload can mislead it, which spoils only its own
// display: enter resets whatever could hide text, seen here or not.
type screen struct {
	escape.Splitter
	alternate    bool
	cursorHidden bool
	noWrap       bool
	keyProtocol  bool   // the kitty keyboard protocol has been used
	margins      string // the last sequence that set a scrolling region
}

func (s *screen) watch(output []byte) { s.Each(output, s.apply) }

func (s *screen) apply(sequence string) {
	if sequence == "\x1bc" { // a full reset
		*s = screen{}
	}
	body, ok := strings.CutPrefix(sequence, "\x1b[")
	if !ok || body == "" {
		return
	}
	params, final := body[:len(body)-1], body[len(body)-1]
	switch {
	case final == 'r' && strings.Trim(params, "0123456789;") == "":
		s.margins = sequence
	case final == 'u' && strings.ContainsAny(params, ">="):
		s.keyProtocol = true
	case (final == 'h' || final == 'l') && strings.HasPrefix(params, "?"):
		for mode := range strings.SplitSeq(params[1:], ";") {
			switch mode {
			case "47", "1047", "1049":
				s.alternate = final == 'h'
			case "25":
				s.cursorHidden = final == 'l'
			case "7":
				s.noWrap = final == 'l'
			}
		}
	}
}

// enter returns what makes the terminal fit to show a prompt.
func (s *screen) enter() string {
	// End any sequence, printer mode and unfinished frame.
	out := "\x18\x1b\\" + "\x1b[4i" + "\x1b[?2026l"
	if s.alternate {
		out += "\x1b7"
	} else {
		out += "\x1b[?1049h" // keeps the workload's screen and cursor
	}
	// Plain attributes, the ASCII character set, no margins, no insert mode.
	out += "\x1b[0m" + "\x1b(B\x0f" + "\x1b[?69l\x1b[?6l\x1b[r" + "\x1b[4l" + "\x1b[?7h\x1b[?25h"
	if s.keyProtocol {
		out += "\x1b[>0u"
	}
	return out
}

// leave returns what undoes enter.
func (s *screen) leave() string {
	out := "\x1b[H\x1b[2J"
	if s.keyProtocol {
		out += "\x1b[<u"
	}
	out += s.margins // before the cursor is put back, since it moves it
	if s.alternate {
		out += "\x1b8"
	} else {
		out += "\x1b[?1049l"
	}
	if s.cursorHidden {
		out += "\x1b[?25l"
	}
	if s.noWrap {
		out += "\x1b[?7l"
	}
	return out + string(s.Unfinished())
}
