package plain

import "testing"

func TestEscaping(t *testing.T) {
	for _, c := range []struct{ in, line, text string }{
		{"naïve 世界", "naïve 世界", "naïve 世界"},
		{"a\nb\tc", `a\nb\tc`, "a\nb\tc"},
		{"\x1b[2J\r", `\x1b[2J\r`, `\x1b[2J\r`},
		{"\u009b\u202e", `\u009b\u202e`, `\u009b\u202e`},
		{"\xff", `\xff`, `\xff`},
	} {
		if got := Line(c.in); got != c.line {
			t.Errorf("Line(%q) = %q, want %q", c.in, got, c.line)
		}
		if got := Text(c.in); got != c.text {
			t.Errorf("Text(%q) = %q, want %q", c.in, got, c.text)
		}
	}
}
