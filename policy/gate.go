package policy

import "net/netip"

// Gate is a further check on the hosts that a policy lets through. addr is the
// zero Addr while the host's address is not known. A Gate can only deny.
type Gate func(host string, addr netip.Addr) Decision

// Behind returns rules whose lookups, connections and dials must also pass gate.
func (r *Rules) Behind(gate Gate) *Rules {
	gated := *r
	gated.gate = gate
	return &gated
}

// gated returns the gate's denial, if there is one.
func (r *Rules) gated(host string, addr netip.Addr) (Decision, bool) {
	if r.gate == nil {
		return Decision{}, false
	}
	d := r.gate(host, destination(addr))
	return deny(d.Rule, d.Reason), !d.Allowed()
}
