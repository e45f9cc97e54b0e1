package session

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/escape"
)

// usualModes has the private modes that outlast a program, each with its usual state: cursor keys, wrapping, the
// cursor, the alternate screen, the mouse, focus, bracketed paste, frames, and reports of colours and size.
var usualModes = map[int]bool{
	1: false, 7: true, 25: true, 47: false, 1047: false, 1049: false, 1000: false, 1002: false, 1003: false, 1004: false,
	1005: false, 1006: false, 1015: false, 1016: false, 2004: false, 2026: false, 2031: false, 2048: false,
}

// maxKeyboards bounds the stack of the kitty keyboard protocol, as terminals do.
const maxKeyboards = 16

// Modes follows what a program has changed of a terminal's modes, so that another terminal can
// be given them, and this one be rid of them. A program that misleads it spoils only its own display.
type Modes struct {
	splitter  escape.Splitter
	changed   map[int]bool // the private modes that are not as usual
	keyboards []int
	otherKeys int // xterm's modifyOtherKeys
	keypad    bool
	margins   bool
	// tookOver says that the program has at some time taken the screen or the keyboard.
	tookOver bool
}

// Write takes what a program has written. It never fails.
func (m *Modes) Write(output []byte) (int, error) {
	m.splitter.Each(output, m.apply)
	return len(output), nil
}

func (m *Modes) apply(sequence string) {
	body, isControl := strings.CutPrefix(sequence, "\x1b[")
	switch {
	case sequence == "\x1bc":
		*m = Modes{tookOver: m.tookOver}
	case sequence == "\x1b=" || sequence == "\x1b>":
		m.keypad = sequence == "\x1b="
	case isControl && len(body) > 0:
		m.applyControl(body[:len(body)-1], body[len(body)-1])
	}
}

func (m *Modes) applyControl(params string, final byte) {
	kind := params[:len(params)-len(strings.TrimLeft(params, "?<=>"))]
	var numbers []int
	for field := range strings.SplitSeq(params[len(kind):], ";") {
		number, _ := strconv.ParseUint(field, 10, 16) // one that is left out is zero
		numbers = append(numbers, int(number))
	}
	switch kind + string(final) {
	case "?h", "?l":
		for _, mode := range numbers {
			m.set(mode, final == 'h')
		}
	case ">u":
		m.keyboards, m.tookOver = append(m.keyboards[max(len(m.keyboards)-maxKeyboards+1, 0):], numbers[0]), true
	case "=u":
		m.keyboards = append(m.keyboards[:max(len(m.keyboards)-1, 0)], numbers[0])
	case "<u":
		m.keyboards = m.keyboards[:max(len(m.keyboards)-max(numbers[0], 1), 0)]
	case ">m":
		if numbers[0] == 4 {
			m.otherKeys = append(numbers, 0)[1]
		}
	case "r":
		m.margins = params != ""
	}
}

func (m *Modes) set(mode int, on bool) {
	usual, known := usualModes[mode]
	if !known || on == usual {
		delete(m.changed, mode)
		return
	}
	if m.changed == nil {
		m.changed = map[int]bool{}
	}
	m.changed[mode], m.tookOver = on, m.tookOver || mode == 1049 || mode == 2004
}

func privateMode(mode int, on bool) string {
	return fmt.Sprintf("\x1b[?%d%s", mode, map[bool]string{true: "h", false: "l"}[on])
}

// enter returns what gives a terminal these modes.
func (m *Modes) enter() (out string) {
	for _, mode := range slices.Sorted(maps.Keys(m.changed)) {
		out += privateMode(mode, m.changed[mode])
	}
	for _, flags := range m.keyboards {
		out += fmt.Sprintf("\x1b[>%du", flags)
	}
	if m.otherKeys != 0 {
		out += fmt.Sprintf("\x1b[>4;%dm", m.otherKeys)
	}
	if m.keypad {
		out += "\x1b="
	}
	return out
}

// Leave returns what takes them from a terminal again. It is empty if there are none.
func (m *Modes) Leave() (out string) {
	if m.splitter.Unfinished() != nil {
		out = "\x18" // which cancels it
	}
	if len(m.keyboards) > 0 { // before the alternate screen, which has a stack of its own
		out += fmt.Sprintf("\x1b[<%du", len(m.keyboards))
	}
	if m.otherKeys != 0 {
		out += "\x1b[>4m"
	}
	if m.keypad {
		out += "\x1b>"
	}
	if m.margins {
		out += "\x1b7\x1b[r\x1b8"
	}
	for _, mode := range slices.Sorted(maps.Keys(m.changed)) {
		out += privateMode(mode, !m.changed[mode])
	}
	if out != "" {
		out += "\x1b[m"
	}
	return out
}
