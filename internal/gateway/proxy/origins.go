package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// way is how a request travels to its origin.
type way int

const (
	overTLS way = iota
	plainHTTP1
	plainHTTP2 // as gRPC without TLS needs
	// forwarded is plain HTTP handed to the host's proxy, since few proxies
	// will open a tunnel to port 80.
	forwarded
)

// origins keeps the connections to origins.
type origins struct {
	rules  *policy.Rules
	dialer *upstream.Dialer
	roots  *upstream.Roots

	mu         sync.Mutex
	transports map[way]*http.Transport
}

// send sends req, whose URL names route's host and port. path is the path as
// the client spelt it.
func (o *origins) send(req *http.Request, route policy.Connection, path string, clientHTTP2 bool) (*http.Response, error) {
	w, via := overTLS, (*url.URL)(nil)
	switch {
	case req.URL.Scheme == "https":
	case clientHTTP2:
		w = plainHTTP2
	default:
		var err error
		if via, err = o.dialer.Proxy(route, "http"); err != nil {
			return nil, err
		}
		w = plainHTTP1
		if via != nil && strings.HasPrefix(via.Scheme, "http") && !route.Address.IsValid() {
			if err := o.dialer.CheckProxied(req.Context(), route); err != nil {
				return nil, err
			}
			w = forwarded
		}
	}
	// Opaque is sent as it stands, where a Path is spelt anew. It cannot start
	// with two slashes, and hides the host from a proxy.
	if w != forwarded && !strings.HasPrefix(path, "//") && path != req.URL.EscapedPath() {
		req.URL.Opaque = path
	}
	return o.transport(w, via).RoundTrip(req)
}

func (o *origins) transport(w way, via *url.URL) *http.Transport {
	o.mu.Lock()
	defer o.mu.Unlock()
	if t := o.transports[w]; t != nil {
		return t
	}
	t := &http.Transport{
		Protocols:              new(http.Protocols),
		DialContext:            o.dial("http"),
		DisableCompression:     true,
		MaxIdleConns:           256,
		MaxIdleConnsPerHost:    64,
		IdleConnTimeout:        50 * time.Second,
		TLSHandshakeTimeout:    30 * time.Second,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: 4 * maxHeader,
		HTTP2: &http.HTTP2Config{
			MaxReadFrameSize:              64 << 10,
			MaxReceiveBufferPerStream:     2 << 20,
			MaxReceiveBufferPerConnection: 64 << 20,
			// Pings find a connection that died while the host slept. gRPC servers
			// hang up on clients that ping more often than every five minutes.
			SendPingTimeout: 6 * time.Minute,
		},
	}
	t.Protocols.SetHTTP1(w != plainHTTP2)
	t.Protocols.SetUnencryptedHTTP2(w == plainHTTP2)
	switch w {
	case overTLS:
		t.Protocols.SetHTTP2(true)
		t.DialContext = o.dial("https")
		t.TLSClientConfig = &tls.Config{RootCAs: o.roots.Pool(), ClientSessionCache: tls.NewLRUClientSessionCache(0)}
		if fault.Off("certificates") {
			t.TLSClientConfig.InsecureSkipVerify = true
		}
	case forwarded:
		// ToProxy does the handshake with a proxy that needs one.
		t.Proxy = http.ProxyURL(&url.URL{Scheme: "http", User: via.User, Host: via.Host})
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return o.dialer.ToProxy(ctx, via) }
	}
	o.transports[w] = t
	return t
}

// dial asks the policy afresh, so that the dial cannot differ from the decision.
func (o *origins) dial(scheme string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		host, port, _ := splitAuthority(address)
		route := o.rules.Connect(host, port)
		if route.Verdict == policy.Deny {
			return nil, fmt.Errorf("dial %s: %s", address, route.Reason)
		}
		return o.dialer.Web(ctx, route, scheme)
	}
}

func (o *origins) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, t := range o.transports {
		t.CloseIdleConnections()
	}
	clear(o.transports)
}

// splitAuthority returns the canonical host and the port, or zero, of HOST or
// HOST:PORT.
func splitAuthority(authority string) (host string, port uint16, ok bool) {
	if name, digits, err := net.SplitHostPort(authority); err == nil {
		n, err := strconv.ParseUint(digits, 10, 16)
		if err != nil || n == 0 {
			return "", 0, false
		}
		authority, port = name, uint16(n)
	}
	host, err := hostname.Canonical(authority)
	return host, port, err == nil
}
