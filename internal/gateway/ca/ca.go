// Package ca is a run's own certificate authority, and the files and variables
// that make programs in the sandbox trust it. It runs on the host. It writes no
// key to disk.
package ca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

const (
	rootLife = 10 * 365 * 24 * time.Hour
	leafLife = 30 * 24 * time.Hour
	// leafUse is how long one leaf is handed out.
	leafUse = 24 * time.Hour
	// backdate allows for clocks that are set back a little.
	backdate  = 24 * time.Hour
	maxLeaves = 1024
)

// Authority signs certificates for the hosts that a sandbox connects to.
type Authority struct {
	root *x509.Certificate
	key  *ecdsa.PrivateKey
	now  func() time.Time

	mu      sync.Mutex
	leafKey *ecdsa.PrivateKey // shared by all leaves; made with the first
	leaves  map[string]*tls.Certificate
}

// New makes an authority. now is the wall clock.
func New(now func() time.Time) (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("make the run's CA key: %w", err)
	}
	return selfSigned(key, now)
}

// WithKey makes an authority with a given P-256 private key. root is the
// certificate of an earlier one with that key, or empty.
func WithKey(private, root []byte, now func() time.Time) (*Authority, error) {
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), private)
	if err != nil {
		return nil, fmt.Errorf("make the run's CA key: %w", err)
	}
	if len(root) == 0 {
		return selfSigned(key, now)
	}
	cert, err := x509.ParseCertificate(root)
	if err != nil || !key.PublicKey.Equal(cert.PublicKey) {
		return nil, errors.New("the saved CA certificate does not belong to this host's key")
	}
	return &Authority{root: cert, key: key, now: now, leaves: map[string]*tls.Certificate{}}, nil
}

func selfSigned(key *ecdsa.PrivateKey, now func() time.Time) (*Authority, error) {
	template := &x509.Certificate{
		// The name is unique so that a store which outlives the run, in a kept
		// home, cannot mistake one run's root for another's.
		Subject:   pkix.Name{Organization: []string{"Glassroom"}, CommonName: "Glassroom run CA " + rand.Text()[:8]},
		NotBefore: now().Add(-backdate),
		NotAfter:  now().Add(rootLife),
		KeyUsage:  x509.KeyUsageCertSign | x509.KeyUsageCRLSign,

		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	root, err := sign(template, template, key, key)
	if err != nil {
		return nil, fmt.Errorf("make the run's CA: %w", err)
	}
	return &Authority{root: root, key: key, now: now, leaves: map[string]*tls.Certificate{}}, nil
}

// Root returns the authority's own certificate.
func (a *Authority) Root() *x509.Certificate { return a.root }

// Leaf returns a server certificate for host, a name or an address.
func (a *Authority) Leaf(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// Age is read from the certificate's own dates. Timers and the monotonic
	// clock stand still while a laptop sleeps.
	now := a.now()
	if leaf, ok := a.leaves[host]; ok {
		if age := now.Sub(leaf.Leaf.NotBefore); age >= 0 && age < backdate+leafUse {
			return leaf, nil
		}
	}
	if a.leafKey == nil {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return nil, fmt.Errorf("make a key for %s: %w", host, err)
		}
		a.leafKey = key
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{Organization: []string{"Glassroom"}},
		NotBefore:   now.Add(-backdate),
		NotAfter:    now.Add(leafLife),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},

		BasicConstraintsValid: true,
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	cert, err := sign(template, a.root, a.leafKey, a.key)
	if err != nil {
		return nil, fmt.Errorf("make a certificate for %s: %w", host, err)
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: a.leafKey, Leaf: cert}
	return a.leaves[host], nil
}

func sign(template, parent *x509.Certificate, key, parentKey *ecdsa.PrivateKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
