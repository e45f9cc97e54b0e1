package gateway_test

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/link"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func echo(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }

func TestAnEmptyPolicyRefusesAndRecords(t *testing.T) {
	w := newWorld(t, nil, nil)
	if _, err := w.Resolver.LookupHost(t.Context(), "no.test."); err == nil {
		t.Error("no.test resolved")
	}
	w.refused("11.0.0.7:443")
	w.event(audit.NetConnect, audit.Blocked, "11.0.0.7:443")
	if e := w.event(audit.DNSQuery, audit.Blocked, "no.test"); e.Reason != "not in network.allow" || len(w.all()) != 2 {
		t.Errorf("got %+v", w.all())
	}
	if len(w.plan.Files)+len(w.outside()) != 0 {
		t.Errorf("files %v, outside %v", w.plan.Files, w.outside())
	}
}

func TestLookupsNeverLeave(t *testing.T) {
	w := newWorld(t, nil, hosts("*.ok.test"), func(_ *world, c *gateway.Config) { c.Policy.Network.Deny = []string{"bad.ok.test"} })
	for _, resolver := range []*net.Resolver{w.Resolver, w.ResolverAt("udp", "11.0.0.53"), w.ResolverAt("tcp", "11.0.0.53")} {
		if addrs, err := resolver.LookupHost(t.Context(), "A.ok.test."); err != nil || !slices.Equal(addrs, []string{"198.19.0.1"}) {
			t.Errorf("got %v, %v", addrs, err)
		}
		for _, name := range []string{"no.test.", "ok.test.", "BAD.ok.test."} {
			_, err := resolver.LookupHost(t.Context(), name)
			if _, txtErr := resolver.LookupTXT(t.Context(), name); err == nil || txtErr == nil {
				t.Errorf("%s resolved", name)
			}
		}
	}
	if got := w.outside(); len(got) != 0 {
		t.Errorf("outside saw %v", got)
	}
	w.get("https://a.ok.test/", 200, "hello")
	if got := w.outside(); !slices.Equal(got, []string{"a.ok.test", "11.0.0.7:443"}) {
		t.Errorf("outside saw %v", got)
	}
}

func TestOnlyAllowedPortsAndProtocols(t *testing.T) {
	w := newWorld(t, nil, hosts("ok.test", "ok.test:9", "11.0.0.8:7"))
	w.listen(7, echo)
	for _, address := range []string{"ok.test:7", "11.0.0.7:443", "198.19.9.9:443", "198.18.0.1:80"} {
		w.refused(address)
		w.event(audit.NetConnect, audit.Blocked, address)
	}
	udp, err := w.Dial(t.Context(), "udp", "ok.test:443")
	w.check(err)
	_, err = udp.Write([]byte("quic"))
	w.check(err)
	if e := w.event(audit.NetConnect, audit.Blocked, "ok.test:443"); e.Protocol != "udp" || len(w.outside()) != 0 {
		t.Errorf("got %+v, outside %v", e, w.outside())
	}

	w.connect("11.0.0.8:7")
	w.refused("ok.test:9")
	if e := w.event(audit.NetConnect, audit.Allowed, "ok.test:9"); e.Outcome != audit.Failed {
		t.Errorf("a closed port gave %+v", e)
	}
}

func TestPrivateAddresses(t *testing.T) {
	allow := append(hosts("private.test", "private.test:7", "fixed.test"), policy.HostRule{Host: "private-ok.test", Private: true})
	w := newWorld(t, nil, allow, func(_ *world, c *gateway.Config) {
		c.Policy.Network.Hosts = map[string]string{"fixed.test": "10.0.0.9"}
	})
	w.listen(7, echo)
	w.refused("private.test:7")
	if _, body := w.expect(w.h1, w.request("GET", "https://private.test/", nil), 403, "resolves to an address"); strings.Contains(body, "10.0") {
		t.Errorf("the workload was told %q", body)
	}
	if e := w.event(audit.HTTPRequest, audit.Blocked, "https://private.test/"); !strings.Contains(e.Reason, "10.0.0.7 is a private address") {
		t.Errorf("got %+v", e)
	}
	w.get("https://private-ok.test/a", 200, "hello")
	w.get("https://fixed.test/b", 200, "hello")
	want := []string{"private.test", "private.test", "private-ok.test", "10.0.0.7:443", "10.0.0.9:443"}
	if got := w.outside(); !slices.Equal(got, want) {
		t.Errorf("outside saw %v", got)
	}
}

