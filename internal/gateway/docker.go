package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/dns"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/link"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/proxy"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/registry"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/sniff"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// headTimeout is how long a client of Docker's proxy may take over a handshake or a request's head.
const headTimeout = time.Minute

func (g *Gateway) newRegistry() *registry.Registry {
	c := &g.config
	roots, _ := upstream.NewRoots(c.Upstream.RootFile, nil) // only a policy's own files can fail it
	return registry.New(registry.Config{
		Policy: c.Policy, Store: c.Images, Events: c.Events, Now: c.Now, Secrets: c.Secrets, Rates: &g.rates, Upload: g.upload,
		Dialer: upstream.NewDialer(c.Network, c.Upstream.Proxy, roots), Roots: roots, Patience: c.PullPatience,
		Network: func() registry.Network {
			e := g.epoch.Load()
			return registry.Network{Rules: g.routing.Load().rules, Ctx: e.ctx, Narrowed: e.isNarrowed()}
		},
	})
}

// isRegistryLookup knows the lookup that the docker command makes before a pull, to see whether the registry is on loopback.
// It is no attempt on the network, so it gets an answer. As for any name, that is made up, and a connection is judged by itself.
func (g *Gateway) isRegistryLookup(name string, d policy.Decision) bool {
	return g.registry != nil && d.Verdict == policy.Deny && d.Rule == policy.DefaultRule && g.registry.KnowsHost(name)
}

// endpoint is where a client of Docker's proxy wants to go.
type endpoint struct {
	host string // canonical
	port uint16
}

func parseEndpoint(authority string, usualPort uint16) (to endpoint, ok bool) {
	u := url.URL{Host: authority}
	host, err := hostname.Canonical(u.Hostname())
	port := uint64(usualPort)
	if err == nil && u.Port() != "" {
		port, err = strconv.ParseUint(u.Port(), 10, 16)
	}
	return endpoint{host, uint16(port)}, err == nil && port != 0
}

func (e endpoint) String() string { return net.JoinHostPort(e.host, strconv.Itoa(int(e.port))) }

func (e endpoint) isLoopback() bool { return imagename.Name{Host: e.host}.IsLoopback() }

// dockerClient is one connection to the proxy of the sandbox's Docker engine, though any process inside can make one. The proxy
// answers the registry API itself. All else takes the way that it would have taken without a proxy. Requests come one at a time.
type dockerClient struct {
	*Gateway
	ctx  context.Context
	conn *link.Conn
	// tunnel is where CONNECT has led, if anywhere.
	tunnel endpoint
	secure bool
	// origin is the way out that the last request took.
	origin *origin
	// routed ends when the decision of the last reach no longer holds.
	routed context.Context
}

// origin stands for the connection that a program would have made.
type origin struct {
	to      endpoint
	handler http.Handler
	close   func()
}

func (g *Gateway) serveDocker(ctx context.Context, conn *link.Conn) {
	c := &dockerClient{Gateway: g, ctx: ctx, conn: conn}
	c.serve(conn)
}

// serve returns when the connection has ended, and so have its handlers.
func (c *dockerClient) serve(conn net.Conn) {
	var handlers sync.WaitGroup
	proxy.ServeConn(conn, &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handlers.Add(1)
			defer handlers.Done()
			c.serveRequest(w, r)
		}),
		MaxHeaderBytes: 128 << 10, ReadHeaderTimeout: headTimeout, IdleTimeout: 10 * time.Minute,
		ErrorLog: log.New(io.Discard, "", 0), BaseContext: func(net.Listener) context.Context { return c.ctx },
		DisableGeneralOptionsHandler: true,
	})
	handlers.Wait()
	c.closeOrigin()
}

func (c *dockerClient) serveRequest(w http.ResponseWriter, r *http.Request) {
	to, inTunnel := c.tunnel, c.tunnel != endpoint{}
	if !inTunnel {
		var ok bool
		switch to, ok = parseEndpoint(r.URL.Host, httpPort); {
		case r.Method == http.MethodGet && r.RequestURI == netplan.LoopbackPath:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(c.loopbackPorts())
			return
		case ok && r.Method == http.MethodConnect && r.URL.Port() != "":
			c.openTunnel(w, to)
			return
		case !ok || r.URL.Scheme != "http":
			http.Error(w, "Glassroom's proxy for Docker takes CONNECT HOST:PORT, or an http:// URL.", http.StatusBadRequest)
			return
		}
	}
	named, ok := parseEndpoint(r.Host, to.port)
	// Docker's starter relays a port of loopback without knowing which name its client used.
	if ok && (named == to || named.isLoopback() && to.isLoopback() && named.port == to.port) && registry.IsAPI(r) {
		name := imagename.Name{Host: named.host, Port: named.port}
		if (&url.URL{Host: r.Host}).Port() == "" && (to.port == httpPort || to.port == httpsPort) {
			name.Port = 0
		}
		c.registry.Serve(w, r, name.Registry())
		return
	}
	c.forward(w, r, to)
}

