package gateway

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const gitConfigPath = "/etc/gitconfig"

// Trust adds to plan what makes programs inside trust the run's CA, and what
// makes git use a bound token. It adds nothing if nothing will ever be let out.
func (g *Gateway) Trust(plan *rootfs.Plan) {
	if g.authority == nil {
		return
	}
	// Where every handshake ends at the gateway, no other root is ever needed,
	// and leaving them out saves each program the parsing of them.
	var others [][]byte
	if c := &g.config; g.carriesTLSUnread() || c.Steerable && (c.Attended || len(c.Policy.Network.CA) > 0) {
		others = g.originRoots()
	}
	if !letsOut(g.config.Policy) {
		g.authority.TrustQuietly(plan, others, g.config.Policy.Env)
		return
	}
	g.authority.Trust(plan, others, g.config.Policy.Env)

	settings := GitSettings(g.config.Policy, g.config.Rules, func(name string) string { return "$" + name })
	if settings == "" {
		return
	}
	i := slices.IndexFunc(plan.Files, func(f rootfs.File) bool { return f.Path == gitConfigPath })
	if i < 0 {
		i, plan.Files = len(plan.Files), append(plan.Files, rootfs.File{Path: gitConfigPath})
	}
	plan.Files[i].Data = slices.Concat(plan.Files[i].Data, []byte(settings))
}

func (g *Gateway) originRoots() [][]byte {
	roots := g.routing.Load().roots
	if roots == nil {
		var err error
		if roots, err = upstream.NewRoots(g.config.Upstream.RootFile, g.config.Policy.Network.CA); err != nil {
			return nil // Steer reports it, should the run ever get a network
		}
	}
	return roots.Certificates()
}

func (g *Gateway) carriesTLSUnread() bool {
	network := &g.config.Policy.Network
	return network.Unlisted == policy.UnlistedAsk || len(network.Forward) > 0 ||
		slices.ContainsFunc(network.Allow, func(rule policy.HostRule) bool {
			if rule.Inspect != nil {
				return !*rule.Inspect
			}
			return rule.Port != 0 && rule.Port != httpPort && rule.Port != httpsPort
		})
}

// GitSettings turns the SSH remotes of each host with a bound secret into HTTPS
// ones, and offers the placeholder as the password. spell returns how a shell gets a secret's placeholder.
func GitSettings(p *policy.Policy, rules *policy.Rules, spell func(name string) string) string {
	var out strings.Builder
	done := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(p.Secrets)) {
		for _, entry := range p.Secrets[name].Hosts {
			// Secrets' names and hosts are validated, and need no quoting.
			bound, err := policy.ParseHostRule(entry)
			if err != nil || strings.ContainsAny(bound.Host, "*:") || done[bound.Host] {
				continue
			}
			done[bound.Host] = true
			origin := "https://" + bound.Host
			if port := httpsPortOf(p, rules, bound); port != httpsPort {
				origin += fmt.Sprintf(":%d", port)
			}
			fmt.Fprintf(&out, `
[url "%[1]s/"]
	insteadOf = git@%[2]s:
	insteadOf = ssh://git@%[2]s/
	insteadOf = ssh://git@%[2]s:22/
	insteadOf = ssh://%[2]s/
[credential "%[1]s"]
	helper = "!f() { test $1 != get || printf 'username=x-access-token\\npassword=%%s\\n' \"%[3]s\"; }; f"
`, origin, bound.Host, spell(name))
		}
	}
	return out.String()
}

// httpsPortOf is the port on which a secret's host serves HTTPS: the one in the
// binding, else 443 if that is allowed, else another that is inspected.
func httpsPortOf(p *policy.Policy, rules *policy.Rules, bound policy.HostRule) uint16 {
	if bound.Port != 0 {
		return bound.Port
	}
	if !rules.Connect(bound.Host, httpsPort).Allowed() {
		for _, rule := range p.Network.Allow {
			if c := rules.Connect(bound.Host, rule.Port); c.Allowed() && c.Inspect && c.Port != httpPort {
				return c.Port
			}
		}
	}
	return httpsPort
}
