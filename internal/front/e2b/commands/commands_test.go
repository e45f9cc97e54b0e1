package commands

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"
)

func frames(flag byte, messages ...string) (stream []byte) {
	for _, message := range messages {
		stream = append(binary.BigEndian.AppendUint32(append(stream, flag), uint32(len(message))), message...)
	}
	return stream
}

const printed = `{"event":{"data":{"stderr":"aGk="}}}`

func wait(stream []byte) (code int, output string, err error) {
	var out bytes.Buffer
	code, err = Process{io.NopCloser(bytes.NewReader(stream))}.Wait(&out)
	return code, out.String(), err
}

func TestWait(t *testing.T) {
	for _, c := range []struct {
		stream []byte
		code   int
		output string
		fails  bool
	}{
		{stream: frames(0, printed), output: "hi", fails: true},
		{stream: frames(0, printed, `{"event":{"end":{}}}`), output: "hi"},
		{stream: frames(0, `{"event":{"end":{"exitCode":1}}}`), code: 1},
		{stream: frames(2, `{"error":{"message":"no"}}`), fails: true},
		{stream: []byte{0, 0xff, 0xff, 0xff, 0xff}, fails: true},
	} {
		if code, output, err := wait(c.stream); code != c.code || output != c.output || (err != nil) != c.fails {
			t.Errorf("%q: got %d, %q, %v", c.stream, code, output, err)
		}
	}
}

func FuzzWait(f *testing.F) {
	f.Add(frames(0, printed, `{"event":{"end":{}}}`))
	f.Add(frames(2, `{"error":{"message":"\u001b[2J"}}`))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if _, _, err := wait(stream); err != nil && bytes.ContainsAny([]byte(err.Error()), "\x1b\n") {
			t.Errorf("got %q", err)
		}
	})
}
