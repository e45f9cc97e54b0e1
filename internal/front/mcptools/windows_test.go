package mcptools

import (
	"strings"
	"testing"
	"unicode"
)

const twoWindows = "7\x007 1 -2 30 40 \x00a\nwindow 9 at 0,0\x1b\u202e\x008 \x00closed\x009 0 0 5 5 \x00Café\x00"

func TestATitleStaysOnItsLine(t *testing.T) {
	const want = `window 7 at 1,-2, 30 by 40, has the focus: "a\nwindow 9 at 0,0\x1b\u202e"` + "\n" + `window 9 at 0,0, 5 by 5: "Café"`
	if got := describeWindows(twoWindows); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func FuzzDescribeWindows(f *testing.F) {
	f.Add(twoWindows)
	f.Add("\x00" + strings.Repeat("1 1 1 1 1\x00"+strings.Repeat("x", 20*maxTitle)+"\x00", 2*maxWindows))
	f.Fuzz(func(t *testing.T, printed string) {
		lines := strings.Split(describeWindows(printed), "\n")
		if len(lines) > maxWindows {
			t.Fatalf("%d windows", len(lines))
		}
		for _, line := range lines {
			if len(line) > 11*maxTitle || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Fatalf("the line %q", line)
			}
		}
	})
}
