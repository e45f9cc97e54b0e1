package upstream

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"sync"
)

const maxRootFile = 16 << 20

// systemBundles are where the usual distributions keep their roots.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// Roots are the authorities against which upstream servers are checked.
type Roots struct {
	// Pool has the system's roots and the extra ones. The first call is slow.
	Pool       func() *x509.CertPool
	callerFile string
	extra      [][]byte
}

// NewRoots reads extraFiles, the policy's network.ca, so that a bad one stops
// the run. callerFile is the caller's SSL_CERT_FILE, and may be empty.
func NewRoots(callerFile string, extraFiles []string) (*Roots, error) {
	r := &Roots{callerFile: callerFile}
	for _, file := range extraFiles {
		found, err := readCertificates(file)
		if err != nil {
			return nil, fmt.Errorf("network.ca: %w", err)
		}
		r.extra = append(r.extra, found...)
	}
	r.Pool = sync.OnceValue(r.load)
	return r, nil
}

func (r *Roots) load() *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	// As for curl and Go, a stale SSL_CERT_FILE adds nothing and stops nothing.
	fromCaller, _ := readCertificates(r.callerFile)
	for _, der := range append(fromCaller, r.extra...) {
		if cert, err := x509.ParseCertificate(der); err == nil {
			pool.AddCert(cert)
		}
	}
	return pool
}

// Certificates returns the roots in DER, for programs that make their own TLS
// connections. Keys that share a file with them are left behind.
func (r *Roots) Certificates() [][]byte {
	all, _ := readCertificates(r.callerFile)
	for _, path := range systemBundles {
		if system, err := readCertificates(path); err == nil {
			all = append(all, system...)
			break
		}
	}
	var unique [][]byte
	seen := map[string]bool{}
	for _, der := range append(all, r.extra...) {
		if !seen[string(der)] {
			seen[string(der)] = true
			unique = append(unique, der)
		}
	}
	return unique
}

// readCertificates reads a file of PEM certificates, or one in DER.
func readCertificates(path string) ([][]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxRootFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxRootFile {
		return nil, fmt.Errorf("%s is over %d MiB", path, maxRootFile>>20)
	}
	var found [][]byte
	for block, rest := pem.Decode(bytes.TrimPrefix(data, []byte("\ufeff"))); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			found = append(found, block.Bytes)
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	if _, err := x509.ParseCertificate(data); err != nil {
		return nil, fmt.Errorf("%s contains no certificate: give a PEM file with BEGIN CERTIFICATE blocks", path)
	}
	return [][]byte{data}, nil
}
