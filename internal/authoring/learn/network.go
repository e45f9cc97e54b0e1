package learn

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/why"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type endpoint struct {
	host string
	port uint16
}

type request struct{ method, path string }

func (l *Learner) network(e audit.Event) {
	rule, path, ok := why.Endpoint(e)
	at := endpoint{rule.Host, rule.Port}
	switch {
	case !ok || e.Verdict != audit.Allowed && e.Verdict != audit.Blocked ||
		strings.HasPrefix(e.Rule, "network.forward") || rule.Host == "localhost":
	case e.Verdict == audit.Blocked:
		if strings.Contains(e.Reason, " address") && fits(l, l.lookups, at.host, maxHosts) {
			// Its name was looked up and its connection accepted, but it stays shut.
			l.lookups[at.host] = false
		}
	case e.Kind == audit.DNSQuery:
		if _, known := l.lookups[at.host]; !known && fits(l, l.lookups, at.host, maxHosts) {
			l.lookups[at.host] = true
		}
	case fits(l, l.endpoints, at, maxHosts):
		if l.endpoints[at] == nil {
			l.endpoints[at] = map[request]bool{}
		}
		if r := (request{e.Method, path}); e.Kind == audit.HTTPRequest && !l.endpoints[at][r] {
			if l.requests++; l.requests > maxRequests {
				r.path, l.overflow = "/**", true
			}
			l.endpoints[at][r] = true
		}
	}
}

func (l *Learner) addNetwork(p *policy.Policy) {
	used := map[string]bool{}
	for _, at := range slices.SortedFunc(maps.Keys(l.endpoints), func(a, b endpoint) int {
		return cmp.Or(cmp.Compare(a.host, b.host), cmp.Compare(a.port, b.port))
	}) {
		if open, known := l.lookups[at.host]; known && !open {
			continue
		}
		used[at.host] = true
		conn := l.rules.Connect(at.host, at.port)
		deciding, byPreset := conn.Deciding(), false
		for _, rule := range deciding {
			if name := presetOf(rule); name != "" {
				byPreset = true
				if !slices.Contains(p.Use, name) {
					p.Use = append(p.Use, name)
				}
			}
		}
		if !byPreset {
			l.addEndpoint(p, at, conn, deciding)
		}
	}
	for _, host := range sortedKeys(l.lookups) {
		if l.lookups[host] && !used[host] && !l.registries[host] && !l.rules.Lookup(host).Allowed() {
			p.Network.Allow = append(p.Network.Allow, policy.HostRule{Host: host, Requests: []policy.RequestRule{}, Note: "only looked up"})
		}
	}
	p.Network.Allow = withoutRepeats(p.Network.Allow)
}

func (l *Learner) addEndpoint(p *policy.Policy, at endpoint, conn policy.Connection, deciding []policy.HostRule) {
	listed := conn.Allowed()
	restricted := slices.ContainsFunc(deciding, func(rule policy.HostRule) bool { return rule.Requests != nil || rule.Git != nil })
	if listed && !restricted && (deciding[0].Host != at.host || l.options.Merging) {
		return // the user's wildcard, or an earlier run's rule, allows all of it
	}
	var seen []request
	for r := range l.endpoints[at] {
		// The record has neither the body nor the reply that named the address, so their rules get the benefit of the doubt.
		asked := policy.Request{Method: r.method, Path: r.path, BodySize: -1, LinkedFrom: func(string) bool { return true }}
		if !restricted || conn.Request(asked).Verdict == policy.Deny {
			seen = append(seen, r)
		}
	}
	if listed && len(seen) == 0 {
		return
	}
	rule := policy.HostRule{Host: at.host, Port: at.port, Requests: generalise(seen)}
	if listed {
		// Add to the rule that is there. One for the exact host would take over from a wildcard.
		if i := slices.IndexFunc(p.Network.Allow, func(old policy.HostRule) bool { return old.Target() == deciding[0].Target() }); i >= 0 {
			old := &p.Network.Allow[i]
			old.Requests = append(old.Requests, rule.Requests...)
			if old.Note == "only looked up" {
				old.Note = ""
			}
			return
		}
	}
	p.Network.Allow = append(p.Network.Allow, rule)
}

// withoutRepeats also drops a bare rule for a target that has a rule already,
// as a flag given to each of several runs leaves.
func withoutRepeats(rules []policy.HostRule) (kept []policy.HostRule) {
	for _, rule := range rules {
		bare := reflect.DeepEqual(rule, policy.HostRule{Host: rule.Host, Port: rule.Port})
		if !bare || !slices.ContainsFunc(kept, func(old policy.HostRule) bool { return old.Target() == rule.Target() }) {
			kept = append(kept, rule)
		}
	}
	return kept
}
