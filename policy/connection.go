package policy

import (
	"net/netip"

	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
)

// Connection is the decision on a TCP connection, and how to carry it.
type Connection struct {
	Decision
	// Host is in lower-case ASCII, with no brackets and no trailing dot.
	Host string
	Port uint16
	// Address is where to dial without a lookup: the host itself, or its entry
	// in network.hosts. Otherwise it is the zero Addr.
	Address netip.Addr
	// Private lets the host resolve to a private address. Dial applies it.
	Private bool
	// Localhost says that requests may also name the host as localhost.
	Localhost bool
	// Inspect says to read the traffic as HTTP and put each request to Request.
	Inspect bool
	// NeverInspect says that a rule has inspect: false. Without one, a secret for the host is a reason to inspect.
	NeverInspect bool
	// HTTPOnly says that rules on requests exist, so that any other protocol
	// must be refused. It implies Inspect.
	HTTPOnly bool
	// Rates are charged for the connection when it is not inspected.
	Rates []RateLimit
	API   API

	rules      *Rules
	group      []*hostRule
	spelledOut bool
}

// RateLimit is a rate, and the rule whose one counter it is.
type RateLimit struct {
	Rule string
	Rate Rate
}

// Connect decides whether host, a name or an address, may be reached on port.
func (r *Rules) Connect(host string, port uint16) Connection {
	host, err := hostname.Canonical(host)
	if err != nil || port == 0 {
		return Connection{Decision: deny(DefaultRule, "not a host name and port")}
	}
	c := Connection{Host: host, Port: port, Address: r.addressOf(host), rules: r}
	if rule, denied := r.denied(host, port); denied {
		c.Decision = deny(rule, "in network.deny")
		return c
	}
	if d, denied := r.gated(host, c.Address); denied {
		c.Decision = d
		return c
	}
	c.Decision = r.unlisted()
	for pattern := range patternsOf(host) {
		for _, rule := range r.allow[pattern] {
			if rule.coversPort(port) {
				c.group = append(c.group, rule)
			}
		}
		if len(c.group) > 0 {
			c.Decision = allow(c.group[0].path)
			c.spelledOut = pattern == host
			break
		}
	}
	if c.Verdict == Deny {
		return c
	}
	c.combine()
	if c.Address.IsValid() {
		c.spelledOut = c.spelledOut || !isAddress(host)
		c.Private = c.Private || c.spelledOut
		c.Decision = c.Dial(c.Address)
	}
	return c
}

// Deciding returns copies of the allow rules that decide on the connection.
func (c Connection) Deciding() (rules []HostRule) {
	for _, rule := range c.group {
		rules = append(rules, rule.clone())
	}
	return rules
}

// combine gathers what the deciding rules say, so that none lifts another's
// restrictions.
func (c *Connection) combine() {
	network := &c.rules.policy.Network
	if network.Rate != (Rate{}) {
		c.Rates = append(c.Rates, RateLimit{"network.rate", network.Rate})
	}
	c.HTTPOnly = len(network.Methods) > 0
	var on, off bool
	for _, rule := range c.group {
		c.Private = c.Private || rule.Private
		c.Localhost = c.Localhost || rule.Localhost
		c.HTTPOnly = c.HTTPOnly || rule.needsHTTP()
		if rule.Inspect != nil {
			on, off = on || *rule.Inspect, off || !*rule.Inspect
		}
		if rule.Rate != (Rate{}) {
			c.Rates = append(c.Rates, RateLimit{rule.path + ".rate", rule.Rate})
		}
		if rule.API != "" {
			c.API = rule.API
		}
	}
	c.NeverInspect = off
	c.Inspect = c.HTTPOnly || on || !off && (isWebPort(c.Port) || len(c.rules.boundSecrets(c.Host, c.Port)) > 0)
}

func (r HostRule) needsHTTP() bool {
	return r.Requests != nil || r.Git != nil || r.API != "" || r.Price != 0 || r.Localhost
}
