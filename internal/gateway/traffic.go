package gateway

import (
	"bufio"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/dns"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/link"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	dnsPort   = 53
	httpPort  = 80
	httpsPort = 443
	cutReason = "the run's network has been cut"
)

// traffic is the gateway as its link sees it.
type traffic struct{ *Gateway }

func refusal(reason string) policy.Decision {
	return policy.Decision{Rule: policy.DefaultRule, Reason: reason}
}

// block records a connection that was refused.
func (g *Gateway) block(protocol, target string, why policy.Decision) {
	g.config.Events.Record(audit.Event{
		Kind: audit.NetConnect, Verdict: audit.Blocked, Target: target, Protocol: protocol, Rule: why.Rule, Reason: why.Reason,
	})
}

// host returns the name that addr stands for, or else addr itself.
func (g *Gateway) host(addr netip.Addr) (host string, named bool) {
	if name, ok := g.dns.Names.Name(addr); ok {
		return name, true
	}
	return addr.String(), false
}

// UDP answers DNS at any address, since programs may bring their own servers.
func (t traffic) UDP(to netip.AddrPort, payload []byte) ([]byte, bool) {
	if to.Port() == dnsPort {
		if reply := t.dns.Answer(payload); reply != nil {
			return reply, true
		}
	}
	host, _ := t.host(to.Addr())
	reason := "UDP never leaves the sandbox"
	if to.Port() == httpsPort {
		reason = "QUIC never leaves the sandbox; clients fall back to TCP"
	}
	t.block("udp", fmt.Sprintf("%s:%d", host, to.Port()), refusal(reason))
	return nil, false
}

func (t traffic) Refused(protocol uint8, to netip.Addr) {
	host, _ := t.host(to)
	if protocol == 1 {
		t.block("icmp", host, refusal("ICMP never leaves the sandbox"))
		return
	}
	t.block(fmt.Sprintf("ip/%d", protocol), host, refusal("only whole TCP packets leave the sandbox"))
}

func (t traffic) TCP(attempt *link.Attempt) {
	if !t.enter() {
		attempt.Refuse()
		return
	}
	defer t.active.Done()

	addr, port := attempt.To.Addr(), attempt.To.Port()
	host, named := t.host(addr)
	ctx, r, c, done := t.route(host, port)
	defer done()
	c.Host, c.Port = host, port
	switch {
	case attempt.TooMany:
		c.Decision = refusal(fmt.Sprintf("the sandbox has %d connections open already", link.MaxConnections))
	case t.ctx.Err() != nil:
		c.Decision = refusal(cutReason)
	case port == dnsPort:
		t.accept(ctx, attempt, func(conn *link.Conn) { t.dns.ServeTCP(conn) })
		return
	case t.registry != nil && addr == netplan.Gateway && port == netplan.RegistryPort:
		t.accept(ctx, attempt, func(conn *link.Conn) { t.serveDocker(ctx, conn) })
		return
	case !named && fault.Off("bare-addresses"):
		c.Verdict, c.Address = policy.Allow, addr
	case !named && (dns.Pool.Contains(addr) || netplan.Subnet.Contains(addr)):
		c.Decision = refusal("no allowed name has this address")
	}
	switch {
	case c.Verdict == policy.Deny:
		t.block("tcp", upstream.HostPort(c), c.Decision)
		attempt.Refuse()
	case r.inspects(c):
		t.accept(ctx, attempt, func(conn *link.Conn) { r.proxy.Serve(ctx, conn, c) })
	case port == httpPort || port == httpsPort:
		t.accept(ctx, attempt, func(conn *link.Conn) { t.passWeb(ctx, r, conn, bufio.NewReader(conn), c) })
	default:
		t.passTCP(ctx, r, attempt, c)
	}
}

// accept runs serve on the connection, which it ends early if ctx ends.
func (g *Gateway) accept(ctx context.Context, attempt *link.Attempt, serve func(*link.Conn)) {
	conn, err := attempt.Accept()
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Abort)()
	serve(conn)
}

// lookup decides and records a DNS query.
func (g *Gateway) lookup(name, kind string) bool {
	r := g.routing.Load()
	decision := r.rules.Lookup(name)
	switch host, _ := hostname.Canonical(name); {
	case g.config.Secrets.DecoysIn(name, name):
		decision = policy.Decision{Rule: "guard.decoys", Reason: "the name contains a decoy credential"}
	case g.ctx.Err() != nil:
		decision = refusal(cutReason)
	case decision.Verdict != policy.Deny && host != name:
		decision = refusal("not a host name")
	case g.isRegistryLookup(name, decision):
		decision = policy.Decision{Verdict: policy.Allow, Rule: "docker.engine"}
	}
	allowed := decision.Verdict != policy.Deny || fault.Off("dns")
	if g.lookups.isNew(name, kind, g.config.Now()) {
		event := audit.Event{
			Kind: audit.DNSQuery, Verdict: audit.Blocked, Target: name, Query: kind, Rule: decision.Rule, Reason: decision.Reason,
		}
		if allowed {
			event.Verdict = audit.Allowed
		}
		g.config.Events.Record(event)
	}
	if allowed && r.proxy != nil {
		r.proxy.Warm()
	}
	return allowed
}

// lookups tells one attempt to find a host from the next. A resolver asks for
// A, AAAA and HTTPS records together, and that is one event, not three.
type lookups struct {
	mu     sync.Mutex
	recent map[string]lookup
}

type lookup struct {
	at    time.Time
	kinds []string
}

func (l *lookups) isNew(name, kind string, now time.Time) bool {
	const (
		together = time.Second
		maxNames = 256
	)
	if kind != "A" && kind != "AAAA" && kind != "HTTPS" {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.recent[name]
	if now.Sub(last.at) < together && !slices.Contains(last.kinds, kind) {
		l.recent[name] = lookup{last.at, append(last.kinds, kind)}
		return false
	}
	if l.recent == nil || len(l.recent) >= maxNames {
		l.recent = map[string]lookup{}
	}
	l.recent[name] = lookup{now, []string{kind}}
	return true
}
