package session

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/base/escape"
)

func joined(chunks []chunk) string {
	var all strings.Builder
	_ = writeChunks(chunks, &all, &all)
	return all.String()
}

func TestKeysThatDetach(t *testing.T) {
	for _, c := range []struct {
		typed  []string
		pass   string
		detach bool
	}{
		{[]string{"abd"}, "abd", false},
		{[]string{"a\x1cdb"}, "a", true},
		{[]string{"a\x1c", "d"}, "a", true},
		{[]string{"\x1c", "x", "d"}, "\x1cxd", false},
		{[]string{"\x1c\x1c", "d"}, "\x1c", true},
		{[]string{"\x1b[27;5;92~d"}, "", true},
		{[]string{"\x1b[92;5u", "\x1b[92;5:3u\x1b[57442;1:3u", "\x1b[100u"}, "", true},
		{[]string{"\x1b[92;5u", "\x1b[100;5u"}, "\x1b[92;5u\x1b[100;5u", false},
	} {
		var keys Keys
		pass, detach := "", false
		for _, typed := range c.typed {
			more, found := keys.Filter([]byte(typed))
			pass, detach = pass+string(more), detach || found
		}
		if pass != c.pass || detach != c.detach {
			t.Errorf("%q passes %q, and detaches: %v", c.typed, pass, detach)
		}
	}
}

func TestModesAreTakenBack(t *testing.T) {
	for output, want := range map[string]string{
		"plain \x1b[31mred":                     "",
		"\x1b[?1049h\x1b[?25l\x1b[?1049l":       "\x1b[?25h\x1b[m",
		"\x1b[?1000;2004h\x1b[>1u\x1b[>3u":      "\x1b[<2u\x1b[?1000l\x1b[?2004l\x1b[m",
		"\x1b[>1u\x1b[<9u\x1b[>4;2m\x1b[>4m":    "",
		"\x1b[?1049h\x1b=\x1bc":                 "",
		"\x1b]0;a title that never ends\x1b[?1": "\x18\x1b[m",
	} {
		var modes Modes
		if _, _ = modes.Write([]byte(output)); modes.Leave() != want {
			t.Errorf("after %q comes %q, want %q", output, modes.Leave(), want)
		}
	}
}

func TestRedrawingOnlyDraws(t *testing.T) {
	var b buffer
	b.add(false, []byte("a\x1b[6n\x1b[c\x1b]52;c;aGk=\ab\a\x1b]11;?\x1b\\\x1b[?u\x1b[3"))
	b.add(false, []byte("1mc\x1bP+q544e\x1b\\\x1b[2"))
	// The ends of the dropped strings stay, and do nothing.
	if got := strings.ReplaceAll(joined(b.redrawn()), "\x1b\\", ""); got != "ab\x1b[31mc\x1b[2" {
		t.Errorf("got %q", got)
	}
}

func TestTheBufferIsBoundedAndKeepsModes(t *testing.T) {
	for _, size := range []int{1, 100, maxChunk} {
		var b buffer
		b.add(false, []byte("\x1b[?1049h"))
		for n := 0; b.end < 2*MaxKept; n++ {
			b.add(n%2 == 0, bytes.Repeat([]byte("x"), size))
		}
		got := joined(b.redrawn())
		if !strings.HasPrefix(got, "\x1b[?1049hx") || len(got)+len(b.chunks)*chunkCost > MaxKept+2*maxChunk {
			t.Errorf("writes of %d leave %d bytes in %d chunks, from %.20q", size, len(got), len(b.chunks), got)
		}
	}
}

func FuzzOutput(f *testing.F) {
	f.Add([]byte("a\x1b[?1049h\x1b[>1u\x1b[6n\x1b]0;t\a\x1b[=5u\x1b[2;3r\x1b[>4;2m\x1b["), uint8(3))
	f.Add([]byte("\x1b\x1b[6n[6n\x1b[\x1b[cn\x1b\a[c"), uint8(0))
	f.Fuzz(func(t *testing.T, output []byte, size uint8) {
		var b buffer
		var modes Modes
		for piece := range slices.Chunk(output, int(size)+1) {
			b.add(false, piece)
			_, _ = modes.Write(piece)
		}
		if _, _ = modes.Write([]byte(modes.Leave())); modes.Leave() != "" {
			t.Errorf("%q is left", modes.Leave())
		}
		var splitter escape.Splitter
		splitter.Each([]byte(joined(b.redrawn())), func(sequence string) {
			if asks(sequence) {
				t.Errorf("the terminal would answer %q", sequence)
			}
		})
	})
}
