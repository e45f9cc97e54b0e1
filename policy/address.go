package policy

import (
	"fmt"
	"net/netip"
	"sync"
)

type addressClass int

const (
	// unreachable addresses name no single machine.
	unreachable addressClass = iota
	// sensitive addresses are link-local, or serve a cloud's credentials.
	sensitive
	private
	public
)

type addressRange struct {
	prefix netip.Prefix
	class  addressClass
}

// specialRanges is searched in order. IPv6 outside 2000::/3 is never public.
var specialRanges = sync.OnceValue(func() (ranges []addressRange) {
	add := func(class addressClass, prefixes ...string) {
		for _, prefix := range prefixes {
			ranges = append(ranges, addressRange{netip.MustParsePrefix(prefix), class})
		}
	}
	add(unreachable, "0.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32", "::/128", "ff00::/8")
	add(sensitive, "169.254.0.0/16", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.0/24",
		"fe80::/10", "fd00:ec2::/32", "fd20:ce::254/128")
	add(private, "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "192.0.2.0/24",
		"192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "240.0.0.0/4",
		"2001::/23", "2001:db8::/32", "3fff::/20")
	add(public, "0.0.0.0/0", "2000::/3")
	add(private, "::/0")
	return ranges
})

// destination returns the IPv4 address that a mapped, NAT64 or 6to4 address
// leads to, and any other address as it is.
func destination(addr netip.Addr) netip.Addr {
	addr = addr.WithZone("").Unmap()
	b := addr.As16()
	switch {
	case !addr.Is6():
	case [12]byte(b[:12]) == [12]byte{0, 0x64, 0xff, 0x9b}:
		return netip.AddrFrom4([4]byte(b[12:]))
	case b[0] == 0x20 && b[1] == 0x02:
		return netip.AddrFrom4([4]byte(b[2:6]))
	}
	return addr
}

func classify(addr netip.Addr) addressClass {
	addr = destination(addr)
	for _, r := range specialRanges() {
		if r.prefix.Contains(addr) {
			return r.class
		}
	}
	return unreachable
}

// Dial decides whether the connection may go to addr, an address that its host
// resolved to. Link-local and cloud metadata addresses pass only where the
// policy spells the address out.
func (c Connection) Dial(addr netip.Addr) Decision {
	if c.Verdict == Deny || c.rules == nil {
		return deny(c.Rule, c.Reason)
	}
	if rule, denied := c.rules.deniedAddress(addr, c.Port); denied {
		return deny(rule, fmt.Sprintf("its address %s is in network.deny", addr))
	}
	if d, denied := c.rules.gated(c.Host, addr); denied {
		return d
	}
	class := classify(addr)
	switch {
	case class == unreachable:
		return deny(DefaultRule, fmt.Sprintf("%s is not the address of one machine", addr))
	case class == public, addr.Unmap() == c.Address && c.spelledOut:
	case class == sensitive:
		return deny(DefaultRule, fmt.Sprintf("%s is a link-local or cloud metadata address", addr))
	case !c.Private:
		return deny(DefaultRule, fmt.Sprintf("%s is a private address, and the rule does not say private: true", addr))
	}
	return c.Decision
}