func TestPlainTCPWithHalfClose(t *testing.T) {
	w := newWorld(t, nil, hosts("ok.test:7"))
	w.listen(7, func(conn *net.TCPConn) {
		_, _ = io.WriteString(conn, "hi")
		all, _ := io.ReadAll(conn)
		_, _ = conn.Write(all)
	})
	conn := w.connect("ok.test:7")
	_, err := io.ReadFull(conn, make([]byte, 2))
	w.check(err)
	data := make([]byte, 4<<20)
	rand.Read(data)
	_, err = conn.Write(data)
	w.check(err)
	w.check(conn.(interface{ CloseWrite() error }).CloseWrite())
	if back, err := io.ReadAll(conn); err != nil || !bytes.Equal(back, data) {
		t.Errorf("got %d bytes, %v", len(back), err)
	}
	if e := w.event(audit.NetConnect, "", "ok.test:7"); e.Sent != 4<<20 || e.Bytes != 4<<20+2 {
		t.Errorf("got %+v", e)
	}
}

func TestUninspectedTLSStillNamesItsHost(t *testing.T) {
	w := newWorld(t, nil, []policy.HostRule{{Host: "pinned.test", Inspect: new(false)}, {Host: "pinned.test", Port: 8443}})
	for _, port := range []string{"443", "8443"} {
		config := w.tls.Clone()
		config.ServerName = "no.test"
		if err := tls.Client(w.connect("pinned.test:"+port), config).Handshake(); err == nil {
			t.Errorf("port %s took another name", port)
		}
		w.event(audit.NetConnect, audit.Blocked, "pinned.test:"+port)
		w.get("https://pinned.test:"+port+"/", 200, "hello")
	}
	if err := tls.Client(w.connect("pinned.test:443"), &tls.Config{InsecureSkipVerify: true}).Handshake(); err == nil {
		t.Error("a handshake without a name passed")
	}
	if slices.ContainsFunc(w.all(), func(e audit.Event) bool { return e.Kind == audit.HTTPRequest }) {
		t.Error("a request was read")
	}
	if reply := w.say("pinned.test:80", "GET /x HTTP/1.0\r\nHost: no.test\r\n\r\n"); !strings.Contains(reply, "403") {
		t.Errorf("got %q", reply)
	}
	w.originGot("GET /", "GET /")
}

func TestCut(t *testing.T) {
	w := newWorld(t, nil, hosts("ok.test", "ok.test:7"))
	w.listen(7, echo)
	w.get("https://ok.test/", 200, "hello")
	conn := w.connect("ok.test:7")
	address := conn.RemoteAddr().String()
	w.gateway.Cut()
	if _, err := conn.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "reset") {
		t.Errorf("an open connection gave %v", err)
	}
	if _, err := w.h1.Get("https://ok.test/late"); err == nil {
		t.Error("a request passed")
	}
	w.refused(address)
	w.event(audit.NetConnect, audit.Blocked, "ok.test:7")
	w.originGot("GET /")
}

func TestConnectionsAreBounded(t *testing.T) {
	w := newWorld(t, nil, hosts("ok.test"))
	first := w.connect("ok.test:80")
	address := first.RemoteAddr().String()
	first.Close() // or a slow machine would reach the gateway's timeout for it
	// Connections that have ended do not count.
	for range link.MaxConnections {
		conn := w.connect(address)
		_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\nHost: no.test\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
		conn.Close()
	}
	open := 0
	for ; open <= link.MaxConnections+1; open++ {
		if _, err := w.Dial(t.Context(), "tcp", address); err != nil {
			break
		}
	}
	// One that has only just ended may still count.
	if open < link.MaxConnections*9/10 || open > link.MaxConnections {
		t.Errorf("%d connections were open at the first refusal", open)
	}
	if e := w.event(audit.NetConnect, audit.Blocked, "ok.test:80"); !strings.Contains(e.Reason, "connections open") {
		t.Errorf("got %+v", e)
	}
}

func TestCompanyProxy(t *testing.T) {
	var company *gatewaytest.CompanyProxy
	allow := append(hosts("ok.test", "direct.test"), policy.HostRule{Host: "pinned.test", Inspect: new(false)})
	w := newWorld(t, nil, allow, func(w *world, c *gateway.Config) {
		company = gatewaytest.NewCompanyProxy(t, w.origin)
		w.ports[3128] = company.Port
		c.Policy.Network.CA = nil
		c.Upstream = gateway.UpstreamFrom(func(name string) string {
			const proxy = "http://me:pw@10.0.0.1:3128"
			return map[string]string{"https_proxy": proxy, "HTTP_PROXY": proxy, "NO_PROXY": "direct.test", "SSL_CERT_FILE": w.origin.RootFile}[name]
		})
	})
	w.get("https://ok.test/", 200, "hello")
	w.get("https://pinned.test/", 200, "hello")
	w.get("http://ok.test/a%2fb", 200, "proxied")
	w.get("https://direct.test/", 200, "hello")
	if _, err := w.h1.Get("https://no.test/"); err == nil {
		t.Error("no.test was reached")
	}
	if got := fmt.Sprint(company.Targets()); got != "[CONNECT ok.test:443 CONNECT pinned.test:443 GET http://ok.test/a%2fb]" {
		t.Errorf("the proxy got %s", got)
	}
}
