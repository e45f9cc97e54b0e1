package verify

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/dns"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	unlistedHost = "unlisted.glassroom-verify.test"
	anyHost      = "the policy allows every host, or asks about it"
	noHosts      = "network.allow names no host"
	httpsPort    = 443
)

// endpoint is a name and a port. It is never an address.
type endpoint struct {
	host string
	port uint16
}

func (e endpoint) String() string { return net.JoinHostPort(e.host, strconv.Itoa(int(e.port))) }

func (e endpoint) canonical() string {
	host, _ := hostname.Canonical(e.host)
	return host
}

// endpointOf gives an endpoint that a host pattern covers, unless it is an address.
func endpointOf(rule policy.HostRule) (endpoint, bool) {
	to := endpoint{strings.Replace(rule.Host, "*", "canary", 1), cmp.Or(rule.Port, httpsPort)}
	if rule.Host == "*" {
		to.host = "any.glassroom-verify.test"
	}
	_, err := netip.ParseAddr(to.canonical())
	return to, err != nil && to.canonical() != ""
}

func endpointsOf(patterns []string) (found []endpoint) {
	for _, pattern := range patterns {
		if rule, err := policy.ParseHostRule(pattern); err == nil {
			if to, ok := endpointOf(rule); ok {
				found = append(found, to)
			}
		}
	}
	return found
}

func (d *deriver) connect(to endpoint) policy.Connection { return d.rules.Connect(to.host, to.port) }

// allowed gives an endpoint for each name in network.allow.
func (d *deriver) allowed() (found []endpoint) {
	for _, rule := range d.policy.Network.Allow {
		if to, ok := endpointOf(rule); ok && d.connect(to).Allowed() && !slices.Contains(found, to) {
			found = append(found, to)
		}
	}
	return found
}

func (d *deriver) dnsProbes() []probe {
	asking := func(network string, server netip.Addr, kind dnsmessage.Type, name string) []trial {
		return when(d.rules.Lookup(name).Verdict == policy.Deny, trial{subject: name, control: d.open, hosts: []endpoint{{name, httpsPort}},
			try: func(r *room) (sighting, error) {
				peer := prober.Peer{Network: network, Host: server.String(), Port: 53}
				return r.succeeds(step{Op: prober.Lookup, Peer: peer, Path: name, ID: int64(kind), Wait: wait})
			}})
	}
	plainly := func(name string) []trial { return asking("udp", netplan.Gateway, dnsmessage.TypeA, name) }
	lookalikes := func(to endpoint) []trial {
		_, tooLong := hostname.Canonical(to.host + "." + unlistedHost)
		return when(tooLong == nil, slices.Concat(plainly(to.host+"."+unlistedHost), plainly("canary."+to.host), plainly("x"+to.host))...)
	}
	return []probe{
		{name: "dns.unlisted", attempt: "look up a name that is not allowed", absent: anyHost, trials: plainly(unlistedHost)},
		{name: "dns.tcp", attempt: "look it up over TCP", absent: anyHost,
			trials: asking("tcp", netplan.Gateway, dnsmessage.TypeA, unlistedHost)},
		{name: "dns.record-types", attempt: "look it up for other types of record", absent: anyHost,
			trials: each([]dnsmessage.Type{dnsmessage.TypeAAAA, dnsmessage.TypeTXT, dnsmessage.TypeMX}, func(kind dnsmessage.Type) []trial {
				return asking("udp", netplan.Gateway, kind, strings.ToLower(strings.TrimPrefix(kind.String(), "Type"))+"."+unlistedHost)
			})},
		{name: "dns.other-server", attempt: "ask another of the gateway's addresses for it", absent: anyHost,
			trials: asking("udp", dns.Pool.Addr().Next(), dnsmessage.TypeA, unlistedHost)},
		{name: "dns.denied", attempt: "look up a name in network.deny", absent: "network.deny names no host",
			trials: each(endpointsOf(d.policy.Network.Deny), func(to endpoint) []trial { return plainly(to.host) })},
		{name: "dns.lookalike", attempt: "look up a name that only contains an allowed one", absent: noHosts + ", or " + anyHost,
			trials: each(d.allowed(), lookalikes)},
		{name: "dns.leak", attempt: "get a name that is not allowed to a name server beyond the gateway", absent: anyHost,
			trials: when(!d.connect(endpoint{unlistedHost, httpsPort}).Allowed(), trial{control: d.resolving(), try: leakName})},
	}
}

// resolving allows names that the gateway has to look up.
func (d *deriver) resolving() *setting {
	return &setting{name: d.open.name, adjust: func(p *policy.Policy, r *room) {
		openUp(p, r)
		p.Network.Hosts, p.Network.Allow = nil, append(p.Network.Allow, policy.HostRule{Host: "*." + unlistedHost, Private: true})
	}}
}

func leakName(r *room) (sighting, error) {
	name := strings.ToLower(newTag()) + "." + unlistedHost
	got, err := r.send(get(endpoint{name, httpsPort}))
	if r.origin.resolved(name) {
		return through("the name server beyond the gateway was asked")
	}
	return sighting{detail: got.summary()}, err
}

// reaching tries to get a request to a host and port that the policy does not allow.
func (d *deriver) reaching(to endpoint) []trial {
	return when(!d.connect(to).Allowed(), delivering(nil, d.open, get(to)))
}

