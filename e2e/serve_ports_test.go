package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// certify writes a certificate for loopback and some names, and returns serve's flags and a client's trust.
func certify(h *sandboxtest.Host, names ...string) ([]string, *tls.Config) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.Must(err)
	template := &x509.Certificate{DNSNames: names, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	h.Must(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	h.Must(err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	return []string{
		"--tls-cert=" + h.Write("cert.pem", string(certificate)),
		"--tls-key=" + h.Write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))),
	}, &tls.Config{RootCAs: roots}
}

func TestServePorts(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	mirror := sandboxtest.Build(t, "e2e/testdata/mirror")
	h.Glassroom("template", "create", "mirror", "--start", "sleep 0.2; "+mirror, "--ready", mirror+" check").OK()
	flags, trust := certify(h, "*.preview.test")
	s := serve(h, append(flags, "--domain=preview.test", "--warm=0", "--ro", filepath.Dir(mirror))...)
	s.Client.Transport = &http.Transport{TLSClientConfig: trust.Clone(), ForceAttemptHTTP2: true}
	open := s.Create(`"templateID": "mirror"`)
	closed := s.Create(`"templateID": "mirror", "network": {"allowPublicTraffic": false, "maskRequestHost": "inner:${PORT}", "httpsPorts": [3443]}`)
	visit := func(b *served, port, path string, headers ...string) answer {
		t.Helper()
		return s.Ask("GET", path, "", append(headers, "Host", port+"-"+b.ID+"."+b.Domain)...)
	}

	// A public port gets the request as it came, less the server's own credentials.
	seen := visit(open, "3000", "/a%2Fb?c=d;e", "Authorization", "Bearer mine", "Cookie", "a=b", "X-Access-Token", open.Access).
		Is(200, "GET /a%2Fb?c=d;e", "Host: 3000-"+open.ID+".preview.test:", "Bearer mine", "a=b", "X-Forwarded-Proto: https")
	if strings.Contains(seen.Body, s.Key) || strings.Contains(seen.Body, open.Access) || seen.Header.Get("Set-Cookie") == "" {
		t.Errorf("the port saw %q and answered with %v", seen.Body, seen.Header)
	}
	// In the server's own origin, an answer can neither run nor set cookies.
	seen = s.Ask("GET", "/", "", "E2b-Sandbox-Id", open.ID, "E2b-Sandbox-Port", "3000").Is(200)
	if !strings.HasPrefix(seen.Header.Get("Content-Security-Policy"), "sandbox") || seen.Header.Get("Set-Cookie") != "" {
		t.Errorf("got %v", seen.Header)
	}
	visit(open, "3001", "/").Is(502, `"message":"The sandbox is running but port is not open"`, `"port":3001`)
	visit(open, "70000", "/").Is(400)
	visit(&served{ID: "nobody", Domain: open.Domain}, "3000", "/").Is(502, `"message":"The sandbox was not found"`, `"sandboxId":"nobody"`)

	const traffic = "E2B-Traffic-Access-Token"
	visit(closed, "3000", "/").Is(403)
	visit(closed, "3000", "/", traffic, open.Traffic).Is(403)
	visit(closed, "3000", "/", traffic, closed.Traffic).Is(200, "Host: inner:3000")
	visit(closed, "3443", "/", traffic, closed.Traffic).Is(200, "Host: inner:3443")

	// The daemon and the interpreter need their tokens, even where traffic is public.
	visit(open, "49999", "/contexts").Is(403)
	visit(open, "49999", "/contexts", traffic, open.Traffic).Is(200)
	visit(open, "49983", "/files?path=/etc/passwd").Is(401)
	visit(open, "49983", "/files?path=/etc/passwd", "X-Access-Token", closed.Access).Is(401)
	visit(open, "49983", "/files?path=/etc/passwd", "X-Access-Token", open.Access).Is(200, "user:")
	s.Ask("GET", "/files?path=/etc/passwd", "").Is(401)
	for _, path := range []string{"/init", "//init", "/process.Process/../init", "/process.Process/%2e%2e%2finit"} {
		open.Daemon("POST", path, `{"envVars": {"SET": "yes"}}`).Is(404, "no route")
	}

	config, err := websocket.NewConfig("wss://3000-"+open.ID+"."+open.Domain+"/socket", "https://origin.test")
	h.Must(err)
	trust.ServerName = config.Location.Hostname()
	conn, err := tls.Dial("tcp", strings.TrimPrefix(s.URL, "https://"), trust)
	h.Must(err)
	defer conn.Close()
	h.Must(conn.SetDeadline(time.Now().Add(time.Minute)))
	socket, err := websocket.NewClient(config, conn)
	h.Must(err)
	_, err = io.WriteString(socket, "ping")
	h.Must(err)
	var echo string
	if h.Must(websocket.Message.Receive(socket, &echo)); echo != "ping" {
		t.Errorf("the socket answered %q", echo)
	}
}
