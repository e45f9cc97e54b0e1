// Package egress turns E2B's network options into a filter on top of a policy. It
// runs on the host. A connection must pass both, so no option can widen.
package egress

import (
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxEntries bounds each list of the options.
const maxEntries = 256

var framingHeaders = []string{"host", "connection", "upgrade", "content-length", "transfer-encoding", "te"}

// Options are as a client sends them.
type Options struct {
	AllowOut []string          `json:"allowOut,omitempty"`
	DenyOut  []string          `json:"denyOut,omitempty"`
	Rules    map[string][]Rule `json:"rules,omitempty"`
}

// Rule changes the requests to a host.
type Rule struct {
	Transform struct {
		Headers map[string]string `json:"headers,omitempty"`
	} `json:"transform,omitzero"`
}

// Filter is compiled Options.
type Filter struct {
	names         []string // allowed names and *.suffix patterns
	allow, deny   []netip.Prefix
	onlyAllowed   bool // all that is not allowed is denied
	allowsAll     bool
	headers       map[string]http.Header
	headerPattern []string // the keys of headers, least specific first
	// secretNames has, for some keys of headers, the stored secrets by their markers.
	secretNames map[string]map[string]string
	secrets     Secrets
}

func invalid(format string, args ...any) error {
	return refusal.New(http.StatusBadRequest, format, args...)
}

// Compile checks the options' form. Without internet, only AllowOut passes.
func (o Options) Compile(internet bool, secrets Secrets) (*Filter, error) {
	if max(len(o.AllowOut), len(o.DenyOut), len(o.Rules)) > maxEntries {
		return nil, invalid("each list of the network options may have %d entries", maxEntries)
	}
	if len(slices.Compact(slices.Sorted(slices.Values(o.SecretNames())))) > maxSecrets {
		return nil, invalid("network.rules may use %d stored secrets", maxSecrets)
	}
	f := &Filter{secrets: secrets, onlyAllowed: !internet || len(o.AllowOut) > 0 && len(o.DenyOut) == 0}
	for _, entry := range o.AllowOut {
		if prefix, ok := parseRange(entry); ok {
			f.allow, f.allowsAll = append(f.allow, prefix), f.allowsAll || prefix.Bits() == 0
		} else if name, ok := parseName(entry); ok {
			f.names, f.onlyAllowed = append(f.names, name), true
		} else {
			return nil, invalid("network.allowOut: %.300q is not an address, a CIDR range, a domain or *.domain", entry)
		}
	}
	for _, entry := range o.DenyOut {
		prefix, ok := parseRange(entry)
		if !ok {
			return nil, invalid("network.denyOut: %.300q is not an address or a CIDR range; "+
				"to allow only some domains, list them in allowOut", entry)
		}
		// 0.0.0.0/0 is the SDKs' name for all traffic, IPv6 included.
		f.deny, f.onlyAllowed = append(f.deny, prefix), f.onlyAllowed || prefix.Bits() == 0 && prefix.Addr().Is4()
	}
	return f, f.compileRules(o.Rules)
}

func (f *Filter) compileRules(rules map[string][]Rule) error {
	f.headers, f.secretNames = map[string]http.Header{}, map[string]map[string]string{}
	for entry, list := range rules {
		host, ok := parseName(entry)
		if !ok {
			return invalid("network.rules: %.300q is not a domain, *.domain or an address", entry)
		}
		header := http.Header{}
		for _, rule := range list {
			for name, value := range rule.Transform.Headers {
				framing := slices.Contains(framingHeaders, strings.ToLower(name))
				if framing || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
					return invalid("network.rules: the header %.100q cannot be set, or not to that value", name)
				}
				if strings.Contains(secretMarker().ReplaceAllString(value, ""), "${e2b.") {
					return refusal.New(http.StatusNotImplemented,
						"network.rules: of E2B's placeholders, only a stored secret's is supported; workload identity is E2B's own")
				}
				header.Set(name, value)
			}
		}
		if used := secretsIn(strings.Join(slices.Concat(slices.Collect(maps.Values(header))...), "\n")); len(used) > 0 {
			f.secretNames[host] = used
		}
		f.headers[host], f.headerPattern = header, append(f.headerPattern, host)
	}
	slices.SortFunc(f.headerPattern, func(a, b string) int { return len(strings.TrimPrefix(a, "*")) - len(strings.TrimPrefix(b, "*")) })
	return nil
}

func parseRange(entry string) (netip.Prefix, bool) {
	prefix, err := netip.ParsePrefix(entry)
	if addr, addrErr := netip.ParseAddr(entry); addrErr == nil {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	if addr := prefix.Addr(); addr.Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(addr.Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked(), err == nil
}

func parseName(entry string) (string, bool) {
	rule, err := policy.ParseHostRule(entry)
	return rule.Host, err == nil && rule.Port == 0 && !strings.Contains(entry, "/")
}

func matches(pattern, host string) bool {
	suffix, wild := strings.CutPrefix(pattern, "*")
	return pattern == host || wild && strings.HasSuffix(host, suffix)
}

// Gate decides on a host. Allow beats deny, as in E2B. A range in AllowOut lets
// a name through only once its address is known.
func (f *Filter) Gate(host string, addr netip.Addr) policy.Decision {
	contains := func(prefix netip.Prefix) bool { return prefix.Contains(addr) }
	named := slices.ContainsFunc(f.names, func(name string) bool { return matches(name, host) })
	switch {
	case f.allowsAll, named, slices.ContainsFunc(f.allow, contains):
	case f.onlyAllowed:
		return policy.Decision{Rule: "request.network", Reason: "the sandbox's network options do not allow it"}
	case slices.ContainsFunc(f.deny, contains):
		return policy.Decision{Rule: "request.network", Reason: "its address is in the sandbox's denyOut"}
	}
	return policy.Decision{Verdict: policy.Allow}
}

// IsOpen reports whether the options deny nothing.
func (f *Filter) IsOpen() bool { return f.allowsAll || !f.onlyAllowed && len(f.deny) == 0 }

// Headers returns a new copy of what to set on a request to a host.
func (f *Filter) Headers(host string) (header http.Header) {
	for _, pattern := range f.headerPattern {
		if !matches(pattern, host) {
			continue
		}
		if header == nil {
			header = http.Header{}
		}
		maps.Copy(header, f.headers[pattern].Clone())
	}
	return header
}
