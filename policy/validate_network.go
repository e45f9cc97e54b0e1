package policy

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/internal/base/spelling"
)

func (p *Policy) checkNetwork(f *faults) {
	n := &p.Network
	f.oneOf("network.unlisted", n.Unlisted)
	if p.Level == Strict {
		const noNetwork = "level strict has no network; use level standard"
		f.require(len(n.Allow) == 0, "network.allow", noNetwork)
		f.require(len(n.Forward) == 0, "network.forward", noNetwork)
		f.require(len(n.Publish) == 0, "network.publish", noNetwork)
		f.require(n.Unlisted != UnlistedAsk, "network.unlisted", noNetwork)
	}
	p.checkAllow(f)
	for i, entry := range n.Deny {
		_, _, err := parseDeny(entry)
		f.require(err == nil, indexed("network.deny", i), "%v", err)
	}
	f.methods("network.methods", n.Methods)
	f.rate("network.rate", n.Rate)
	named := map[string]bool{}
	for _, name := range sortedKeys(n.Hosts) {
		key := "network.hosts." + name
		host, err := hostname.Canonical(name)
		f.require(err == nil && !isAddress(host), key, "%q is not a host name", name)
		f.require(!named[host], key, "%s is listed twice", host)
		named[host] = true
		addr, err := netip.ParseAddr(n.Hosts[name])
		f.require(err == nil && addr.Zone() == "" && classify(addr) != unreachable, key,
			"%q is not the address of a machine", n.Hosts[name])
	}
	for i, file := range n.CA {
		f.hostPath(indexed("network.ca", i), file)
	}
	hostPorts, insidePorts := map[uint16]bool{}, map[uint16]bool{}
	for i, ports := range n.Publish {
		f.require(ports.Inside != 0, indexed("network.publish", i), "the port must be from 1 to 65535")
		f.require(ports.Host == 0 || !hostPorts[ports.Host], indexed("network.publish", i),
			"the host's port %d is published twice", ports.Host)
		hostPorts[ports.Host], insidePorts[ports.Inside] = true, true
	}
	for i, port := range n.Forward {
		f.require(port != 0, indexed("network.forward", i), "the port must be from 1 to 65535")
		f.require(!hostPorts[port] && !insidePorts[port], indexed("network.forward", i), "port %d is in network.publish too", port)
	}
}

func (p *Policy) checkAllow(f *faults) {
	bound := map[string]string{}
	for _, name := range sortedKeys(p.Secrets) {
		for _, entry := range p.Secrets[name].Hosts {
			host, _ := ParseHostRule(entry)
			bound[host.Target()] = name
		}
	}
	type endpoint struct {
		host string
		port uint16
	}
	apis := map[endpoint]API{}
	for i, rule := range p.Network.Allow {
		key := indexed("network.allow", i)
		var err error
		if rule.Host, err = canonicalPattern(rule.Host); err != nil {
			f.add(key+".host", "%v", err)
			continue
		}
		rule.check(f, key)
		if rule.Localhost {
			p.checkLocalhost(f, key+".localhost", p.Network.Allow[i])
		}
		if rule.Inspect != nil && !*rule.Inspect {
			const untouched = "inspect: false leaves requests unread, so it cannot go with "
			f.require(!rule.needsHTTP(), key+".inspect", untouched+"requests, git, api, price or localhost")
			f.require(len(p.Network.Methods) == 0, key+".inspect", untouched+"network.methods, which level minimal sets")
			f.require(bound[rule.Target()] == "", key+".inspect", untouched+"the secret %s", bound[rule.Target()])
		}
		for _, port := range []uint16{80, 443, rule.Port} {
			if at := (endpoint{rule.Host, port}); rule.API != "" && rule.coversPort(port) {
				f.require(apis[at] == "" || apis[at] == rule.API, key+".api", "another rule marks %s as %s", rule.Host, apis[at])
				apis[at] = rule.API
			}
		}
	}
}

func (p *Policy) checkLocalhost(f *faults, key string, rule HostRule) {
	n := &p.Network
	f.require(rule.Port != 0 && !strings.Contains(rule.Host, "*"), key, "it needs one host and one port")
	f.require(n.LocalhostPorts()[rule.Port] == rule.Host, key, "another rule takes port %d of localhost too", rule.Port)
	published := slices.ContainsFunc(n.Publish, func(ports PortMap) bool { return ports.Inside == rule.Port })
	f.require(!published && !slices.Contains(n.Forward, rule.Port), key, "port %d is in network.forward or network.publish too", rule.Port)
}

