package policydiff

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func (g *gains) network() {
	a, b := g.from.Network, g.to.Network
	ranked(g, "network.unlisted", a.Unlisted, b.Unlisted, policy.UnlistedBlock, policy.UnlistedAsk)
	g.judge("network.allow", "network.deny", "network.hosts", "network.methods")
	if len(a.Methods) > 0 && len(b.Methods) == 0 {
		g.add("network.methods", "allows any method")
	} else if len(a.Methods) > 0 {
		uncovered(g, "network.methods", "allows %s", b.Methods, a.Methods, same)
	}
	value(g, "network.rate", a.Rate, b.Rate, faster(a.Rate, b.Rate))
	uncovered(g, "network.ca", "trusts %s", b.CA, a.CA, same)
	uncovered(g, "network.publish", "publishes %v", b.Publish, a.Publish, same)
	uncovered(g, "network.forward", "reaches port %d of the host", b.Forward, a.Forward, same)
	// A denied range also stops allowed names that resolve into it.
	uncovered(g, "network.deny", "permits %v", deniedRanges(a), deniedRanges(b), func(other, entry deniedRange) bool {
		return other.Bits() <= entry.Bits() && other.Contains(entry.Addr()) && (other.port == 0 || other.port == entry.port)
	})
	g.endpoints()
}

// faster also counts a larger burst: 3600/h is not within 60/min.
func faster(from, to policy.Rate) bool {
	return from != policy.Rate{} && (to == policy.Rate{} || to.Count > from.Count ||
		float64(to.Count)*from.Per.Seconds() > float64(from.Count)*to.Per.Seconds())
}

type deniedRange struct {
	netip.Prefix
	port uint16
}

func deniedRanges(n policy.Network) (ranges []deniedRange) {
	for _, entry := range n.Deny {
		rule, _ := policy.ParseHostRule(entry)
		if prefix, err := netip.ParsePrefix(entry); err == nil {
			ranges = append(ranges, deniedRange{Prefix: prefix})
		} else if addr, err := netip.ParseAddr(rule.Host); err == nil {
			ranges = append(ranges, deniedRange{netip.PrefixFrom(addr, addr.BitLen()), rule.Port})
		}
	}
	return ranges
}

// patternsAbove lists a host pattern and all that cover it.
func patternsAbove(pattern string) []string {
	patterns := []string{pattern, "*"}
	for i, c := range pattern {
		if c == '.' {
			patterns = append(patterns, "*"+pattern[i:])
		}
	}
	return patterns
}

// unnamedLabel stands for any name that a wildcard covers and no rule names.
const unnamedLabel = "_any-other-name_"

// endpoints puts one host and port of each class that either policy tells apart
// to both policies' own decisions.
func (g *gains) endpoints() {
	ports := map[string][]uint16{"*": nil}
	note := func(entry string) {
		if rule, err := policy.ParseHostRule(entry); err == nil {
			ports[rule.Host] = append(ports[rule.Host], rule.Port)
		}
	}
	for _, s := range []side{g.from, g.to} {
		for _, rule := range s.Network.Allow {
			note(rule.Target())
		}
		for _, entry := range slices.AppendSeq(slices.Clone(s.Network.Deny), maps.Keys(s.Network.Hosts)) {
			note(entry)
		}
	}
	for _, pattern := range slices.Sorted(maps.Keys(ports)) {
		named := []uint16{80, 443}
		for _, above := range patternsAbove(pattern) {
			named = append(named, ports[above]...)
		}
		slices.Sort(named)
		named = slices.DeleteFunc(slices.Compact(named), func(port uint16) bool { return port == 0 })
		unnamed := uint16(1)
		for slices.Contains(named, unnamed) {
			unnamed++
		}
		host := strings.Replace(pattern, "*", unnamedLabel, 1)
		where := map[string][]string{}
		for _, port := range append(named, unnamed) {
			label := strconv.Itoa(int(port))
			if port == unnamed {
				label = "any other"
			}
			for _, gain := range g.connectionGains(g.from.rules.Connect(host, port), g.to.rules.Connect(host, port)) {
				where[gain] = append(where[gain], label)
			}
		}
		for _, gain := range slices.Sorted(maps.Keys(where)) {
			g.add("network.allow", "%s %s (port %s)", gain, pattern, strings.Join(slices.Compact(where[gain]), ", "))
		}
	}
}

// connectionGains returns phrases that the host's name completes.
func (g *gains) connectionGains(a, b policy.Connection) (gains []string) {
	switch {
	case b.Verdict == policy.Deny:
		return nil
	case b.Verdict == policy.Allow && a.Verdict != policy.Allow:
		return []string{"allows"}
	case a.Verdict == policy.Deny && g.from.Network.Unlisted == policy.UnlistedAsk:
		return []string{"asks about"}
	case a.Verdict == policy.Deny:
		return nil // reported as network.unlisted
	}
	gain := func(gained bool, phrase string) {
		if gained {
			gains = append(gains, phrase)
		}
	}
	gain(b.Address != a.Address && b.Address.IsValid(), fmt.Sprintf("dials %s for", b.Address))
	gain(b.Address != a.Address && !b.Address.IsValid(), "looks up")
	gain(b.Private && !a.Private && !b.Address.IsValid(), "allows a private address for")
	gain(b.Localhost && !a.Localhost, "offers on localhost")
	gain(a.Inspect && !b.Inspect, "skips inspection of")
	gain(a.API != "" && a.API != b.API, "skips metering as "+string(a.API)+" of")
	old, now := gather(a), gather(b)
	gain(now.price < old.price, fmt.Sprintf("charges only $%g a request to", now.price))
	for _, rate := range old.rates {
		gain(!slices.ContainsFunc(now.rates, func(other policy.Rate) bool {
			return !faster(rate, other)
		}), "allows over "+rate.String()+" to")
	}
	return append(gains, requestGains(old, now)...)
}
