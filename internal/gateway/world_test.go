package gateway_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const patience = 30 * time.Second

// world is a gateway between a stand-in sandbox and a made-up network, in which
// every dial ends at a server of the test's own on loopback.
type world struct {
	*testing.T
	*gatewaytest.Sandbox
	gateway *gateway.Gateway
	origin  *gatewaytest.Origin
	plan    rootfs.Plan
	tls     *tls.Config // trusts what the sandbox is told to trust
	h1, h2  *http.Client

	mu       sync.Mutex
	ports    map[uint16]int // a port dialled, and the port of loopback that answers
	events   []audit.Event
	recorded chan struct{}
	resolved []string
	dialled  []string
}

func hosts(specs ...string) (rules []policy.HostRule) {
	for _, spec := range specs {
		rule, err := policy.ParseHostRule(spec)
		if err != nil {
			panic(err)
		}
		rules = append(rules, rule)
	}
	return rules
}

func newWorld(t *testing.T, handler http.HandlerFunc, allow []policy.HostRule, edits ...func(*world, *gateway.Config)) *world {
	t.Parallel()
	w := &world{T: t, origin: gatewaytest.NewOrigin(t, handler), recorded: make(chan struct{}, 1)}
	w.ports = map[uint16]int{80: w.origin.Plain, 443: w.origin.TLS, 8443: w.origin.TLS1}
	config := gateway.Config{
		Policy: policy.Default(policy.Standard), Events: w,
		Network: upstream.Network{Resolve: w.resolve, Dial: w.dial},
	}
	config.Policy.Network.Allow = allow
	config.Policy.Network.CA = []string{w.origin.RootFile}
	for _, edit := range edits {
		edit(w, &config)
	}
	var err error
	config.Rules, err = config.Policy.Compile()
	w.check(err)
	if w.gateway, err = gateway.New(config); err != nil {
		t.Fatal(err)
	}
	sandbox, link := gatewaytest.New(t)
	w.Sandbox = sandbox
	w.check(w.gateway.Serve(link, netplan.RawIP))
	t.Cleanup(w.gateway.Close)

	w.gateway.Trust(&w.plan)
	w.tls = &tls.Config{RootCAs: x509.NewCertPool()}
	for _, file := range w.plan.Files {
		if file.Path == "/etc/glassroom/ca-bundle.pem" {
			w.tls.RootCAs.AppendCertsFromPEM(file.Data)
		}
	}
	client := func(http2 bool) *http.Client {
		transport := &http.Transport{DialContext: w.Dial, TLSClientConfig: w.tls.Clone(), DisableCompression: true, Protocols: new(http.Protocols)}
		transport.Protocols.SetHTTP1(!http2)
		transport.Protocols.SetHTTP2(http2)
		transport.Protocols.SetUnencryptedHTTP2(http2)
		return &http.Client{Transport: transport, Timeout: patience}
	}
	w.h1, w.h2 = client(false), client(true)
	return w
}

func (w *world) resolve(_ context.Context, host string) ([]netip.Addr, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.resolved = append(w.resolved, host)
	if strings.HasPrefix(host, "private") {
		return []netip.Addr{netip.MustParseAddr("10.0.0.7")}, nil
	}
	return []netip.Addr{netip.MustParseAddr("11.0.0.7")}, nil
}

func (w *world) dial(ctx context.Context, address string) (net.Conn, error) {
	w.mu.Lock()
	w.dialled = append(w.dialled, address)
	port := w.ports[netip.MustParseAddrPort(address).Port()]
	w.mu.Unlock()
	if port == 0 {
		return nil, &net.OpError{Op: "dial", Err: fmt.Errorf("nothing listens at %s", address)}
	}
	return new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", port))
}

func (w *world) listen(port uint16, serve func(*net.TCPConn)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ports[port] = gatewaytest.ServeTCP(w.T, serve)
}

// outside returns the names resolved and the addresses dialled so far.
func (w *world) outside() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Concat(w.resolved, w.dialled)
}

func (w *world) Record(e audit.Event) {
	w.mu.Lock()
	w.events = append(w.events, e)
	w.mu.Unlock()
	select {
	case w.recorded <- struct{}{}:
	default:
	}
}

func (w *world) all() []audit.Event {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.events)
}

// event waits for an event, and returns the first that fits.
func (w *world) event(kind audit.Kind, verdict audit.Verdict, target string) audit.Event {
	w.Helper()
	for timeout := time.After(patience); ; {
		for _, e := range w.all() {
			if e.Kind == kind && e.Verdict == verdict && e.Target == target {
				return e
			}
		}
		select {
		case <-w.recorded:
		case <-timeout:
			w.Fatalf("no %s %s event for %s in %+v", verdict, kind, target, w.all())
		}
	}
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) connect(address string) net.Conn {
	w.Helper()
	conn, err := w.Dial(w.Context(), "tcp", address)
	w.check(err)
	w.check(conn.SetDeadline(time.Now().Add(patience)))
	w.Cleanup(func() { conn.Close() })
	return conn
}

func (w *world) refused(address string) {
	w.Helper()
	if _, err := w.Dial(w.Context(), "tcp", address); err == nil || !strings.Contains(err.Error(), "refused") {
		w.Errorf("connect to %s: got %v, want a refusal", address, err)
	}
}

// say sends text on a new connection, and returns all that comes back.
func (w *world) say(address, text string) string {
	w.Helper()
	conn := w.connect(address)
	if _, err := io.WriteString(conn, text); err != nil {
		return err.Error()
	}
	reply, err := io.ReadAll(conn)
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		w.Errorf("the connection to %s was left open after %.40q", address, text)
	}
	return string(reply)
}

// request takes its headers as names and values in turn.
func (w *world) request(method, url string, body io.Reader, headers ...string) *http.Request {
	w.Helper()
	req, err := http.NewRequestWithContext(w.Context(), method, url, body)
	w.check(err)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Add(pair[0], pair[1])
	}
	return req
}

// expect checks the status of a response, and that its body holds text.
func (w *world) expect(client *http.Client, req *http.Request, status int, text string) (*http.Response, string) {
	w.Helper()
	resp, err := client.Do(req)
	w.check(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	w.check(err)
	if resp.StatusCode != status || !strings.Contains(string(body), text) {
		w.Errorf("%s %s: got %d %.300q, want %d with %q", req.Method, req.URL, resp.StatusCode, body, status, text)
	}
	return resp, string(body)
}

func (w *world) get(url string, status int, text string) {
	w.Helper()
	w.expect(w.h1, w.request("GET", url, nil), status, text)
}

func (w *world) originGot(want ...string) {
	w.Helper()
	if got := w.origin.Targets(); !slices.Equal(got, want) {
		w.Errorf("the origin got %q, want %q", got, want)
	}
}

// chunked hides the length of a body.
func chunked(text string) io.Reader { return io.MultiReader(strings.NewReader(text)) }