// loopbackPorts leaves out those that the policy gives another use inside.
func (g *Gateway) loopbackPorts() []uint16 {
	n, ports := &g.config.Policy.Network, []uint16{}
	for _, name := range g.registry.Known() {
		taken := slices.Contains(n.Forward, name.Port) || n.LocalhostPorts()[name.Port] != "" ||
			slices.ContainsFunc(n.Publish, func(published policy.PortMap) bool { return published.Inside == name.Port })
		if name.IsLoopback() && name.Port != 0 && !taken {
			ports = append(ports, name.Port)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

func (c *dockerClient) openTunnel(w http.ResponseWriter, to endpoint) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Time{})
	if _, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return
	}
	if c.isUnread(to) {
		c.passUnread(buffered.Reader, to)
		return
	}
	inner := &dockerClient{Gateway: c.Gateway, ctx: c.ctx, conn: c.conn, tunnel: to}
	stream := net.Conn(sniff.Conn{Conn: c.conn, Reader: buffered.Reader})
	_ = conn.SetDeadline(time.Now().Add(headTimeout))
	if inner.secure = sniff.IsTLS(buffered.Reader); inner.secure {
		secure := tls.Server(stream, &tls.Config{
			SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
			GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return c.certificate(hello.ServerName, to) },
		})
		if secure.HandshakeContext(c.ctx) != nil {
			return
		}
		stream = secure
	} else if buffered.Reader.Buffered() > 0 && !sniff.MayBeHTTP(buffered.Reader) {
		_ = conn.SetDeadline(time.Time{})
		c.passUnread(buffered.Reader, to)
		return
	}
	_ = conn.SetDeadline(time.Time{})
	inner.serve(stream)
}

func (g *Gateway) certificate(serverName string, to endpoint) (*tls.Certificate, error) {
	switch {
	case to.host == "localhost" && serverName == "":
		return g.authority.Leaf("127.0.0.1") // a client names no server when it has dialled an address
	case to.isLoopback() && serverName == "localhost":
		return g.authority.Leaf(serverName)
	}
	if err := sniff.CheckName(serverName, to.host); err != nil {
		g.block("tls", to.String(), refusal(err.Error()))
		return nil, err
	}
	return g.authority.Leaf(to.host)
}

// isUnread reports whether the policy lets a program reach a host, which is no registry of ours, without reading what it sends.
func (g *Gateway) isUnread(to endpoint) bool {
	r := g.routing.Load()
	c := r.rules.Connect(to.host, to.port)
	if c.Verdict == policy.Deny || to.isLoopback() || r.inspects(c) {
		return false
	}
	return !slices.ContainsFunc(append(g.registry.Known(), imagename.Name{Host: imagename.Hub}), func(name imagename.Name) bool {
		return name.Covers(imagename.Name{Host: to.host, Port: to.port})
	})
}

// reach does what a program's lookup and connection would, and records them. Unless it denies, call the function at the end.
func (c *dockerClient) reach(to endpoint) (*routing, policy.Connection, func()) {
	addr, notAddress := netip.ParseAddr(to.host)
	if notAddress != nil && to.host != "localhost" && !c.lookup(to.host, "A") {
		d := c.routing.Load().rules.Lookup(to.host)
		if d.Verdict != policy.Deny {
			d = refusal("its name gets no answer")
		}
		return nil, policy.Connection{Decision: d}, nil
	}
	named := notAddress != nil
	if !named {
		to.host, named = c.host(addr)
	}
	ctx, r, route, done := c.route(to.host, to.port)
	switch {
	case c.Gateway.ctx.Err() != nil:
		route.Decision = refusal(cutReason)
	case to.isLoopback(), to.port == dnsPort:
		route.Decision = refusal("Docker's proxy leads neither back into the sandbox nor to a DNS server")
	case !named && (dns.Pool.Contains(addr) || netplan.Subnet.Contains(addr)):
		route.Decision = refusal("no allowed name has this address")
	}
	if route.Verdict == policy.Deny {
		done()
		c.block("tcp", to.String(), route.Decision)
		return nil, route, nil
	}
	stop := context.AfterFunc(ctx, c.conn.Abort)
	c.routed = ctx
	return r, route, func() { stop(); done() }
}

// passUnread treats a tunnel, of which nothing has been consumed, as the gateway treats any connection.
func (c *dockerClient) passUnread(in *bufio.Reader, to endpoint) {
	r, route, done := c.reach(to)
	if route.Verdict == policy.Deny {
		c.conn.Abort()
		return
	}
	defer done()
	switch {
	case r.inspects(route):
		r.proxy.Serve(c.routed, sniff.Conn{Conn: c.conn, Reader: in}, route)
	case route.Port == httpPort || route.Port == httpsPort:
		c.passWeb(c.routed, r, c.conn, in, route)
	default:
		server := c.connect(c.routed, route, r.dialer.Direct)
		if server == nil {
			c.conn.Abort()
			return
		}
		defer server.Close()
		c.relayChecked(c.conn, in, server, route)
	}
}

// forward hands a request to the code that serves every inspected connection.
func (c *dockerClient) forward(w http.ResponseWriter, r *http.Request, to endpoint) {
	if c.origin == nil || c.origin.to != to {
		c.closeOrigin()
		routing, route, done := c.reach(to)
		if route.Verdict == policy.Deny {
			sentence := fmt.Sprintf("Glassroom refused to connect to %s: %s (%s).", to, route.Reason, route.Rule)
			if c.config.Hint != nil {
				sentence += " " + c.config.Hint(route.Rule, to.String())
			}
			http.Error(w, sentence, http.StatusForbidden)
			return
		}
		c.origin = &origin{to: to, handler: routing.proxy.Handler(c.routed, route, c.secure), close: done}
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(c.routed, cancel)()
	c.origin.handler.ServeHTTP(w, r.WithContext(ctx))
}

func (c *dockerClient) closeOrigin() {
	if c.origin != nil {
		c.origin.close()
		c.origin = nil
	}
}
