package audit

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

const line = `{"v":1,"seq":1,"kind":"alert","added_later":true}` + "\n"

func TestReaderFollowsAndSkipsDamage(t *testing.T) {
	var record bytes.Buffer
	r := NewReader(&record)
	for _, step := range []struct {
		add  string
		want error
	}{
		{"", io.EOF}, {line[:9], io.EOF}, {line[9:], nil}, {"", io.EOF},
		{"nonsense\n", ErrMalformed}, {"{}\n", ErrMalformed}, {line, nil},
		{strings.Repeat("x", chain.MaxLine+1), io.EOF}, {line, ErrMalformed}, {line, nil},
		{`{"v":2,"seq":"other"}` + "\n", ErrVersion},
	} {
		record.WriteString(step.add)
		e, err := r.Next()
		if !errors.Is(err, step.want) || err == nil && (e.Kind != Alert || string(r.Line())+"\n" != line) {
			t.Fatalf("after %.60q: %+v, %v; want %v", step.add, e, err, step.want)
		}
	}
}

func FuzzVerify(f *testing.F) {
	key := chain.FormatKey(bytes.Repeat([]byte{7}, 32))
	first := `{"v":1,"seq":1,"kind":"run.end","key":"` + key + `","prev":"` + chain.Hash{}.String() + `"`
	f.Add([]byte(line))
	f.Add([]byte(first + "}\n"))
	f.Add([]byte(first + `,"sig":"` + strings.Repeat("A", 86) + `=="}` + "\n"))
	f.Fuzz(func(t *testing.T, record []byte) {
		if report, err := Verify(bytes.NewReader(record), key); err == nil && (report.Integrity != Tampered || report.Signed > 0) {
			t.Fatalf("vouched for what nobody signed: %+v", report)
		}
	})
}
