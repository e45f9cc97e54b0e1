package control

import (
	"bytes"
	"io"
	"net"
	"testing"
	"testing/iotest"
)

func TestGuestCannotHoardStreams(t *testing.T) {
	near, far := net.Pipe()
	host, _ := Host(near)
	guest, _ := Guest(far)
	defer guest.Close()
	go func() {
		for stream, err := host.AcceptStream(); err == nil; stream, err = host.AcceptStream() {
			stream.Close()
		}
	}()
	opened := 0
	for ; opened < 2*maxStreams; opened++ {
		if _, err := guest.OpenStream(); err != nil {
			break
		}
	}
	if opened < maxStreams || opened == 2*maxStreams {
		t.Fatalf("the guest opened %d streams", opened)
	}
}

func FuzzGuard(f *testing.F) {
	ping := []byte{0, muxPing, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0}
	dataLikePing := append([]byte{0, muxData, 0, 0, 0, 0, 0, 1, 0, 0, 0, muxHeaderSize}, ping...)
	for refused, said := range map[bool][]byte{false: dataLikePing, true: append(dataLikePing, ping...)} {
		if _, err := io.ReadAll(&guard{ReadWriteCloser: scripted{bytes.NewReader(said)}}); (err != nil) != refused {
			f.Fatalf("%v: %v", said, err)
		}
		f.Add(said)
	}
	f.Fuzz(func(t *testing.T, said []byte) {
		_, whole := io.ReadAll(&guard{ReadWriteCloser: scripted{bytes.NewReader(said)}})
		_, split := io.ReadAll(&guard{ReadWriteCloser: scripted{iotest.OneByteReader(bytes.NewReader(said))}})
		if (whole == nil) != (split == nil) {
			t.Fatalf("whole: %v; byte by byte: %v", whole, split)
		}
	})
}
