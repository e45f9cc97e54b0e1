package microvm

import (
	"bufio"
	"bytes"
	"errors"
	"strings"
	"testing"
	"unicode"
)

func FuzzWhatAMachineSaysStaysText(f *testing.F) {
	for _, seed := range []string{"\n", "out of memory\n", "\x1b[2J\r\nPanic\x00\xff", strings.Repeat("long", 5000) + "\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, said []byte) {
		answer, _ := readAnswer(bufio.NewReaderSize(bytes.NewReader(said), maxAnswer))
		var printed console
		_, _ = printed.Write(said)
		for _, text := range []string{answer, printed.explain(errors.New(string(said))).Error()} {
			if strings.ContainsFunc(text, unicode.IsControl) || len(text) > 10*maxAnswer {
				t.Fatalf("got %q", text)
			}
		}
	})
}
