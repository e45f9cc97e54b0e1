package mask

import (
	"strings"
	"testing"
)

func TestHasShape(t *testing.T) {
	for text, want := range map[string]bool{
		"token=ghp_" + strings.Repeat("a", 36): true,
		"token=ghp_" + strings.Repeat("a", 35): false,
		"AKIA" + strings.Repeat("A", 16):       true,
		"AKIA" + strings.Repeat("a", 16):       false,
	} {
		if HasShape(text) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

func TestValuesWaitsForWhatMayBecomeOne(t *testing.T) {
	raw := []byte("a hunter22 b hunt")
	out := []byte(string(raw))
	tail := Values([][]byte{[]byte("hunter22")}, raw, out)
	if string(out) != "a ******** b hunt" || tail != (Tail{Wait: 13, Keep: 13}) {
		t.Errorf("got %q, %+v", out, tail)
	}
}
