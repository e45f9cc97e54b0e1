package gateway

import (
	"context"
	"reflect"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/proxy"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// routing is the rules between two calls of Steer, and what carries traffic by them.
type routing struct {
	rules   *policy.Rules
	secrets *secrets.Broker
	stored  func() secrets.Stored
	// These are nil when the rules let nothing out.
	roots  *upstream.Roots
	dialer *upstream.Dialer
	proxy  *proxy.Proxy
	// before is the last one with a proxy, which may still have connections.
	before *routing
}

func letsOut(p *policy.Policy) bool {
	return len(p.Network.Allow) > 0 || p.Network.Unlisted == policy.UnlistedAsk
}

func (g *Gateway) newRouting(p *policy.Policy, rules *policy.Rules, broker *secrets.Broker) (r *routing, err error) {
	c := &g.config
	r = &routing{rules: rules.Behind(g.gate), secrets: broker, stored: g.stored}
	var before *proxy.Proxy
	if last := g.routing.Load(); last != nil && last.proxy != nil {
		r.before, before = last, last.proxy
	} else if !letsOut(p) {
		return r, nil
	}
	if r.roots, err = upstream.NewRoots(c.Upstream.RootFile, p.Network.CA); err != nil {
		return nil, err
	}
	r.dialer = upstream.NewDialer(c.Network, c.Upstream.Proxy, r.roots)
	r.proxy, err = proxy.New(proxy.Config{
		Policy: p, Rules: r.rules, Events: c.Events, Now: c.Now,
		Authority: g.authority, Dialer: r.dialer, Roots: r.roots, Rates: &g.rates, Upload: g.upload,
		Secrets: broker, Budget: c.Budget, Approver: c.Approver, Screen: c.Screen, Headers: g.headers, Stored: g.stored,
		Hint: c.Hint, Before: before,
	})
	return r, err
}

// inspects reports whether a connection is read as HTTP. A settings file or a server's client may bind a secret to it too.
func (r *routing) inspects(c policy.Connection) bool {
	return c.Inspect || !c.NeverInspect && (r.secrets.Bound(c.Host, c.Port) || secrets.HasStored(r.stored(), c.Host))
}

func (r *routing) forgetOrigins() {
	for ; r != nil && r.proxy != nil; r = r.before {
		r.proxy.ForgetOrigins()
	}
}

// openConnections is the connections that are open, each with what cuts it.
type openConnections struct {
	mu  sync.Mutex
	cut map[*policy.Connection]context.CancelFunc
}

// route decides on a connection. ctx ends when that decision no longer holds. Call done when the connection has ended.
func (g *Gateway) route(host string, port uint16) (ctx context.Context, r *routing, c policy.Connection, done func()) {
	ctx, cut := context.WithCancel(g.epoch.Load().ctx) // taken before the decision, so that no Narrow comes between
	g.open.mu.Lock()
	defer g.open.mu.Unlock()
	r = g.routing.Load()
	c = r.rules.Connect(host, port)
	if c.Verdict == policy.Deny {
		return ctx, r, c, cut
	}
	if g.open.cut == nil {
		g.open.cut = map[*policy.Connection]context.CancelFunc{}
	}
	key := new(c)
	g.open.cut[key] = cut
	return ctx, r, c, func() {
		cut()
		g.open.mu.Lock()
		defer g.open.mu.Unlock()
		delete(g.open.cut, key)
	}
}

// Steer replaces the policy of a Steerable gateway, and cuts the connections that it treats otherwise.
// If one waited for approval and now needs none, it is approved, with via as the place for the record.
// ready is called once the change cannot fail, and before it takes effect.
func (g *Gateway) Steer(p *policy.Policy, rules *policy.Rules, broker *secrets.Broker, via string, ready func()) error {
	next, err := g.newRouting(p, rules, broker)
	if err != nil {
		return err
	}
	ready()
	g.open.mu.Lock()
	defer g.open.mu.Unlock()
	g.routing.Swap(next).forgetOrigins()
	for old, cut := range g.open.cut {
		switch now := next.rules.Connect(old.Host, old.Port); {
		case old.Verdict == policy.Ask && now.Allowed() && now.HTTPOnly == old.HTTPOnly:
			g.config.Approver.Approve(approval.ForHost(upstream.HostPort(now)).Scope, via)
		case now.Verdict != old.Verdict || !reflect.DeepEqual(now.Deciding(), old.Deciding()):
			cut()
		}
	}
	return nil
}
