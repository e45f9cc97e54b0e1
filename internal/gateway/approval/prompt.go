package approval

import (
	"crypto/rand"
	"fmt"
	"math/big"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/glassroom-sandbox/glassroom/internal/base/escape"
)

const ctrlC = 0x03

const (
	// settle is how long after a prompt appears typing is taken to have been
	// meant for the workload.
	settle = 500 * time.Millisecond
	// maxWrongCodes ends guessing.
	maxWrongCodes = 5
	maxTyped      = 12

	minRows, minColumns = 12, 40
)

// prompt is one request on the screen. Saying yes takes a random code that only
// the screen has, so nothing typed ahead, pasted, or sent by the terminal in
// reply to the workload can do it, and nor can an answer to a look-alike.
type prompt struct {
	held  Held
	shown time.Time
	code  string
	wrong int

	keys    escape.Splitter
	typed   string
	early   bool   // typed began while the prompt was settling
	note    string // about the last line typed
	replies []byte // from the terminal, to queries that the workload made

	rows, columns int
	lines         []string // the request, wrapped to columns
	top           int
	page          int
}

func newPrompt(held Held, now time.Time) *prompt {
	return &prompt{held: held, shown: now, code: newCode()}
}

func newCode() string {
	n, _ := rand.Int(rand.Reader, big.NewInt(9000)) // the system's source does not fail
	return fmt.Sprint(1000 + n.Int64())
}

// press takes input, and returns the answer once there is one.
func (p *prompt) press(input []byte, now time.Time) Answer {
	for _, b := range input {
		if b == '\r' || b == ctrlC { // these also free a keyboard stuck in a broken sequence
			p.keys.Reset()
		}
		isText, sequence := p.keys.Step(b)
		if sequence != nil && p.special(string(sequence)) || b == ctrlC {
			return No
		}
		switch {
		case !isText:
		case b == '\r' || b == '\n':
			if answer := p.submit(); answer != "" {
				return answer
			}
		case b == 0x7f || b == '\b':
			p.typed = p.typed[:max(0, len(p.typed)-1)]
		case b == 0x15: // Ctrl-U
			p.typed = ""
		case b == ' ' && p.typed == "":
			p.top += p.page
		case b >= ' ' && b < 0x7f && len(p.typed) < maxTyped:
			if p.typed == "" {
				p.early = now.Sub(p.shown) < settle
			}
			p.typed += string(b)
		}
	}
	return ""
}

// special handles an escape sequence, and reports whether it spells Ctrl-C.
func (p *prompt) special(sequence string) (interrupt bool) {
	switch sequence[1:] {
	case "[A":
		p.top--
	case "[B":
		p.top++
	case "[5~":
		p.top -= p.page
	case "[6~":
		p.top += p.page
	case "O": // arrows in application mode: the letter follows
		p.keys.Each([]byte("\x1b["), nil)
	case "[27;5;99~", "[99;5u":
		return true
	default:
		if sequence[1] == '[' && strings.ContainsAny(sequence[len(sequence)-1:], "Rcnty") && len(p.replies) < 4<<10 {
			p.replies = append(p.replies, sequence...)
		}
	}
	return false
}

func (p *prompt) submit() Answer {
	line := strings.ToLower(strings.ReplaceAll(p.typed, " ", ""))
	p.typed = ""
	switch {
	case line == p.code:
		return Once
	case line == p.code+"run":
		return Always
	case line == "":
	case !p.early && (line == "n" || line == "no"):
		return No
	case !p.early && line == "never":
		return Never
	case line[0] >= '0' && line[0] <= '9':
		if p.wrong++; p.wrong == maxWrongCodes {
			return No
		}
		p.note = "That is not the code. "
	case !p.early:
		p.note = "To allow it, type the code. "
	}
	return ""
}

// draw returns the whole screen. It uses no colour: a workload that has made
// the default colours unreadable has hidden the code as well.
func (p *prompt) draw(rows, columns, others int) string {
	const clear = "\x1b[H\x1b[2J"
	if rows < minRows || columns < minColumns {
		return clear + "glassroom: a request is waiting. Enlarge this window, or run: glassroom approvals"
	}
	if columns != p.columns {
		p.lines = nil
		for _, line := range p.held.Lines() {
			p.lines = wrap(p.lines, line, columns-3)
		}
	}
	p.rows, p.columns, p.page = rows, columns, rows-8
	p.top = max(0, min(p.top, len(p.lines)-p.page))
	end := min(len(p.lines), p.top+p.page)

	title := fmt.Sprintf("glassroom: allow this? (%s, %s)", p.held.ID, inert(p.held.Rule))
	extent := "That is all of it."
	if end-p.top < len(p.lines) {
		extent = fmt.Sprintf("ONLY LINES %d-%d OF %d: arrows and space show the rest.", p.top+1, end, len(p.lines))
	}
	if others > 0 {
		extent += fmt.Sprintf(" %d more waiting.", others)
	}
	screen := append([]string{title, ""}, p.lines[p.top:end]...)
	screen = append(screen, extent, "",
		"  "+p.code+"       allow once",
		"  "+p.code+" run   allow for this run: "+inert(p.held.Scope),
		"  n, never   refuse once, or for this run",
		p.note+"Answer and press Enter: "+p.typed)
	for i, line := range screen {
		if cut := fit(line, columns-1); cut < len(line) {
			screen[i] = line[:fit(line, columns-4)] + "..."
		}
	}
	return clear + strings.Join(screen, "\r\n")
}

// wrap appends line in pieces, each behind a margin that the request cannot
// write in: "| " starts a line and "+ " continues one.
func wrap(lines []string, line string, width int) []string {
	for margin := "| "; ; margin = "+ " {
		cut := fit(line, width)
		lines = append(lines, margin+line[:cut])
		if line = line[cut:]; line == "" {
			return lines
		}
	}
}

// fit returns how many bytes of text are sure to fit in width columns.
func fit(text string, width int) int {
	for i, r := range text {
		if width--; r >= utf8.RuneSelf {
			width--
		}
		if width < 0 {
			return i
		}
	}
	return len(text)
}