func (r HostRule) check(f *faults, key string) {
	addr, _ := netip.ParseAddr(r.Host)
	f.require(r.Host != "localhost" && !addr.IsLoopback(), key,
		"%s is the sandbox itself; "+
			"reach a port of the host with network.forward (--forward PORT), or give it a name in network.hosts", r.Host)
	f.require(r.Host != "*" || !r.Private, key+".private", `"*" is every public host; name the private ones`)
	f.require(!r.AnyPort || r.Port == 0, key+".any_port", "the rule names port %d too; keep one", r.Port)
	if r.API != "" {
		f.oneOf(key+".api", r.API)
	}
	f.rate(key+".rate", r.Rate)
	f.amount(key+".price", r.Price)
	for i, request := range r.Requests {
		request.check(f, indexed(key+".requests", i))
	}
	if r.Git == nil {
		return
	}
	f.require(len(r.Git.Repos) > 0, key+".git", "repos must list the repositories, such as acme/site")
	for i, repo := range r.Git.Repos {
		f.require(repoName(repo) != "" && !strings.ContainsAny(repo, ":%"), indexed(key+".git.repos", i),
			"%q is not a repository's path, such as acme/site", repo)
	}
	for i, ref := range r.Git.Push {
		f.require(validRef(strings.ReplaceAll(ref, "*", "x")), indexed(key+".git.push", i),
			"%q is not a full ref, such as refs/heads/agent/*", ref)
	}
	f.require(!r.Git.Delete || len(r.Git.Push) > 0, key+".git.delete", "delete applies to the refs in push, and there are none")
}

func (r RequestRule) check(f *faults, key string) {
	f.methods(key+".method", r.Method)
	if r.Path != "" {
		_, err := parseURLPath(r.Path)
		switch {
		case r.Path[0] != '/':
			f.add(key+".path", "%q must start with /", r.Path)
		case strings.Contains(r.Path, "?"):
			f.add(key+".path", "%q contains a query; put parameters under query", r.Path)
		case strings.Contains(r.Path, "{"):
			f.add(key+".path", "%q contains braces, which are not special; write * for any one segment", r.Path)
		case err != nil:
			f.add(key+".path", "%v", err)
		}
		for segment := range strings.SplitSeq(r.Path, "/") {
			f.require(segment == "**" || !strings.Contains(segment, "**"), key+".path", "** must be a whole segment, as in /v1/**")
		}
	}
	if r.LinkedFrom != "" {
		_, err := hostname.Canonical(r.LinkedFrom)
		f.require(err == nil, key+".linked_from", "%q is not one host's name, such as api.example.com", r.LinkedFrom)
	}
	r.checkGraphQL(f, key)
	for _, name := range sortedKeys(r.RequireHeaders) {
		f.headerName(key+".require_headers."+name, name)
	}
	for i, name := range r.ForbidHeaders {
		f.headerName(indexed(key+".forbid_headers", i), name)
	}
	if r.BodySchema != "" {
		f.hostPath(key+".body_schema", r.BodySchema)
	}
	if r.ResponseSchema != "" {
		f.hostPath(key+".response_schema", r.ResponseSchema)
	}
	f.amount(key+".max_body", float64(r.MaxBody))
	f.amount(key+".price", r.Price)
	f.rate(key+".rate", r.Rate)
}

func (f *faults) headerName(key, name string) {
	f.require(name != "" && only(name, letters+digits+"-_."), key, "%q is not a header name", name)
}

// methods takes only known names, since a misspelt one would leave a rule's
// conditions unapplied.
func (f *faults) methods(key string, methods []string) {
	known := []string{
		"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY", "PURGE",
		"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "LIST",
	}
	for i, method := range methods {
		if !slices.Contains(known, method) {
			f.add(indexed(key, i), "unknown method %q; %s", method, spelling.Hint(method, known))
		}
	}
}

func (f *faults) rate(key string, r Rate) {
	f.require(r == Rate{} || r.Count > 0 && r.Per > 0, key, "a rate needs a positive count and span")
}
