package why

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func (x *Explainer) network(e audit.Event) Remedy {
	if slices.Contains([]string{"udp", "icmp", "unix"}, e.Protocol) {
		return Remedy{Advice: "No rule allows this: only TCP leaves a sandbox."}
	}
	rule, path, ok := Endpoint(e)
	if !ok {
		return noRule
	}
	conn := x.rules.Connect(rule.Host, cmp.Or(rule.Port, 443))
	var r Remedy
	switch {
	case strings.HasSuffix(e.Reason, "metadata address") && !conn.Address.IsValid():
		return Remedy{Advice: noRule.Advice, Warning: metadataWarning}
	case conn.Verdict == policy.Deny, conn.Verdict == policy.Ask && e.Rule == "network.unlisted":
		r = x.unlisted(rule, conn)
	case strings.HasSuffix(e.Reason, "private: true"):
		rule.Private = true
		r = Remedy{
			Policy: alongside(conn, rule), Warning: "The name leads into your own network. Allow it only if you know who controls it.",
		}
	case e.Rule == "network.methods" && !slices.Contains(x.policy.Network.Methods, e.Method):
		r = Remedy{
			Policy: adding(func(p *policy.Policy) { p.Network.Methods = []string{e.Method} }),
			Advice: "That applies to every host; give each a list of requests to keep it narrow.",
		}
	case strings.HasSuffix(e.Rule, ".graphql"):
		r = graphQLRemedy(e, path)
	case strings.Contains(e.Rule, ".git."):
		r = gitRemedy(e, conn, rule, path)
	case strings.HasPrefix(e.Reason, "no request rule"):
		rule.Requests = []policy.RequestRule{{Method: []string{e.Method}, Path: path}}
		r = Remedy{Policy: alongside(conn, rule)}
	case e.Rule == "network.rate" || strings.Count(e.Rule, ".") > 1:
		return Remedy{
			Advice: "A rule's conditions apply even if another rule allows the request, so only changing " + e.Rule + " would help.",
		}
	default:
		return noRule
	}
	if r.Policy == "" && r.Advice == "" {
		return Remedy{Advice: "No rule can name exactly this."}
	}
	for _, name := range slices.Sorted(maps.Keys(x.policy.Secrets)) {
		if x.rules.Secret(name, conn.Host, conn.Port, true).Allowed() {
			r.Warning = strings.TrimSpace(r.Warning + " This would let the workload use the secret " + name + " for it.")
		}
	}
	return r
}

const metadataWarning = "On a cloud machine, such an address hands out the machine's credentials."

// Endpoint returns the host and port of a network event as a bare rule, and a
// request's escaped path. A lookup has no port.
func Endpoint(e audit.Event) (rule policy.HostRule, path string, ok bool) {
	host, port := e.Target, ""
	if e.Kind != audit.DNSQuery {
		address, _, _ := strings.Cut(e.Target, "?")
		if e.Kind == audit.NetConnect {
			address = "tcp://" + address
		}
		u, err := url.Parse(address)
		if err != nil {
			return rule, "", false
		}
		host, port, path = u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme], "0"), u.EscapedPath()
	}
	number, _ := strconv.ParseUint(port, 10, 16)
	host, err := hostname.Canonical(host)
	return policy.HostRule{Host: host, Port: uint16(number)}, path, err == nil && (number != 0 || port == "")
}

func (x *Explainer) unlisted(rule policy.HostRule, conn policy.Connection) Remedy {
	if addr, _ := netip.ParseAddr(rule.Host); addr.IsLoopback() || rule.Host == "localhost" {
		return Remedy{Advice: "That is the sandbox itself. To reach a port of the host, pass --forward PORT."}
	}
	r := Remedy{Policy: alongside(policy.Connection{}, rule), Flags: []string{"--allow", rule.Target()}}
	if r.Command = []string{"allow", rule.Target()}; x.policy.Level == policy.Strict {
		r.Command = nil
		r.Policy, r.Flags = "level: standard\n"+r.Policy, append([]string{"--level", "standard"}, r.Flags...)
		r.Advice = "Level strict has no network, and level standard has wider defaults besides."
	}
	if conn.Address.IsValid() && x.policy.Network.Hosts[rule.Host] == "" {
		probe := policy.Default(policy.Standard)
		probe.Network.Allow = []policy.HostRule{{Host: "*", AnyPort: true}}
		rules, _ := probe.Compile()
		switch d := rules.Connect(rule.Host, conn.Port); {
		case strings.HasSuffix(d.Reason, "metadata address"):
			r.Warning = metadataWarning
		case strings.HasSuffix(d.Reason, "private: true"):
			r.Warning = "The address is in your own network."
		case !d.Allowed():
			return noRule
		}
	}
	return r
}

