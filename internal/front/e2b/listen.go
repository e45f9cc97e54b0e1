package e2b

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/net/netutil"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// ListenFlags say where and how a server is reached.
type ListenFlags struct {
	address, domain, certificate, key string
	insecure                          bool
}

// Register adds the flags to a command's.
func (f *ListenFlags) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.address, "listen", "127.0.0.1:8790", "listen on `HOST:PORT`; port 0 takes any free one")
	flags.StringVar(&f.domain, "domain", "", "serve preview links as PORT-ID.`NAME[:PORT]` (default: localhost)")
	flags.StringVar(&f.certificate, "tls-cert", "", "serve HTTPS with the certificate chain in `FILE`")
	flags.StringVar(&f.key, "tls-key", "", "the certificate's private key, in `FILE`")
	flags.BoolVar(&f.insecure, "insecure", false, "serve plain HTTP beyond loopback, as behind a proxy that ends TLS")
}

// Endpoint is a server's open listener, and its names.
type Endpoint struct {
	Listener            net.Listener
	Scheme, URL, Domain string
	Loopback            bool
}

// Names lists the host names that the server knows itself by.
func (at Endpoint) Names() []string {
	authority := strings.TrimPrefix(at.URL, at.Scheme+"://")
	return []string{(&url.URL{Host: authority}).Hostname(), (&url.URL{Host: at.Domain}).Hostname()}
}

// Listen refuses plain HTTP beyond loopback, unless --insecure is set.
func (f *ListenFlags) Listen() (at Endpoint, err error) {
	address, err := net.ResolveTCPAddr("tcp", f.address)
	if err != nil || f.address == "" {
		return at, fmt.Errorf("--listen: %q is not an address such as 127.0.0.1:8790", f.address)
	}
	domain, err := policy.ParseHostRule(cmp.Or(f.domain, "localhost"))
	if err != nil || strings.Contains(domain.Host, "*") || net.ParseIP(domain.Host) != nil {
		return at, fmt.Errorf("--domain: %q is not a name such as sandbox.example.com", f.domain)
	}
	secure, err := f.tls(domain.Host)
	if err != nil {
		return at, err
	}
	if at.Loopback = address.IP.IsLoopback(); !at.Loopback && secure == nil && !f.insecure {
		return at, fmt.Errorf("%s is not on loopback, where keys would cross the network unencrypted; "+
			"pass --tls-cert and --tls-key, or --insecure", f.address)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return at, fmt.Errorf("%w; choose another address with --listen", err)
	}
	at.Listener, at.Scheme = netutil.LimitListener(listener, 2*maxRequests), "http" // more connections wait their turn
	port, usualPort := listener.Addr().(*net.TCPAddr).Port, 80
	if secure != nil {
		at.Listener, at.Scheme, usualPort = tls.NewListener(at.Listener, secure), "https", 443
	}
	// Behind a proxy, links have the proxy's port, which only --domain can tell.
	if direct := f.domain == "" || secure != nil; domain.Port == 0 && port != usualPort && direct {
		domain.Port = uint16(port)
	}
	host := address.IP.String()
	switch {
	case secure != nil && covers(secure, domain.Host):
		host = domain.Host
	case address.IP == nil || address.IP.IsUnspecified():
		name, _ := os.Hostname()
		host = cmp.Or(name, "localhost")
	}
	at.Domain, at.URL = domain.Target(), at.Scheme+"://"+net.JoinHostPort(host, strconv.Itoa(port))
	return at, nil
}

// tls returns nil if no certificate is given.
func (f *ListenFlags) tls(domain string) (*tls.Config, error) {
	if f.certificate == "" && f.key == "" {
		return nil, nil
	} else if f.certificate == "" || f.key == "" {
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	pair, err := tls.LoadX509KeyPair(f.certificate, f.key)
	if err != nil {
		return nil, fmt.Errorf("read the certificate and its key: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}
	if f.domain != "" && !covers(config, "1-sandbox."+domain) {
		return nil, fmt.Errorf("%s is not valid for *.%s, which preview links need", f.certificate, domain)
	}
	return config, nil
}

func covers(config *tls.Config, name string) bool {
	return config.Certificates[0].Leaf.VerifyHostname(name) == nil
}
