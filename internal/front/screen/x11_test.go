package screen

import (
	"bytes"
	"errors"
	"image"
	"image/color"
	"io"
	"slices"
	"testing"
)

// greeting is what a server with one screen first says, laid out by hand from the protocol.
func greeting(width, height uint16, depth byte) []byte {
	body, screen := make([]byte, 32), make([]byte, 40)
	body[16], body[20], body[21] = 5, 1, 1 // the vendor's length, and the numbers of screens and formats
	order.PutUint16(screen[20:], width)
	order.PutUint16(screen[22:], height)
	screen[38] = depth
	rest := slices.Concat(body, []byte("X.Org\x00\x00\x00"), make([]byte, 8), screen)
	return append([]byte{1, 0, 11, 0, 0, 0, byte(len(rest) / 4), 0}, rest...)
}

func packetOf(kind byte, words uint32, x int16) []byte {
	p := make([]byte, 32)
	p[0] = kind
	order.PutUint32(p[4:], words)
	order.PutUint16(p[16:], uint16(x))
	return p
}

func captureFrom(said ...[]byte) (*image.RGBA, error) {
	d, err := open(struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(slices.Concat(said...)), io.Discard})
	if err != nil {
		return nil, err
	}
	return d.capture()
}

var (
	pointer = packetOf(1, 0, 1)
	event   = packetOf(34, 0, 0)
	pixels  = []byte{1, 2, 3, 0, 4, 5, 6, 0}
)

func TestCapture(t *testing.T) {
	picture, err := captureFrom(greeting(2, 1, 24), event, pointer, event, packetOf(1, 2, 0), pixels)
	if err != nil {
		t.Fatal(err)
	}
	if picture.RGBAAt(0, 0) != (color.RGBA{3, 2, 1, 255}) || picture.RGBAAt(1, 0) != (color.RGBA{255, 255, 255, 255}) {
		t.Errorf("want one pixel and the pointer's tip, got %v", picture.Pix)
	}
}

func TestCaptureRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		said [][]byte
		want error
	}{
		"a server that wants a cookie": {[][]byte{{0, 0, 11, 0, 0, 0, 0, 0}}, ErrNone},
		"a huge screen":                {[][]byte{greeting(65535, 65535, 24)}, errFormat},
		"an empty screen":              {[][]byte{greeting(0, 1, 24)}, errFormat},
		"16 bits of colour":            {[][]byte{greeting(2, 1, 16)}, errFormat},
		"an error":                     {[][]byte{greeting(2, 1, 24), pointer, packetOf(0, 0, 0)}, errFormat},
		"a reply of 16 GiB":            {[][]byte{greeting(2, 1, 24), pointer, packetOf(1, 1<<32-1, 0), pixels}, errFormat},
		"events without end":           {[][]byte{greeting(2, 1, 24), bytes.Repeat(event, maxEvents), pointer}, errFormat},
		"half a picture":               {[][]byte{greeting(2, 1, 24), pointer, packetOf(1, 2, 0), pixels[:4]}, io.ErrUnexpectedEOF},
	} {
		if _, err := captureFrom(c.said...); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func FuzzCapture(f *testing.F) {
	f.Add(slices.Concat(greeting(2, 1, 24), event, pointer, packetOf(1, 2, 0), pixels))
	f.Fuzz(func(t *testing.T, said []byte) {
		if picture, err := captureFrom(said); err == nil && (len(picture.Pix) > len(said) || !picture.Opaque()) {
			t.Errorf("%d bytes gave a picture of %v", len(said), picture.Rect)
		}
	})
}
