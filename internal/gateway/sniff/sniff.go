// Package sniff tells protocols apart by their first bytes, and checks the
// server name that a TLS client asks for. It runs on the host, and what it
// reads is hostile.
package sniff

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
)

// maxHello is far above any real ClientHello.
const maxHello = 64 << 10

// Conn is a connection that is read through Reader, which contains its first bytes.
type Conn struct {
	net.Conn
	Reader io.Reader
}

func (c Conn) Read(p []byte) (int, error) { return c.Reader.Read(p) }

// startsWith waits for no more bytes than it takes to find a difference.
func startsWith(in *bufio.Reader, prefix string) bool {
	for n := 1; n <= len(prefix); n++ {
		if got, _ := in.Peek(n); string(got) != prefix[:n] {
			return false
		}
	}
	return true
}

// IsTLS reports whether in starts with a TLS record that opens a ClientHello.
func IsTLS(in *bufio.Reader) bool {
	if !startsWith(in, "\x16\x03") {
		return false
	}
	head, err := in.Peek(6)
	return err == nil && head[5] == 1
}

// IsSSH reports whether in starts with the greeting of SSH.
func IsSSH(in *bufio.Reader) bool { return startsWith(in, "SSH-2.0-") }

// MayBeHTTP reports whether in starts as a request line does. It waits for no
// more bytes than it takes to say no.
func MayBeHTTP(in *bufio.Reader) bool {
	for n := 1; ; n = in.Buffered() + 1 {
		if _, err := in.Peek(n); err != nil {
			return errors.Is(err, bufio.ErrBufferFull)
		}
		start, _ := in.Peek(in.Buffered())
		if start[0] < 'A' || start[0] > 'Z' {
			return false
		}
		if line, _, whole := bytes.Cut(start, []byte("\n")); whole {
			return bytes.Contains(line, []byte(" HTTP/"))
		}
	}
}

// CheckName says whether a TLS client that asks for serverName means host.
func CheckName(serverName, host string) error {
	if name, _ := hostname.Canonical(serverName); serverName != "" && name != host && !fault.Off("server-name") {
		return fmt.Errorf("the TLS server name %.255q is not the host connected to", serverName)
	}
	return nil
}

// CheckHello reads a ClientHello from in and checks its server name, which may
// be absent unless required. It returns all that in had buffered and has yet to give.
func CheckHello(in io.Reader, host string, required bool) (io.Reader, error) {
	var read bytes.Buffer
	verdict := errors.New("the TLS handshake is malformed")
	// The handshake is abandoned as soon as the hello has been parsed.
	_ = tls.Server(readOnlyConn{Conn{Reader: io.TeeReader(io.LimitReader(in, maxHello), &read)}}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			verdict = CheckName(hello.ServerName, host)
			if _, notAddress := netip.ParseAddr(host); required && hello.ServerName == "" && notAddress != nil {
				verdict = errors.New("the TLS handshake names no server")
			}
			return nil, io.EOF
		},
	}).Handshake()
	if verdict != nil {
		return nil, verdict
	}
	return io.MultiReader(&read, in), nil
}

// readOnlyConn is a connection that can only be read.
type readOnlyConn struct{ Conn }

func (readOnlyConn) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }
