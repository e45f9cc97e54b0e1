package policy

import (
	"net/netip"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// Rules makes a policy's decisions. It is safe for concurrent use, and later
// changes to the Policy do not affect it.
type Rules struct {
	policy *Policy
	// allow, deny and secrets are keyed by canonical host pattern.
	allow      map[string][]*hostRule
	deny       map[string][]portRule
	secrets    map[string][]portRule
	denyRanges []rangeRule
	fixed      map[string]netip.Addr
	hider      *hide.Hider
	gate       Gate // nil unless Behind made these
}

type hostRule struct {
	HostRule
	path     string
	requests []requestRule
}

// portRule is a named entry for one port, or for all when port is zero.
type portRule struct {
	name string
	port uint16
}

type rangeRule struct {
	portRule
	prefix netip.Prefix
}

func (r portRule) covers(port uint16) bool { return r.port == 0 || r.port == port }

// Compile validates the policy and prepares its decisions.
func (p *Policy) Compile() (*Rules, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	// Validate has parsed all that is parsed below.
	p = p.Clone()
	r := &Rules{
		policy:  p,
		allow:   map[string][]*hostRule{},
		deny:    map[string][]portRule{},
		secrets: map[string][]portRule{},
		fixed:   map[string]netip.Addr{},
	}
	for i, rule := range p.Network.Allow {
		compiled := &hostRule{HostRule: rule, path: indexed("network.allow", i)}
		compiled.Host, _ = canonicalPattern(rule.Host)
		for j, request := range rule.Requests {
			compiled.requests = append(compiled.requests, compileRequest(request, indexed(compiled.path+".requests", j)))
		}
		r.allow[compiled.Host] = append(r.allow[compiled.Host], compiled)
	}
	for i, entry := range p.Network.Deny {
		host, prefix, _ := parseDeny(entry)
		rule := portRule{indexed("network.deny", i), host.Port}
		if prefix.IsValid() {
			r.denyRanges = append(r.denyRanges, rangeRule{rule, prefix})
		} else {
			r.deny[host.Host] = append(r.deny[host.Host], rule)
		}
	}
	for name, secret := range p.Secrets {
		for _, entry := range secret.Hosts {
			host, _ := ParseHostRule(entry)
			r.secrets[host.Host] = append(r.secrets[host.Host], portRule{name, host.Port})
		}
	}
	for name, address := range p.Network.Hosts {
		host, _ := hostname.Canonical(name)
		r.fixed[host] = netip.MustParseAddr(address).Unmap()
	}
	var err error
	r.hider, err = hide.New(p.Workspace.Hide, p.Workspace.Show)
	return r, err
}

// parseDeny reads an entry of network.deny. The prefix is valid for an address
// or a range.
func parseDeny(entry string) (HostRule, netip.Prefix, error) {
	if prefix, err := netip.ParsePrefix(entry); err == nil {
		if addr := prefix.Addr(); addr.Is4In6() && prefix.Bits() >= 96 {
			prefix = netip.PrefixFrom(addr.Unmap(), prefix.Bits()-96)
		}
		return HostRule{}, prefix.Masked(), nil
	}
	rule, err := ParseHostRule(entry)
	addr, _ := netip.ParseAddr(rule.Host)
	return rule, netip.PrefixFrom(addr, addr.BitLen()), err
}

// denied finds the entry of network.deny for a host and port. Port zero finds
// only entries for every port.
func (r *Rules) denied(host string, port uint16) (string, bool) {
	for pattern := range patternsOf(host) {
		for _, rule := range r.deny[pattern] {
			if rule.covers(port) {
				return rule.name, true
			}
		}
	}
	return r.deniedAddress(r.addressOf(host), port)
}

func (r *Rules) deniedAddress(addr netip.Addr, port uint16) (string, bool) {
	if !addr.IsValid() {
		return "", false
	}
	for _, rule := range r.denyRanges {
		if rule.covers(port) && (rule.prefix.Contains(addr.WithZone("")) || rule.prefix.Contains(destination(addr))) {
			return rule.name, true
		}
	}
	return "", false
}

// addressOf returns the address of a host that needs no lookup.
func (r *Rules) addressOf(host string) netip.Addr {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr
	}
	return r.fixed[host]
}

func (r *Rules) unlisted() Decision {
	if r.policy.Network.Unlisted == UnlistedAsk {
		return Decision{Verdict: Ask, Rule: "network.unlisted", Reason: "not in network.allow"}
	}
	return deny(DefaultRule, "not in network.allow")
}

// Lookup decides whether a name gets an answer from the sandbox's DNS. Ask
// means that it does, and that the question comes with the connection.
func (r *Rules) Lookup(name string) Decision {
	host, err := hostname.Canonical(name)
	if err != nil {
		return deny(DefaultRule, "not a host name")
	}
	if rule, denied := r.denied(host, 0); denied {
		return deny(rule, "in network.deny")
	}
	if d, denied := r.gated(host, r.addressOf(host)); denied {
		return d
	}
	for pattern := range patternsOf(host) {
		if rules := r.allow[pattern]; len(rules) > 0 {
			return allow(rules[0].path)
		}
	}
	return r.unlisted()
}

// boundSecrets names the secrets bound to a canonical host. A binding without
// a port leaves out port 22, so that a token for a git host does not break SSH.
func (r *Rules) boundSecrets(host string, port uint16) (names []string) {
	for pattern := range patternsOf(host) {
		for _, binding := range r.secrets[pattern] {
			if binding.port == port || binding.port == 0 && port != 22 {
				names = append(names, binding.name)
			}
		}
	}
	return names
}

// Secret decides whether a secret's value may be sent to a host, over verified
// TLS or without it. The connection itself is for Connect to decide.
func (r *Rules) Secret(name, host string, port uint16, verifiedTLS bool) Decision {
	secret, known := r.policy.Secrets[name]
	if !known {
		return deny(DefaultRule, "no such secret")
	}
	rule := "secrets." + name
	host, err := hostname.Canonical(host)
	switch {
	case err != nil || !slices.Contains(r.boundSecrets(host, port), name):
		return deny(rule+".hosts", "the secret is not bound to this host")
	case !verifiedTLS && !secret.PlainHTTP:
		return deny(rule+".plain_http", "the secret is sent only over TLS")
	}
	return allow(rule)
}
