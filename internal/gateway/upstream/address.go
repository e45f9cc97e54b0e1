package upstream

import (
	"net"
	"net/netip"
	"slices"
	"sync"
)

// class says who may reach an address.
type class int

const (
	// forbidden addresses are reached only if the policy spells them out.
	forbidden class = iota
	// private addresses need a rule that says `private`.
	private
	public
)

type addressRange struct {
	prefix netip.Prefix
	class  class
	what   string
}

// ranges follows IANA's special-purpose address registries, and adds the
// metadata services of the large clouds. The first match decides.
var ranges = sync.OnceValue(func() (table []addressRange) {
	add := func(c class, what string, prefixes ...string) {
		for _, p := range prefixes {
			table = append(table, addressRange{netip.MustParsePrefix(p), c, what})
		}
	}
	add(forbidden, "a cloud metadata address", "169.254.169.254/32", "100.100.100.200/32", "168.63.129.16/32",
		"192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128")
	add(forbidden, "a link-local address", "169.254.0.0/16", "fe80::/10")
	add(forbidden, "a multicast address", "224.0.0.0/4", "ff00::/8")
	add(forbidden, "a reserved address", "0.0.0.0/8", "255.255.255.255/32", "2001::/32", "64:ff9b:1::/48")
	add(private, "a loopback address", "127.0.0.0/8", "::1/128")
	add(private, "a private address", "10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16",
		"192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24",
		"240.0.0.0/4", "fc00::/7", "fec0::/10", "2001::/23", "2001:db8::/32", "3fff::/20")
	add(public, "", "0.0.0.0/0", "2000::/3")
	return table
})

// classify judges addr, given the addresses of this host.
func classify(addr netip.Addr, own []netip.Addr) (class, string) {
	addr = addr.WithZone("")
	inner := embedded(addr)
	for _, r := range ranges() {
		if !r.prefix.Contains(inner) {
			continue
		}
		if r.class == public && (slices.Contains(own, addr) || slices.Contains(own, inner)) {
			return private, "an address of this host"
		}
		return r.class, r.what
	}
	return forbidden, "a reserved address"
}

// embedded returns the IPv4 address at which a mapped, NAT64 or 6to4 address
// ends, and any other address unchanged.
func embedded(addr netip.Addr) netip.Addr {
	b := addr.As16()
	switch {
	case [12]byte(b[:12]) == [12]byte{0, 0x64, 0xff, 0x9b}:
		return netip.AddrFrom4([4]byte(b[12:]))
	case b[0] == 0x20 && b[1] == 0x02:
		return netip.AddrFrom4([4]byte(b[2:6]))
	}
	return addr.Unmap()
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
