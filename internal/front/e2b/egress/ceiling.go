package egress

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Within refuses a filter that asks by name for what the policy does not give.
// The policy is enforced either way; this tells the client at once.
func (f *Filter) Within(p *policy.Policy) error {
	if len(f.names)+len(f.allow) == 0 {
		return nil
	}
	rules, err := p.Compile()
	if err != nil {
		return err
	}
	ports := []uint16{443}
	for _, rule := range p.Network.Allow {
		if rule.Port != 0 && !slices.Contains(ports, rule.Port) {
			ports = append(ports, rule.Port)
		}
	}
	reaches := func(host string) bool {
		return slices.ContainsFunc(ports, func(port uint16) bool { return rules.Connect(host, port).Verdict != policy.Deny })
	}
	covered := func(pattern string) bool {
		return p.Network.Unlisted == policy.UnlistedAsk || slices.ContainsFunc(p.Network.Allow, func(rule policy.HostRule) bool {
			host, _ := parseName(rule.Host)
			return matches(host, pattern)
		})
	}
	for _, name := range f.names {
		if wild := strings.HasPrefix(name, "*"); wild && !covered(name) || !wild && !reaches(name) {
			return excess(name)
		}
	}
	for _, prefix := range f.allow {
		if !reachesRange(prefix, reaches, covered("*")) {
			return excess(prefix.String())
		}
	}
	return nil
}

func reachesRange(prefix netip.Prefix, reaches func(host string) bool, everyPublicHost bool) bool {
	if prefix.IsSingleIP() {
		return reaches(prefix.Addr().String())
	}
	return everyPublicHost && (prefix.Bits() == 0 || reaches(prefix.Addr().String()))
}

func excess(entry string) error {
	return refusal.New(http.StatusForbidden,
		"network.allowOut: the server's policy does not allow %s, and a request can only narrow it; "+
			"its operator can grant hosts with `glassroom serve --allow`", entry)
}
