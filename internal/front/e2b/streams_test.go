package e2b

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"
)

var errPaused = errors.New("paused")

// broken reads a stream that breaks off after data, in pieces of a size.
func broken(data []byte, f framing, piece int, cause error) (got []byte, err error) {
	body := io.NopCloser(io.MultiReader(bytes.NewReader(data), iotest.ErrReader(io.ErrUnexpectedEOF)))
	stream, buffer := &messageReader{ReadCloser: body, framing: f, why: func() error { return cause }}, make([]byte, piece)
	for err == nil {
		var n int
		n, err = stream.Read(buffer)
		got = append(got, buffer[:n]...)
	}
	return got, err
}

func FuzzBrokenStream(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x02{}\x00\x00\x00\x00\x00\x00\x00\x00\x00\x09{"), uint8(2))
	f.Add([]byte("\x00\xff\xff\xff\xff"), uint8(0))
	f.Add([]byte("{}\n{}\n{"), uint8(200))
	f.Fuzz(func(t *testing.T, data []byte, piece uint8) {
		data = data[:min(len(data), maxBuffered)]
		messages := 0
		for rest := data; len(rest) >= 5 && int64(len(rest)-5) >= int64(binary.BigEndian.Uint32(rest[1:])); rest = data[messages:] {
			messages += 5 + int(binary.BigEndian.Uint32(rest[1:]))
		}
		for f, whole := range map[framing]int{&envelopes{}: messages, lines{}: bytes.LastIndexByte(data, '\n') + 1} {
			got, err := broken(data, f, int(piece)+1, errPaused)
			if want := slices.Concat(data[:whole], f.last(errPaused)); !errors.Is(err, io.EOF) || !bytes.Equal(got, want) {
				t.Errorf("got %q and %v, want %q", got, err, want)
			}
		}
		if got, err := broken(data, &envelopes{}, int(piece)+1, nil); !errors.Is(err, io.ErrUnexpectedEOF) || !bytes.Equal(got, data) {
			t.Errorf("a break with no known cause gave %q and %v", got, err)
		}
	})
}

func TestALargeMessageIsNotHeldBack(t *testing.T) {
	large := bytes.Repeat([]byte("x"), 2*maxBuffered)
	if got, err := broken(large, lines{}, 4096, errPaused); !errors.Is(err, io.ErrUnexpectedEOF) || !bytes.Equal(got, large) {
		t.Errorf("a partial message gave %d bytes and %v", len(got), err)
	}
	large = append(large, '\n')
	if got, _ := broken(append(large, "half"...), lines{}, 4096, errPaused); !bytes.Equal(got, append(large, lines{}.last(errPaused)...)) {
		t.Errorf("a break after it ended in %q", got[len(got)-100:])
	}
}
