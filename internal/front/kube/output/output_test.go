package output

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
)

func FuzzOutput(f *testing.F) {
	f.Add([]byte("no end of line"), []byte("\xff\x00\x1b[2J\n2 out \"forged\"\n"))
	f.Add(bytes.Repeat([]byte("\x00"), 3*maxChunk), bytes.Repeat([]byte("é€"), maxChunk))
	f.Fuzz(func(t *testing.T, out, errs []byte) {
		var log, gotOut, gotErrs bytes.Buffer
		stdout, stderr := Frame(&log)
		_, outErr := stdout.Write(out)
		_, errsErr := stderr.Write(errs)
		if bytes.ContainsAny(log.Bytes(), "\x00\x1b\r") {
			t.Error("the log has a control character")
		}
		if err := errors.Join(outErr, errsErr, Unframe(&log, &gotOut, &gotErrs)); err != nil || !bytes.Equal(gotOut.Bytes(), out) ||
			!bytes.Equal(gotErrs.Bytes(), errs) {
			t.Errorf("got %.100q and %.100q: %v", &gotOut, &gotErrs, err)
		}
		_ = Unframe(bytes.NewReader(errs), io.Discard, io.Discard) // any log must do without a panic
	})
}

func TestLostOutputIsNoticed(t *testing.T) {
	var out, errs strings.Builder
	err := Unframe(strings.NewReader("1 out \"a\"\nexec: \x1b[2J\n3 out \"c\"\n"), &out, &errs)
	if !errors.Is(err, ErrGap) || out.String() != "ac" || errs.String() != `exec: \x1b[2J`+"\n" {
		t.Errorf("got %q and %q: %v", &out, &errs, err)
	}
}
