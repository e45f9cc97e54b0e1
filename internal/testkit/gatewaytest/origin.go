package gatewaytest

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/ca"
)

// Origin is a web server on loopback that answers to every name, and remembers
// what reached it.
type Origin struct {
	// The ports: HTTP/1.1 and HTTP/2 with TLS and without, and HTTP/1.1 alone with TLS.
	TLS, Plain, TLS1 int
	// RootFile holds the root of its certificates.
	RootFile string

	t         testing.TB
	authority *ca.Authority
	handler   http.HandlerFunc

	mu   sync.Mutex
	seen []*http.Request
}

// NewOrigin serves handler until the test ends. A nil handler says "hello".
func NewOrigin(t testing.TB, handler http.HandlerFunc) *Origin {
	t.Helper()
	authority, err := ca.New(time.Now)
	must(t, err)
	if handler == nil {
		handler = func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = io.WriteString(w, "hello")
		}
	}
	o := &Origin{RootFile: filepath.Join(t.TempDir(), "origin-root.pem"), t: t, authority: authority, handler: handler}
	must(t, os.WriteFile(o.RootFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Root().Raw}), 0o644))
	o.TLS, o.Plain, o.TLS1 = o.Serve(Listen(t), true, true), o.Serve(Listen(t), false, true), o.Serve(Listen(t), true, false)
	return o
}

// Serve serves on one more listener, with TLS or without, and with HTTP/2 or without. It returns the port.
func (o *Origin) Serve(listener net.Listener, secure, http2 bool) int {
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			o.mu.Lock()
			o.seen = append(o.seen, r.Clone(r.Context()))
			o.mu.Unlock()
			o.handler(w, r)
		}),
		TLSConfig: &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return o.authority.Leaf(cmp.Or(hello.ServerName, "127.0.0.1"))
		}},
		Protocols: new(http.Protocols),
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(http2)
	server.Protocols.SetUnencryptedHTTP2(!secure)
	o.t.Cleanup(func() { server.Close() })
	go func() {
		if secure {
			_ = server.ServeTLS(listener, "", "")
		} else {
			_ = server.Serve(listener)
		}
	}()
	return Port(listener)
}

// Seen returns the requests so far. Their bodies cannot be read.
func (o *Origin) Seen() []*http.Request {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.seen)
}

// Targets returns "METHOD TARGET" for each request so far.
func (o *Origin) Targets() (targets []string) {
	for _, r := range o.Seen() {
		targets = append(targets, r.Method+" "+r.RequestURI)
	}
	return targets
}

// Listen returns a listener on loopback that closes with the test.
func Listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// Port returns the port of a TCP listener.
func Port(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// ServeTCP runs serve on each connection to a new port of loopback, and returns the port.
func ServeTCP(t testing.TB, serve func(*net.TCPConn)) int {
	t.Helper()
	listener := Listen(t)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn.(*net.TCPConn))
			}()
		}
	}()
	return Port(listener)
}

// CompanyProxy is an HTTP proxy that sends everything to one Origin.
type CompanyProxy struct {
	Port int

	mu   sync.Mutex
	seen []string
}

// NewCompanyProxy starts a proxy that wants the user "me" with the password "pw".
// It answers plain requests itself, with "proxied".
func NewCompanyProxy(t testing.TB, origin *Origin) *CompanyProxy {
	t.Helper()
	p := &CompanyProxy{}
	p.Port = ServeTCP(t, func(conn *net.TCPConn) {
		r, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		p.mu.Lock()
		p.seen = append(p.seen, r.Method+" "+r.RequestURI)
		p.mu.Unlock()
		switch {
		case r.Header.Get("Proxy-Authorization") != "Basic bWU6cHc=":
			_, _ = io.WriteString(conn, "HTTP/1.0 407 Who\r\n\r\n")
		case r.Method != http.MethodConnect:
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nproxied")
		default:
			far, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(origin.TLS))
			if err != nil {
				return
			}
			defer far.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(far, conn); far.Close() }()
			_, _ = io.Copy(conn, far)
		}
	})
	return p
}

// Targets returns "METHOD TARGET" for each request so far.
func (p *CompanyProxy) Targets() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.seen)
}
