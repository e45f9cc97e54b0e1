// Package proxy reads a sandbox's connections as HTTP, puts each request to the
// policy, and sends on those that pass. It ends TLS with the run's own CA, and
// never copies bytes that it has not parsed to an origin, except inside a
// WebSocket. It runs on the host; both clients and origins are hostile.
package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/budget"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/ca"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/quota"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/schema"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/sniff"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	maxHeader   = 128 << 10
	maxRequests = 1024 // under way at once
	// headTimeout is how long a client may take over a handshake or a request's head.
	headTimeout = time.Minute
	// greetingTimeout is for ports on which a client may be waiting, in vain,
	// for the server of another protocol to speak first.
	greetingTimeout = 10 * time.Second
	clientIdle      = 10 * time.Minute

	notHTTP = "not HTTP, which is all that passes on an inspected port"
)

// Config is what a Proxy needs. Secrets, Budget, Approver and Screen may be nil.
type Config struct {
	Policy    *policy.Policy
	Rules     *policy.Rules
	Events    event.Sink
	Now       func() time.Time
	Authority *ca.Authority
	Dialer    *upstream.Dialer
	Roots     *upstream.Roots
	Rates     *quota.Rates
	Upload    *quota.Upload
	Secrets   *secrets.Broker
	Budget    *budget.Budget
	Approver  *approval.Queue
	Screen    *scrub.Screen
	// Headers returns what to set on each request to a host.
	Headers func(host string) http.Header
	// Stored returns the secrets of a server's client, or nil.
	Stored func() secrets.Stored
	// Hint, if set, returns a sentence to follow a rule's refusal of a request to a host and port.
	Hint func(rule, hostPort string) string
	// Before, if set, is the sandbox's proxy under its earlier rules. What either learns from replies counts for both.
	Before *Proxy
}

// Proxy serves the inspected connections of one sandbox.
type Proxy struct {
	Config
	schemas     map[string]*schema.Schema
	origins     *origins
	learned     *learned
	linkSources map[string]bool
	warm        sync.Once
	// checking lets few bodies be parsed at once, since each swells as it is.
	checking chan struct{}
	// inMemory is how many bytes of bodies are in memory to be checked.
	inMemory atomic.Int64
	// running is read-locked by each request, so that Close can wait for them.
	running  sync.RWMutex
	closed   bool
	requests atomic.Int64
}

// New returns a Proxy. It fails if a schema that the policy names is unusable.
func New(config Config) (*Proxy, error) {
	p := &Proxy{
		Config: config, schemas: map[string]*schema.Schema{}, linkSources: linkSources(config.Policy), checking: make(chan struct{}, 2),
	}
	if p.learned = new(learned); config.Before != nil {
		p.learned = config.Before.learned
	}
	for i, host := range config.Policy.Network.Allow {
		for j, rule := range host.Requests {
			for _, file := range []string{rule.BodySchema, rule.ResponseSchema} {
				if file == "" || p.schemas[file] != nil {
					continue
				}
				var err error
				if p.schemas[file], err = schema.Load(file); err != nil {
					return nil, fmt.Errorf("network.allow[%d].requests[%d]: %w", i, j, err)
				}
			}
		}
	}
	p.origins = &origins{rules: config.Rules, dialer: config.Dialer, roots: config.Roots, transports: map[way]*http.Transport{}}
	return p, nil
}

// Warm starts the slow work that the first request would otherwise wait for.
func (p *Proxy) Warm() {
	p.warm.Do(func() { go p.Roots.Pool() })
}

// ForgetOrigins makes later requests dial anew.
func (p *Proxy) ForgetOrigins() { p.origins.close() }

// Close waits for the requests under way, whose contexts must have ended.
func (p *Proxy) Close() {
	p.running.Lock()
	p.closed = true
	p.running.Unlock()
	p.origins.close()
}

// client is one connection from the sandbox.
type client struct {
	*Proxy
	ctx    context.Context
	route  policy.Connection
	secure bool
	// unparsed is set while bytes have been read that are not yet a request.
	unparsed atomic.Bool
}

