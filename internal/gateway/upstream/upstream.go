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
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/glassroom-sandbox/glassroom/policy"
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

// AddressError says that the policy refuses the address a name resolves to.
// The Decision's reason gives the address, so it is for the record only.
type AddressError struct {
	Host     string
	Decision policy.Decision
}

func (e *AddressError) Error() string {
	return e.Host + " resolves to an address that the policy does not allow"
}

// HostPort returns where a connection goes, as host:port.
func HostPort(c policy.Connection) string {
	return net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port)))
}

// Dialer makes the connections that the policy has allowed.
type Dialer struct {
	network     Network
	roots       *Roots
	proxy       httpproxy.Config
	chooseProxy func(*url.URL) (*url.URL, error)

	mu      sync.Mutex
	checked map[string]time.Time // when each host:port last passed CheckProxied
}

// NewDialer returns a Dialer. It does no I/O.
func NewDialer(network Network, proxy httpproxy.Config, roots *Roots) *Dialer {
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
	return &Dialer{network: network, roots: roots, proxy: proxy, chooseProxy: proxy.ProxyFunc(), checked: map[string]time.Time{}}
}

// Direct connects to t without a proxy.
func (d *Dialer) Direct(ctx context.Context, t policy.Connection) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addrs := []netip.Addr{t.Address}
	if !t.Address.IsValid() {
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
func (d *Dialer) permitted(t policy.Connection, addrs []netip.Addr) ([]netip.Addr, error) {
	own, err := d.network.OwnAddresses()
	if err != nil {
		return nil, fmt.Errorf("list this host's addresses: %w", err)
	}
	var refusal error = &net.DNSError{Err: "no such host", Name: t.Host, IsNotFound: true}
	var first, second []netip.Addr
	for _, addr := range addrs {
		addr = addr.Unmap()
		switch decision := t.Dial(addr); {
		case decision.Verdict == policy.Deny:
			refusal = &AddressError{t.Host, decision}
		case !t.Private && slices.ContainsFunc(own, func(o netip.Addr) bool { return leadsTo(addr, o) }):
			refusal = &AddressError{t.Host, policy.Decision{
				Rule:   policy.DefaultRule,
				Reason: addr.String() + " is an address of this host, and the rule does not say private: true",
			}}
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

// leadsTo reports whether addr is own, or its NAT64 or 6to4 form.
func leadsTo(addr, own netip.Addr) bool {
	if addr.Is4() || !own.Is4() {
		return addr.WithZone("") == own
	}
	a, o := addr.As16(), own.As4()
	return a == [16]byte{1: 0x64, 0xff, 0x9b, 12: o[0], o[1], o[2], o[3]} ||
		[6]byte(a[:6]) == [6]byte{0x20, 0x02, o[0], o[1], o[2], o[3]}
}

// interfaceAddresses is asked at each dial, since a laptop's addresses change.
func interfaceAddresses() ([]netip.Addr, error) {
	all, err := net.InterfaceAddrs()
	var own []netip.Addr
	for _, a := range all {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	return own, err
}
