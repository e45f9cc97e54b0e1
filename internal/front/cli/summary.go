package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// summaryWidth is where a row's hint starts, if its text is no longer.
const summaryWidth = 64

// printSummary closes a run with a few lines.
func printSummary(out io.Writer, colour bool, result glassroom.Result, p *policy.Policy) {
	paint := func(code, text string) string {
		if !colour {
			return text
		}
		return "\x1b[" + code + "m" + text + "\x1b[0m"
	}
	how := fmt.Sprintf("exited %d", result.Status)
	if result.Reason != "" {
		how = fmt.Sprintf("%s, and exited %d", plain.Line(result.Reason), result.Status)
	}
	if strings.HasPrefix(how, "out of ") {
		how = "ran " + how
	}
	text := fmt.Sprintf("glassroom: run %s %s after %s (%s)\n", result.ID, how, timeline.Span(result.Duration),
		wallName(string(p.Isolation), p.Emulate))
	row := func(colour, label, body, hint string) {
		gap := strings.Repeat(" ", max(summaryWidth-utf8.RuneCountInString(body), 0))
		text += fmt.Sprintf("  %s  %s%s   %s\n", paint(colour, label), body, gap, paint("2", hint))
	}
	if n := len(result.Alerts); n > 0 {
		row("1;31", "alerts ", fmt.Sprintf("%d  %s", n, examples(result.Alerts)), "glassroom log "+result.ID+" --kind alert")
	}
	if result.BlockedCount > 0 {
		row("33", "blocked", fmt.Sprintf("%d  %s", result.BlockedCount, examples(result.Blocked)), "glassroom why "+result.ID)
	}
	if changes := summaryOf(result); !isEmpty(changes) {
		hint := fmt.Sprintf("glassroom diff %s, then glassroom apply %[1]s", result.ID)
		row("36", "changed", describeChanges(changes)+", not yet applied", hint)
	}
	_, _ = io.WriteString(out, text) // there is nowhere else to say that this failed
}

// examples names the first few targets, and why the first is there.
func examples(events []audit.Event) string {
	const most, longest = 3, 60
	var names []string
	for i, e := range events[:min(len(events), most)] {
		name := e.Target
		if rest, ok := strings.CutPrefix(name, os.Getenv("HOME")+"/"); ok && os.Getenv("HOME") != "" {
			name = "~/" + rest
		}
		name = shorten(name, longest)
		if e.Kind == audit.Limit {
			e.Reason, _, _ = strings.Cut(e.Reason, ": ") // a line of its own has told the rest
		}
		if i == 0 && e.Reason != "" {
			name += " (" + shorten(e.Reason, longest) + ")"
		}
		names = append(names, name)
	}
	if len(events) > most {
		names = append(names, "…")
	}
	return strings.Join(names, ", ")
}

// shorten makes text from a sandbox inert, and cuts out its middle if it is long.
func shorten(text string, longest int) string {
	runes := []rune(plain.Line(text))
	if len(runes) <= longest {
		return string(runes)
	}
	return string(runes[:longest/2]) + "…" + string(runes[len(runes)-longest/2+1:])
}

func wallName(isolation string, emulated bool) string {
	if emulated {
		return isolation + ", emulated: no security boundary"
	}
	return isolation
}
