package policy

import (
	"maps"
	"slices"
)

// Clone returns a copy that shares nothing with p.
func (p *Policy) Clone() *Policy {
	c := *p
	cloneLists(&c.Use, &c.Workspace.Hide, &c.Workspace.Show, &c.Filesystem.Read, &c.Filesystem.Write,
		&c.Network.Deny, &c.Network.Methods, &c.Network.CA, &c.Commands.Allow, &c.Commands.Deny,
		&c.Syscalls.Deny, &c.Audit.EncryptTo, &c.Docker.Registries)
	c.Env = maps.Clone(c.Env)
	c.Filesystem.Files = maps.Clone(c.Filesystem.Files)
	c.Filesystem.Setup = Setup{slices.Clone(c.Filesystem.Setup.Files), slices.Clone(c.Filesystem.Setup.Notes)}
	c.Network.Hosts = maps.Clone(c.Network.Hosts)
	c.Network.Publish = slices.Clone(c.Network.Publish)
	c.Network.Forward = slices.Clone(c.Network.Forward)
	c.Network.Allow = slices.Clone(c.Network.Allow)
	for i, rule := range c.Network.Allow {
		c.Network.Allow[i] = rule.clone()
	}
	c.Secrets = maps.Clone(c.Secrets)
	for name, secret := range c.Secrets {
		cloneLists(&secret.Hosts, &secret.Services)
		c.Secrets[name] = secret
	}
	c.Tools.Allow = slices.Clone(c.Tools.Allow)
	c.Budget.Prices = maps.Clone(c.Budget.Prices)
	c.Audit.Sinks = slices.Clone(c.Audit.Sinks)
	return &c
}

func (r HostRule) clone() HostRule {
	if r.Inspect != nil {
		r.Inspect = new(*r.Inspect)
	}
	if r.Git != nil {
		r.Git = new(*r.Git)
		cloneLists(&r.Git.Repos, &r.Git.Push)
	}
	r.Requests = slices.Clone(r.Requests)
	for i := range r.Requests {
		request := &r.Requests[i]
		cloneLists(&request.Method, &request.ForbidHeaders)
		request.Query = maps.Clone(request.Query)
		request.RequireHeaders = maps.Clone(request.RequireHeaders)
	}
	return r
}

func cloneLists(lists ...*[]string) {
	for _, list := range lists {
		*list = slices.Clone(*list)
	}
}
