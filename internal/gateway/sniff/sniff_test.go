package sniff

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"
)

func hello(t testing.TB, name string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() }()
	buf := make([]byte, 1<<14)
	n, err := server.Read(buf)
	if err != nil {
		t.Fatal(err)
	}
	return buf[:n]
}

// inRecords cuts a hello into one record for each byte.
func inRecords(hello []byte) (out []byte) {
	for _, c := range hello[5:] {
		out = append(out, 0x16, 3, 1, 0, 1, c)
	}
	return out
}

func TestCheckHello(t *testing.T) {
	for _, c := range []struct {
		in   []byte
		want string
	}{
		{hello(t, "OK.test"), ""},
		{inRecords(hello(t, "ok.test")), ""},
		{hello(t, "no.test"), "is not the host"},
		{inRecords(hello(t, "no.test")), "is not the host"},
		{hello(t, ""), "names no server"},
		{hello(t, "ok.test")[:100], "malformed"},
	} {
		in := bufio.NewReader(iotest.OneByteReader(bytes.NewReader(c.in)))
		if !IsTLS(in) {
			t.Errorf("%.20x is not taken for TLS", c.in)
		}
		replay, err := CheckHello(in, "ok.test", true)
		if c.want != "" {
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			continue
		}
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := io.ReadAll(replay); !bytes.Equal(got, c.in) {
			t.Error("the hello changed")
		}
	}
}

func FuzzCheckHello(f *testing.F) {
	f.Add(hello(f, "ok.test"))
	f.Fuzz(func(t *testing.T, in []byte) {
		if replay, err := CheckHello(bytes.NewReader(in), "ok.test", true); err == nil {
			if got, _ := io.ReadAll(replay); !bytes.Equal(got, in) {
				t.Errorf("%x became %x", in, got)
			}
		}
	})
}
