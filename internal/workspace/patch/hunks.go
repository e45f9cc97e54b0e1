package patch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

const contextLines = 3

func splitLines(data []byte) []string { return slices.Collect(strings.Lines(string(data))) }

// compare returns the edits from a to b. The library gives up after some
// hundred edits and calls the middle replaced, so that is compared again.
func compare(a, b []string) []lcs.Diff {
	const mostRounds = 200
	rounds := 0
	var refine func(at lcs.Diff) []lcs.Diff
	refine = func(at lcs.Diff) (edits []lcs.Diff) {
		rounds++
		for _, d := range lcs.DiffLines(a[at.Start:at.End], b[at.ReplStart:at.ReplEnd]) {
			d = lcs.Diff{
				Start: at.Start + d.Start, End: at.Start + d.End, ReplStart: at.ReplStart + d.ReplStart, ReplEnd: at.ReplStart + d.ReplEnd,
			}
			if d != at && min(d.End-d.Start, d.ReplEnd-d.ReplStart) > 2*contextLines && rounds < mostRounds {
				edits = append(edits, refine(d)...)
			} else {
				edits = append(edits, d)
			}
		}
		return edits
	}
	return refine(lcs.Diff{End: len(a), ReplEnd: len(b)})
}

func (p *Printer) hunks(a, b []string) {
	for edits := compare(a, b); len(edits) > 0; {
		n := 1
		for n < len(edits) && edits[n].Start-edits[n-1].End <= 2*contextLines {
			n++
		}
		first, last := edits[0], edits[n-1]
		before, after := min(contextLines, first.Start), min(contextLines, len(a)-last.End)
		p.line(cyan,
			fmt.Sprintf("@@ -%s +%s @@", span(first.Start-before, last.End+after), span(first.ReplStart-before, last.ReplEnd+after)))
		at := first.Start - before
		for _, d := range edits[:n] {
			p.lines(none, " ", a[at:d.Start])
			p.lines(red, "-", a[d.Start:d.End])
			p.lines(green, "+", b[d.ReplStart:d.ReplEnd])
			at = d.End
		}
		p.lines(none, " ", a[at:at+after])
		edits = edits[n:]
	}
}

// span writes lines from start up to end, counted from zero, as a hunk has them.
func span(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(end)
	}
	return fmt.Sprintf("%d,%d", start+1, end-start)
}

func (p *Printer) lines(c colour, sign string, lines []string) {
	for _, line := range lines {
		text, whole := strings.CutSuffix(line, "\n")
		if p.line(c, sign+text); !whole {
			p.line(none, `\ No newline at end of file`)
		}
	}
}
