package patch

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestHunks(t *testing.T) {
	var out strings.Builder
	p := New(&out, Style{})
	p.hunks(splitLines([]byte("1\n2\n3\n4\n5\n6\n7\n8\n9\n10\nend")), splitLines([]byte("0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n")))
	const want = "@@ -1,3 +1,4 @@\n+0\n 1\n 2\n 3\n@@ -8,4 +9,3 @@\n 8\n 9\n 10\n-end\n\\ No newline at end of file\n"
	if err := p.Flush(); err != nil || out.String() != want {
		t.Errorf("got %v\n%s", err, out.String())
	}
}

func TestManyEditsStaySmall(t *testing.T) {
	var a, b []string
	for i := range 5000 {
		a, b = append(a, fmt.Sprintln(i)), append(b, fmt.Sprintln(i*min(i%10, 1)+min(i%10, 1)-1))
	}
	if edits := compare(a, b); len(edits) != 500 {
		t.Errorf("%d edits, want 500", len(edits))
	}
}

func FuzzCompareAndQuote(f *testing.F) {
	f.Add("a\nb\nc", "a\n\x1b\"\nc\n")
	f.Fuzz(func(t *testing.T, before, after string) {
		a, b := splitLines([]byte(before)), splitLines([]byte(after))
		patched := slices.Clone(a)
		for _, d := range slices.Backward(compare(a, b)) {
			patched = slices.Replace(patched, d.Start, d.End, b[d.ReplStart:d.ReplEnd]...)
		}
		if !slices.Equal(patched, b) {
			t.Errorf("the edits give %q", patched)
		}
		if name, err := strconv.Unquote(quote(after)); quote(after) != after && (err != nil || name != after) || strings.ContainsAny(quote(after), "\n\x1b") {
			t.Errorf("%q is quoted as %s", after, quote(after))
		}
	})
}