// Serve serves conn, which the policy has routed, until it or ctx ends.
func (p *Proxy) Serve(ctx context.Context, conn net.Conn, route policy.Connection) {
	c := &client{Proxy: p, ctx: ctx, route: route}
	web := route.Port == 80 || route.Port == 443
	timeout := greetingTimeout
	if web {
		timeout = headTimeout
	}
	_ = conn.SetDeadline(time.Now().Add(timeout))
	in := bufio.NewReader(conn)
	if _, err := in.Peek(1); err != nil {
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && !web {
			c.refuse("tcp", notHTTP)
		} else {
			c.record("tcp", audit.Event{})
		}
		return
	}
	done := make(chan struct{})
	conn = &watchedConn{sniff.Conn{Conn: conn, Reader: in}, sync.OnceFunc(func() { close(done) })}
	switch {
	case sniff.IsTLS(in):
		secure, ok := c.handshake(conn)
		if !ok {
			return
		}
		conn, c.secure = secure, true
	case sniff.MayBeHTTP(in):
		c.record("tcp", audit.Event{})
	default:
		c.refuse("tcp", notHTTP)
		return
	}
	_ = conn.SetDeadline(time.Time{})
	_ = c.server().Serve(&oneConn{conn: conn, done: done})
	if c.unparsed.Load() && ctx.Err() == nil {
		c.refuse("tcp", notHTTP)
	}
}

// Handler is Serve for a connection whose TLS, if it has any, the caller has ended, and whose requests the caller reads.
func (p *Proxy) Handler(ctx context.Context, route policy.Connection, secure bool) http.Handler {
	c, protocol := &client{Proxy: p, ctx: ctx, route: route, secure: secure}, "tcp"
	if secure {
		protocol = "tls"
	}
	c.record(protocol, audit.Event{})
	return c
}

// ServeConn has server speak HTTP/1 on conn, until the server or a handler closes it.
func ServeConn(conn net.Conn, server *http.Server) {
	done := make(chan struct{})
	_ = server.Serve(&oneConn{conn: &watchedConn{conn, sync.OnceFunc(func() { close(done) })}, done: done})
}

func (c *client) record(protocol string, event audit.Event) {
	event.Kind, event.Target, event.Protocol = audit.NetConnect, upstream.HostPort(c.route), protocol
	if event.Verdict == "" {
		if c.route.Verdict == policy.Ask {
			return // Nothing is allowed yet. The requests have their own events.
		}
		event.Verdict, event.Rule = audit.Allowed, c.route.Rule
	}
	c.Events.Record(event)
}

func (c *client) refuse(protocol, reason string) {
	c.record(protocol, audit.Event{Verdict: audit.Blocked, Rule: c.route.Rule, Reason: reason})
}

func (c *client) handshake(conn net.Conn) (*tls.Conn, bool) {
	var wrongName error
	secure := tls.Server(conn, &tls.Config{
		NextProtos:             []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true,
		// Small records help on a lossy network, which the link is not.
		DynamicRecordSizingDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if wrongName = sniff.CheckName(hello.ServerName, c.route.Host); wrongName != nil {
				return nil, wrongName
			}
			return c.Authority.Leaf(c.route.Host)
		},
	})
	switch err := secure.HandshakeContext(c.ctx); {
	case wrongName != nil:
		c.refuse("tls", wrongName.Error())
	case err != nil:
		reason := fmt.Sprintf("the TLS handshake failed (%.200v); a program that pins certificates needs inspect: false", err)
		c.record("tls", audit.Event{Outcome: audit.Failed, Reason: reason})
	default:
		c.record("tls", audit.Event{})
		return secure, true
	}
	return nil, false
}

func (c *client) server() *http.Server {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(c.secure)
	protocols.SetUnencryptedHTTP2(!c.secure)
	return &http.Server{
		Handler:           c,
		Protocols:         protocols,
		HTTP2:             &http.HTTP2Config{MaxReadFrameSize: 64 << 10},
		MaxHeaderBytes:    maxHeader,
		ReadHeaderTimeout: headTimeout,
		IdleTimeout:       clientIdle,
		ErrorLog:          log.New(io.Discard, "", 0),
		BaseContext:       func(net.Listener) context.Context { return c.ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateActive || state == http.StateIdle {
				c.unparsed.Store(state == http.StateActive)
			}
		},
		DisableGeneralOptionsHandler: true,
	}
}

// watchedConn says when it is closed, whether by the server or by a handler
// that has taken it over.
type watchedConn struct {
	net.Conn
	closed func()
}

func (w *watchedConn) Close() error {
	defer w.closed()
	return w.Conn.Close()
}

// oneConn is a listener with one connection, which lasts until that is done.
type oneConn struct {
	conn     net.Conn
	accepted bool
	done     <-chan struct{}
}

func (l *oneConn) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }
