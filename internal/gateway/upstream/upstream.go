// Package upstream makes the gateway's connections to the real network. It
// resolves a name, checks the addresses, and dials only those it checked. It
// runs on the host and is given only hosts that the policy allows.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"
)

const (
	dialTimeout = 30 * time.Second
	// stagger is how long one address gets before the next is tried beside it.
	stagger = 250 * time.Millisecond
	// maxAddresses is how many of a name's addresses are tried.
	maxAddresses = 8
)

// Network is the real network. Tests replace its parts; nil is the host's own.
type Network struct {
	Resolve      func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial         func(ctx context.Context, address string) (net.Conn, error)
	OwnAddresses func() ([]netip.Addr, error)
}

// Target is an allowed destination.
type Target struct {
	Host string
	Port uint16
	// Fixed, if valid, is an address that the policy spells out. It is dialled
	// without a lookup or a check.
	Fixed netip.Addr
	// Private lets Host resolve to a private or loopback address.
	Private bool
}

func (t Target) String() string { return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port))) }

// AddressError says that a name resolves only to addresses it may not reach.
// Its text does not give the address, since the workload reads it.
type AddressError struct {
	Host string
	What string // such as "a loopback address"
	// Private says that a rule with `private: true` would allow it.
	Private bool
}

func (e *AddressError) Error() string { return e.Host + " resolves to " + e.What }

// Dialer connects to targets.
type Dialer struct {
	network Network
	proxies *proxies
	roots   *Roots
}

// NewDialer returns a Dialer. It does no I/O.
func NewDialer(network Network, proxy ProxySettings, roots *Roots) *Dialer {
	if network.Resolve == nil {
		network.Resolve = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	if network.Dial == nil {
		network.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	if network.OwnAddresses == nil {
		network.OwnAddresses = interfaceAddresses
	}
	return &Dialer{network: network, proxies: newProxies(proxy), roots: roots}
}

// Direct connects to t without a proxy.
func (d *Dialer) Direct(ctx context.Context, t Target) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addrs := []netip.Addr{t.Fixed}
	if !t.Fixed.IsValid() {
		found, err := d.network.Resolve(ctx, t.Host)
		if err != nil {
			return nil, err
		}
		if addrs, err = d.permitted(t, found); err != nil {
			return nil, err
		}
	}
	return d.race(ctx, addrs[:min(len(addrs), maxAddresses)], t.Port)
}

// permitted returns those of addrs that t may reach, with the families taking
// turns so that a broken one costs little. It returns an error if none is left.
func (d *Dialer) permitted(t Target, addrs []netip.Addr) ([]netip.Addr, error) {
	own, err := d.network.OwnAddresses()
	if err != nil {
		return nil, fmt.Errorf("list this host's addresses: %w", err)
	}
	var refusal error = &net.DNSError{Err: "no such host", Name: t.Host, IsNotFound: true}
	var first, second []netip.Addr
	for _, addr := range addrs {
		addr = addr.Unmap()
		switch c, what := classify(addr, own); {
		case c == forbidden || c == private && !t.Private:
			refusal = &AddressError{Host: t.Host, What: what, Private: c == private}
		case len(first) == 0 || first[0].Is4() == addr.Is4():
			first = append(first, addr)
		default:
			second = append(second, addr)
		}
	}
	if len(first) == 0 {
		return nil, refusal
	}
	var out []netip.Addr
	for i := range max(len(first), len(second)) {
		for _, family := range [][]netip.Addr{first, second} {
			if i < len(family) {
				out = append(out, family[i])
			}
		}
	}
	return out, nil
}

// race returns the first connection that any of addrs accepts.
func (d *Dialer) race(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, error) {
	type result struct {
		conn net.Conn
		err  error
	}
	results := make(chan result)
	decided := make(chan struct{})
	defer close(decided)
	var errs []error
	for started := 0; len(errs) < len(addrs); {
		var next <-chan time.Time
		if started < len(addrs) {
			go func(to netip.AddrPort) {
				conn, err := d.network.Dial(ctx, to.String())
				select {
				case results <- result{conn, err}:
				case <-decided:
					if err == nil {
						conn.Close()
					}
				}
			}(netip.AddrPortFrom(addrs[started], port))
			started++
			next = time.After(stagger)
		}
		select {
		case r := <-results:
			if r.err == nil {
				return r.conn, nil
			}
			errs = append(errs, r.err)
		case <-next:
		}
	}
	return nil, errors.Join(errs...)
}
