package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxLiveRules bounds the rules that allow and deny add to one run.
const maxLiveRules = 1000

// whyNoNetwork returns nil if the user can allow hosts while the run lasts.
func (s *Sandbox) whyNoNetwork() error {
	switch {
	case s.config.Daemon:
		return errclass.Unsupported("a server's sandbox takes its network from the server's policy")
	case s.isWasm():
		return errclass.Unsupported("a wasm sandbox has no network; use `isolation: gvisor`")
	case s.policy.Level == policy.Strict:
		return errclass.Denied("level strict has no network; start a run with --level standard")
	}
	return nil
}

// hintAtRefusal lets an agent tell its user what to do.
func (s *Sandbox) hintAtRefusal(rule, hostPort string) string {
	switch {
	case s.whyNoNetwork() != nil, strings.HasPrefix(rule, "guard."):
		return ""
	case rule == "network.unlisted":
		return "The user can allow it now with `glassroom allow " + hostPort + "`."
	}
	return "The user can run `glassroom why` to see what would allow it."
}

func parseHosts(change control.Steering) (rules []policy.HostRule, err error) {
	if len(change.Hosts)+len(change.Presets) == 0 {
		return nil, errors.New("no host and no preset is named")
	}
	for _, host := range change.Hosts {
		rule, err := policy.ParseHostRule(host)
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// probe returns the decisions on the connections that a bare rule stands for.
func probe(rules *policy.Rules, rule policy.HostRule) (decisions []policy.Connection) {
	host := strings.Replace(rule.Host, "*", "any-name", 1)
	for _, port := range slices.Compact([]uint16{cmp.Or(rule.Port, 443), cmp.Or(rule.Port, 80)}) {
		decisions = append(decisions, rules.Connect(host, port))
	}
	return decisions
}

func (s *Sandbox) allow(change control.Steering) error {
	hosts, err := parseHosts(change)
	if err = cmp.Or(s.whyNoNetwork(), err); err != nil {
		return err
	}
	next := s.current().Clone()
	if len(change.Presets) > 0 {
		next.Use = change.Presets
		if next, err = s.config.ExpandPresets(s.alive, next, change.Environ); err != nil {
			return fmt.Errorf("--use %s: %w", strings.Join(change.Presets, ","), err)
		}
	}
	for _, rule := range slices.Concat(hosts, rulesOfPresets(next, change.Presets)) {
		s.dropLiveDenial(next, rule)
	}
	for _, rule := range hosts {
		wasDenied := len(next.Network.Deny) < len(s.current().Network.Deny)
		if err := addHost(next, rule, wasDenied); err != nil {
			return err
		}
	}
	return s.changeNetwork(next, "allow", change)
}

// addHost allows a host, or says why no added rule would let all of it through. One that the user had denied is as it was before.
func addHost(p *policy.Policy, rule policy.HostRule, wasDenied bool) error {
	if !slices.ContainsFunc(p.Network.Allow, func(old policy.HostRule) bool { return old.Target() == rule.Target() }) {
		p.Network.Allow = append(p.Network.Allow, rule)
	}
	rules, err := p.Compile()
	if fault, ok := errors.AsType[*policy.Error](err); ok {
		return errors.New(fault.Message)
	} else if err != nil {
		return err
	}
	for _, c := range probe(rules, rule) {
		restricted := slices.ContainsFunc(c.Deciding(), func(r policy.HostRule) bool { return r.Requests != nil || r.Git != nil })
		switch {
		case !c.Allowed():
			return errclass.Denied("%s stays blocked: %s (%s)", rule.Target(), c.Reason, c.Rule)
		case restricted && !wasDenied:
			return errclass.Denied("%s is allowed already, but %s lets only some requests through, and no other rule lifts that; "+
				"`glassroom why` has the rule to add to the policy", rule.Target(), c.Rule)
		}
	}
	return nil
}

func rulesOfPresets(p *policy.Policy, presets []string) []policy.HostRule {
	return slices.DeleteFunc(slices.Clone(p.Network.Allow), func(rule policy.HostRule) bool {
		return !slices.Contains(presets, strings.TrimPrefix(rule.Note, "preset "))
	})
}

// dropLiveDenial takes back an earlier deny of a host. The policy's own denials stay.
func (s *Sandbox) dropLiveDenial(p *policy.Policy, rule policy.HostRule) {
	own := len(s.policy.Network.Deny)
	live := slices.DeleteFunc(slices.Clone(p.Network.Deny[own:]), func(entry string) bool {
		return entry == rule.Target() || rule.Port == 0 && (entry == rule.Host+":443" || entry == rule.Host+":80")
	})
	p.Network.Deny = append(p.Network.Deny[:own], live...)
}

func (s *Sandbox) deny(change control.Steering) error {
	hosts, err := parseHosts(change)
	if err = cmp.Or(s.whyNoNetwork(), err); err != nil {
		return err
	}
	next := s.current().Clone()
	for _, preset := range change.Presets {
		rules := rulesOfPresets(next, []string{preset})
		if len(rules) == 0 {
			return fmt.Errorf("run %s has no rule of a preset %q", s.run.ID, preset)
		}
		hosts = append(hosts, rules...)
	}
	own := len(s.policy.Network.Allow)
	for _, host := range hosts {
		live := slices.DeleteFunc(slices.Clone(next.Network.Allow[own:]), func(rule policy.HostRule) bool {
			return rule.Host == host.Host && (host.Port == 0 || host.Port == rule.Port)
		})
		next.Network.Allow = append(next.Network.Allow[:own], live...)
		if mayReach(next, host) && !slices.Contains(next.Network.Deny, host.Target()) {
			next.Network.Deny = append(next.Network.Deny, host.Target())
		}
	}
	return s.changeNetwork(next, "deny", change)
}

// mayReach reports whether a rule of the policy, or a person's answer, could let a connection to the host out.
func mayReach(p *policy.Policy, host policy.HostRule) bool {
	covers := func(pattern, name string) bool {
		suffix, wild := strings.CutPrefix(pattern, "*")
		return pattern == name || wild && strings.HasSuffix(name, suffix)
	}
	// A pull goes to its registry, and to any host that the registry names.
	anyHost := p.Network.Unlisted == policy.UnlistedAsk || len(p.Docker.Registries) > 0
	return anyHost || slices.ContainsFunc(p.Network.Allow, func(rule policy.HostRule) bool {
		return covers(rule.Host, host.Host) || covers(host.Host, rule.Host)
	})
}

// changeNetwork puts a policy in force. It is in the record, and known to the monitor, before it lets anything out.
func (s *Sandbox) changeNetwork(next *policy.Policy, op string, change control.Steering) error {
	before := s.current()
	if len(next.Network.Allow)+len(next.Network.Deny) > len(s.policy.Network.Allow)+len(s.policy.Network.Deny)+maxLiveRules {
		return fmt.Errorf("a run takes at most %d rules while it lasts; put them in the policy", maxLiveRules)
	}
	rules, err := next.Compile()
	if err != nil {
		return err
	}
	broker, err := s.latestSecrets().With(s.alive, next, rules, change.Environ)
	if err == nil && op == "allow" && len(change.Presets) > 0 {
		err = s.addPresets(before, next, rules, broker)
	}
	if err != nil {
		return err
	}
	return s.gateway.Steer(next, rules, broker, cmp.Or(change.Via, "through the Go API"), func() {
		for _, host := range change.Hosts {
			rule, _ := policy.ParseHostRule(host) // parseHosts has read it
			s.recordSteering(op, rule.Target(), change.Via)
		}
		for _, preset := range change.Presets {
			s.recordSteering(op, "preset "+preset, change.Via)
		}
		s.record.monitor.Follow(next, rules)
		s.steering.policy.Store(next)
		s.steering.secrets.Store(broker)
	})
}
