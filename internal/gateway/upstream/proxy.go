package upstream

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/proxy"

	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// proxiedLookup bounds the lookup made before a name goes to a proxy. Hosts
	// behind one often cannot resolve outside names at all.
	proxiedLookup = 2 * time.Second
	checkLife     = time.Minute
	maxChecked    = 1024
	maxProxyReply = 64 << 10
)

// ProxyError is a failure of the host's proxy. Its text is fit for the workload.
type ProxyError struct {
	What string
	Err  error // may be nil; may name the proxy, but never its password
}

func (e *ProxyError) Error() string { return "the host's proxy " + e.What }
func (e *ProxyError) Unwrap() error { return e.Err }

// Proxy returns the proxy for t and a scheme, http or https; nil means none.
func (d *Dialer) Proxy(t policy.Connection, scheme string) (*url.URL, error) {
	if t.Address.IsValid() && (!t.Address.IsGlobalUnicast() || t.Address.IsPrivate()) {
		// Through a proxy, a local address would mean some other machine.
		return nil, nil
	}
	// httpproxy takes a setting that it cannot parse for no setting.
	setting := d.proxy.HTTPSProxy
	if scheme == "http" {
		setting = d.proxy.HTTPProxy
	}
	if setting == "" {
		return nil, nil
	}
	if !strings.Contains(setting, "://") {
		setting = "http://" + setting
	}
	if u, err := url.Parse(setting); err != nil || u.Hostname() == "" {
		return nil, &ProxyError{What: "setting " + strings.ToUpper(scheme) + "_PROXY is not a URL"}
	}
	return d.chooseProxy(&url.URL{Scheme: scheme, Host: HostPort(t)})
}

// Web connects to t as a client of scheme would: through a tunnel if the host
// has a proxy for it, and otherwise directly.
func (d *Dialer) Web(ctx context.Context, t policy.Connection, scheme string) (net.Conn, error) {
	via, err := d.Proxy(t, scheme)
	if err != nil {
		return nil, err
	}
	if via == nil {
		return d.Direct(ctx, t)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if err := d.CheckProxied(ctx, t); err != nil {
		return nil, err
	}
	conn, err := d.ToProxy(ctx, via)
	if err != nil {
		return nil, err
	}
	if t.Address.IsValid() {
		t.Host = t.Address.String()
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	tunnel := connect
	if strings.HasPrefix(via.Scheme, "socks5") {
		tunnel = socks
	}
	tunnelled, err := tunnel(conn, via, HostPort(t))
	if err != nil {
		conn.Close()
	}
	return tunnelled, err
}

// CheckProxied judges a name that is about to go to a proxy. The proxy will
// resolve it for itself, so all that can be checked is what it resolves to here.
func (d *Dialer) CheckProxied(ctx context.Context, t policy.Connection) error {
	if t.Address.IsValid() || d.recentlyChecked(HostPort(t)) {
		return nil
	}
	lookup, cancel := context.WithTimeout(ctx, proxiedLookup)
	defer cancel()
	addrs, _ := d.network.Resolve(lookup, t.Host)
	if err := ctx.Err(); err != nil {
		return err
	}
	for i := range addrs {
		if _, err := d.permitted(t, addrs[i:i+1]); err != nil {
			return err
		}
	}
	d.passed(HostPort(t))
	return nil
}

func (d *Dialer) recentlyChecked(hostPort string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Since(d.checked[hostPort]) < checkLife
}

func (d *Dialer) passed(hostPort string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.checked) >= maxChecked {
		clear(d.checked)
	}
	d.checked[hostPort] = time.Now()
}

// ToProxy connects to the proxy via.
func (d *Dialer) ToProxy(ctx context.Context, via *url.URL) (net.Conn, error) {
	usualPort, known := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}[via.Scheme]
	if !known {
		return nil, &ProxyError{What: "is of a kind that Glassroom cannot use: only http, https and socks5 work"}
	}
	conn, err := d.network.Dial(ctx, net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), usualPort)))
	if err != nil {
		return nil, &ProxyError{"cannot be reached", err}
	}
	if via.Scheme != "https" {
		return conn, nil
	}
	secure := tls.Client(conn, &tls.Config{ServerName: via.Hostname(), RootCAs: d.roots.Pool()})
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, &ProxyError{"failed its TLS handshake", err}
	}
	return secure, nil
}

func connect(conn net.Conn, via *url.URL, address string) (net.Conn, error) {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if via.User != nil {
		password, _ := via.User.Password()
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	if err := req.Write(conn); err != nil {
		return nil, &ProxyError{"closed the connection", err}
	}
	// TLS and HTTP servers wait to be spoken to, so nothing follows the reply.
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxProxyReply)), req)
	if err != nil {
		return nil, &ProxyError{"gave no valid answer", err}
	}
	if resp.StatusCode/100 != 2 {
		return nil, &ProxyError{What: fmt.Sprintf("refused the connection with status %d", resp.StatusCode)}
	}
	return conn, nil
}

// dialled is a proxy.Dialer whose connection is already made.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }

func socks(conn net.Conn, via *url.URL, address string) (net.Conn, error) {
	dialer, err := proxy.FromURL(via, dialled{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", address)
	}
	if err != nil {
		return nil, &ProxyError{"refused the connection", err}
	}
	return conn, nil
}

// Explain words a failure to reach a target for the workload, which is not
// told the host's addresses, resolver or proxy.
func Explain(err error) string {
	var (
		viaProxy    *ProxyError
		lookup      *net.DNSError
		certificate *tls.CertificateVerificationError
		timeout     net.Error
		op          *net.OpError
	)
	switch {
	case errors.As(err, &viaProxy):
		return viaProxy.Error()
	case errors.As(err, &lookup):
		return "its name does not resolve"
	case errors.As(err, &certificate):
		return "its certificate is not valid, or is from an authority that is not in network.ca"
	case errors.As(err, &timeout) && timeout.Timeout():
		return "it did not answer in time"
	case errors.As(err, &op) && op.Op == "dial":
		return "the connection failed"
	}
	return "it gave no valid answer"
}
