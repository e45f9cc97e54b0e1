package gateway

import (
	"context"
	"net/http"
	"net/netip"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Narrowing is what a server's client asks of its sandbox's network, within the policy.
type Narrowing interface {
	// Gate is a policy.Gate.
	Gate(host string, addr netip.Addr) policy.Decision
	// Headers are set on each inspected request to a host, before the policy judges it.
	Headers(host string) http.Header
}

// epoch is the time between two calls of Narrow. Its connections end with it.
type epoch struct {
	narrowing Narrowing // nil in the first
	ctx       context.Context
	end       context.CancelFunc
}

// isNarrowed reports whether a client has restricted the network. A narrowing that denies nothing can say so with IsOpen.
func (e *epoch) isNarrowed() bool {
	open, says := e.narrowing.(interface{ IsOpen() bool })
	return e.narrowing != nil && (!says || !open.IsOpen())
}

func (g *Gateway) newEpoch(n Narrowing) *epoch {
	e := &epoch{narrowing: n}
	e.ctx, e.end = context.WithCancel(g.ctx)
	return e
}

// Narrow replaces the narrowing, and drops the connections made under the last.
func (g *Gateway) Narrow(n Narrowing) {
	last := g.epoch.Swap(g.newEpoch(n))
	g.routing.Load().forgetOrigins()
	last.end()
}

func (g *Gateway) gate(host string, addr netip.Addr) policy.Decision {
	if n := g.epoch.Load().narrowing; n != nil {
		return n.Gate(host, addr)
	}
	return policy.Decision{Verdict: policy.Allow}
}

// stored is nil unless the narrowing has secrets.
func (g *Gateway) stored() secrets.Stored {
	stored, _ := g.epoch.Load().narrowing.(secrets.Stored)
	return stored
}

func (g *Gateway) headers(host string) http.Header {
	if n := g.epoch.Load().narrowing; n != nil {
		return n.Headers(host)
	}
	return nil
}
