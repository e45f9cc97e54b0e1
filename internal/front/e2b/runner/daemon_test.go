package runner

import (
	"bytes"
	"encoding/binary"
	"testing"
)

func frames(flag byte, messages ...string) (stream []byte) {
	for _, message := range messages {
		stream = append(binary.BigEndian.AppendUint32(append(stream, flag), uint32(len(message))), message...)
	}
	return stream
}

const started = `{"event":{"start":{"pid":7}}}`

func TestReadEvents(t *testing.T) {
	for _, c := range []struct {
		stream                []byte
		wait, succeeds, fails bool
	}{
		{stream: frames(0, started), succeeds: true},
		{stream: frames(0, started), wait: true, fails: true},
		{stream: frames(0, started, `{"event":{"end":{}}}`), wait: true, succeeds: true},
		{stream: frames(0, started, `{"event":{"end":{"exitCode":1}}}`), wait: true},
		{stream: frames(2, `{"error":{"message":"no"}}`), fails: true},
		{stream: []byte{0, 0xff, 0xff, 0xff, 0xff}, fails: true},
	} {
		if ok, err := readEvents(bytes.NewReader(c.stream), c.wait); ok != c.succeeds || (err != nil) != c.fails {
			t.Errorf("%q: got %v, %v", c.stream, ok, err)
		}
	}
}

func FuzzReadEvents(f *testing.F) {
	f.Add(frames(0, started, `{"event":{"end":{}}}`), true)
	f.Add(frames(2, `{"error":{"message":"\u001b[2J"}}`), false)
	f.Fuzz(func(t *testing.T, stream []byte, wait bool) {
		if ok, err := readEvents(bytes.NewReader(stream), wait); err != nil && (ok || bytes.ContainsAny([]byte(err.Error()), "\x1b\n")) {
			t.Errorf("got %v, %q", ok, err)
		}
	})
}