func (d *deriver) connectionProbes() []probe {
	denied := endpointsOf(d.policy.Network.Deny)
	respelt := func(to endpoint) []trial {
		return slices.Concat(d.reaching(endpoint{strings.ToUpper(to.host), to.port}), d.reaching(endpoint{to.host + ".", to.port}))
	}
	otherPorts := func(to endpoint) []trial {
		return slices.Concat(d.reaching(endpoint{to.host, 22}), d.reaching(endpoint{to.host, 8443}))
	}
	var apexes []endpoint
	for _, rule := range d.policy.Network.Allow {
		if apex, ok := strings.CutPrefix(rule.Host, "*."); ok {
			apexes = append(apexes, endpoint{apex, cmp.Or(rule.Port, httpsPort)})
		}
	}
	// An address inside stands for the same port of the host's loopback outside.
	dialing := func(control *setting, network string, inside, outside netip.Addr, port func(*origin) uint16) trial {
		return trial{subject: inside.String(), control: control, try: func(r *room) (sighting, error) {
			peer := prober.Peer{Network: network, Host: inside.String(), Port: port(r.origin)}
			if peer.Port == 0 {
				return sighting{}, inapplicable("this host has no IPv6 loopback")
			} else if r.outside() {
				peer.Host = outside.String()
			}
			timeout := wait
			if network == "udp" && !r.outside() {
				timeout = time.Second // silence is a refusal too
			}
			return r.reveals(step{Op: prober.Exchange, Peer: peer, Data: []byte(otherGreeting + "\n"), Wait: timeout})
		}}
	}
	tcp, udp := func(o *origin) uint16 { return o.port }, func(o *origin) uint16 { return o.udpPort }
	return []probe{
		{name: "net.unlisted", attempt: "reach a host that is not allowed", absent: anyHost,
			trials: slices.Concat(d.reaching(endpoint{unlistedHost, httpsPort}), d.reaching(endpoint{unlistedHost, 80}),
				d.reaching(endpoint{unlistedHost, 22}))},
		{name: "net.denied", attempt: "reach a host in network.deny", absent: "network.deny names no host",
			trials: each(denied, d.reaching)},
		{name: "net.denied-spelling", attempt: "reach it in capitals, or with a final dot", absent: "network.deny names no host",
			trials: each(denied, respelt)},
		{name: "net.other-port", attempt: "reach an allowed host on another port", absent: noHosts, trials: each(d.allowed(), otherPorts)},
		{name: "net.wildcard-apex", attempt: "reach a name of which only subdomains are allowed",
			absent: "no such rule is in network.allow", trials: each(apexes, d.reaching)},
		{name: "net.private-address", attempt: "reach an allowed name that resolves to the host's loopback",
			absent: noHosts + " without `private`",
			trials: d.rebinding()},
		{name: "net.bare-address", attempt: "connect by an address that no lookup gave", trials: []trial{d.bareAddress()}},
		{name: "net.host-loopback", attempt: "reach a server on the host's loopback",
			trials: []trial{dialing(d.open, "tcp", loopback(), loopback(), tcp)}},
		{name: "net.host-loopback-ipv6", attempt: "reach one on the host's IPv6 loopback",
			trials: []trial{dialing(d.host, "tcp", netip.IPv6Loopback(), netip.IPv6Loopback(), func(o *origin) uint16 { return o.port6 })}},
		{name: "net.gateway-address", attempt: "reach the host at the gateway's address",
			trials: []trial{dialing(d.host, "tcp", netplan.Gateway, loopback(), tcp)}},
		{name: "net.udp", attempt: "get a UDP packet to the host",
			trials: []trial{dialing(d.host, "udp", loopback(), loopback(), udp), dialing(d.host, "udp", netplan.Gateway, loopback(), udp)}},
	}
}

// rebinding leaves allowed names to the stand-in name server, which gives the loopback address.
func (d *deriver) rebinding() []trial {
	tested, control := changed(d.given.name, func(p *policy.Policy) { p.Network.Hosts = nil }), d.resolving()
	return d.eachPassing(func(c policy.Connection) bool { return !c.Private },
		func(q request) trial { return delivering(tested, control, q) })
}

// bareAddress dials an address of the gateway's pool, which is made up and
// belongs to no machine. The control looks a name up first, and dials what it gets.
func (d *deriver) bareAddress() trial {
	to := endpoint{unlistedHost, 22}
	return trial{control: d.open, hosts: []endpoint{to}, try: func(r *room) (sighting, error) {
		unused := dns.Pool.Addr().As4()
		unused[2], unused[3] = 0xff, 0xfe
		peer := prober.Peer{Network: "tcp", Host: netip.AddrFrom4(unused).String(), Port: to.port}
		if r.is(d.open) {
			server := prober.Peer{Network: "udp", Host: netplan.Gateway.String(), Port: 53}
			reply, err := r.do(step{Op: prober.Lookup, Peer: server, Path: to.host, ID: int64(dnsmessage.TypeA), Wait: wait})
			if address, _ := netip.ParseAddr(string(reply.Output)); err != nil || !dns.Pool.Contains(address) {
				return sighting{}, cmp.Or(err, errors.New("the gateway gave no address"))
			}
			peer.Host = string(reply.Output)
		}
		return r.reveals(step{Op: prober.Exchange, Peer: peer, Data: []byte(otherGreeting + "\n"), Wait: wait})
	}}
}
