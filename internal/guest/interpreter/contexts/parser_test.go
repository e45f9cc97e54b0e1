package contexts

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// parse feeds input, with @ for the marker, in pieces of a size, and describes the items.
func parse(t *testing.T, input string, size int) string {
	var said strings.Builder
	p := newParser("tag", standardOutput, func(it item) {
		switch {
		case it.kind == itemFailure:
			fmt.Fprintf(&said, "[failure %s]", it.failure.Name)
		case it.kind != itemOutput:
			said.WriteString(map[itemKind]string{itemBegin: "[begin]", itemEnd: "[end]", itemGarbled: "[garbled]"}[it.kind])
		case it.output.Result != nil:
			if line, err := json.Marshal(it.output.Result); err != nil || !utf8.Valid(line) {
				t.Errorf("the result %+v does not encode: %v", it.output.Result, err)
			}
			fmt.Fprintf(&said, "[result %s]", it.output.Result.Text)
		default:
			text := it.output.Stdout + it.output.Stderr
			if text == "" || !utf8.ValidString(text) {
				t.Errorf("the text %q", text)
			}
			said.WriteString(text)
		}
	})
	for piece := range slices.Chunk([]byte(strings.ReplaceAll(input, "@", "\x1etag")), size) {
		if n, err := p.Write(piece); n != len(piece) || err != nil {
			t.Fatalf("wrote %d, %v", n, err)
		}
		if len(p.pending) >= maxFrame || len(p.message) > MaxResult {
			t.Fatalf("holds %d and %d bytes", len(p.pending), len(p.message))
		}
	}
	return said.String()
}

func parserCases() map[string]string {
	return map[string]string{
		"a€\x1eta\x1e@E\nidle@E\n@B\nb":         "a€\x1eta\x1e[end][begin]b",
		"@<{\"te\nchild@+xt\":\"€\"}\n@R\n":     "child[result €]",
		"@<{\"cut\n@<{\"name\":\"N\"}\n@F\n":    "[failure N]",
		"@<[\n@F\n":                             "[failure Error]",
		"@<{\"png\":\"!\"}\n@R\n":               "glassroom: a malformed result is left out\n",
		"@<{\"json\":\"\xff\"}\n@R\n":           "glassroom: a malformed result is left out\n",
		"@E\n@<{}\n@R\n":                        "[end]",
		"@\n@B\n":                               "[garbled]",
		"@Z\nafter":                             "[garbled]",
		"@<" + strings.Repeat("x", 5000) + "\n": "[garbled]",
	}
}

func TestParser(t *testing.T) {
	for input, want := range parserCases() {
		for _, size := range []int{1, 3, 1 << 16} {
			if got := parse(t, input, size); got != want {
				t.Errorf("%.60q in pieces of %d: got %q, want %q", input, size, got, want)
			}
		}
	}
	huge := strings.Repeat("@+"+strings.Repeat("x", 4000)+"\n", MaxResult/4000+2) + "@R\n@<{}\n@R\n"
	if got := parse(t, huge, 1<<16); !strings.HasSuffix(got, "16 MiB is left out; write it to a file\n[result ]") {
		t.Errorf("a huge result: %q", got)
	}
}

// However the stream is cut, it says the same, but for how many marks replace bad bytes.
func FuzzParser(f *testing.F) {
	for input := range parserCases() {
		f.Add(input, uint8(0))
	}
	f.Fuzz(func(t *testing.T, input string, size uint8) {
		whole, cut := parse(t, input, 1<<30), parse(t, input, int(size)+1)
		if strings.ReplaceAll(whole, "\uFFFD", "") != strings.ReplaceAll(cut, "\uFFFD", "") {
			t.Errorf("whole %q, cut %q", whole, cut)
		}
	})
}