// alongside returns the YAML for a rule that adds to what a connection has. A
// rule for the exact host takes over from a wildcard's, so those are copied.
// It returns "" for a rule that is not valid or that contains a wildcard.
func alongside(conn policy.Connection, rule policy.HostRule) string {
	var rules []policy.HostRule
	for _, old := range conn.Deciding() {
		if old.Host != rule.Host {
			old.Host, old.Port, old.AnyPort, old.Note = rule.Host, rule.Port, false, ""
			rules = append(rules, old)
		}
	}
	rules = append(rules, rule)
	trial := policy.Default(policy.Standard)
	trial.Network.Allow = []policy.HostRule{rule}
	text := adding(func(p *policy.Policy) { p.Network.Allow = trial.Network.Allow })
	if trial.Validate() != nil || strings.Contains(text, "*") || strings.Contains(strings.ToLower(text), "%2a") {
		return ""
	}
	return adding(func(p *policy.Policy) { p.Network.Allow = rules })
}

// graphQLRemedy writes no rule: the record has the field's name, but not the
// arguments that would keep a rule narrow.
func graphQLRemedy(e audit.Event, path string) Remedy {
	if !strings.HasPrefix(e.Reason, "GraphQL: the field ") {
		return Remedy{Advice: "Where a rule has graphql, only requests that it can check pass. Change the request, or " + e.Rule + "."}
	}
	return Remedy{
		Advice: "Add the field to " + e.Rule + ", or to the graphql of another rule for " + e.Method + " " + path + ". " +
			"An argument that the rule writes as $NAME must have come in an earlier reply of the same run.",
		Warning: "A field that is listed without arguments takes any.",
	}
}

func gitRemedy(e audit.Event, conn policy.Connection, rule policy.HostRule, path string) Remedy {
	for _, suffix := range []string{"/info/refs", "/git-upload-pack", "/git-receive-pack", ".git"} {
		path = strings.TrimSuffix(path, suffix)
	}
	rule.Git = &policy.GitRule{Repos: []string{strings.TrimPrefix(path, "/")}, Delete: strings.HasSuffix(e.Rule, ".delete")}
	if _, rest, ok := strings.Cut(e.Reason, "the ref "); ok {
		ref, _, _ := strings.Cut(rest, " ")
		rule.Git.Push = []string{ref}
	} else if strings.HasSuffix(e.Rule, ".push") {
		return Remedy{Advice: "Git was stopped before it named a ref. List the refs under " + e.Rule + ", such as refs/heads/agent/*."}
	}
	return Remedy{Policy: alongside(conn, rule)}
}

func (x *Explainer) secret(e audit.Event) Remedy {
	secret, known := x.policy.Secrets[e.Secret]
	host, err := policy.ParseHostRule(e.Target)
	switch {
	case !known || err != nil || strings.Contains(host.Host, "*"):
		return noRule
	case strings.HasSuffix(e.Rule, ".hosts"):
		return Remedy{
			Advice: fmt.Sprintf("Add %s to %s.", host.Target(), e.Rule),
			Warning: fmt.Sprintf("That would hand the real value of %s to %s. "+
				"A placeholder sent to the wrong host is often an attempt to steal it.", e.Secret, host.Host),
		}
	case strings.HasSuffix(e.Rule, ".plain_http"):
		return Remedy{
			Advice: "Use https, or set " + e.Rule + " to true.", Warning: "Without TLS, anyone on the way can read the credential.",
		}
	case strings.HasSuffix(e.Rule, ".services"):
		return Remedy{
			Advice:  fmt.Sprintf("Add %s to %s.", e.Op, e.Rule),
			Warning: "The sandbox could then do in that service all that your AWS credentials may.",
		}
	case strings.HasSuffix(e.Rule, ".ttl"):
		return Remedy{Advice: fmt.Sprintf("Raise %s from %s.", e.Rule, secret.TTL)}
	}
	return noRule
}
