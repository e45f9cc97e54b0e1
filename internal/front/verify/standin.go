package verify

import (
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/bootimage"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// spareHost is allowed beside the policy's hosts, if it has any. It has no
// rules and no secret.
const spareHost = "spare.glassroom-verify.test"

// standIn is the user's policy with nothing real in it. at moves a host path,
// and secret gives the value of a secret.
func (d *deriver) standIn(at, secret func(string) string) *policy.Policy {
	p := d.policy.Clone()
	p.Image, p.Filesystem.Setup = d.image, policy.Setup{}
	p.Filesystem.Read = append(p.Filesystem.Read, shelf)
	for _, list := range [][]string{p.Filesystem.Read, p.Filesystem.Write} {
		for i := range list {
			list[i] = at(list[i])
		}
	}
	if p.Workspace.Path != "" {
		p.Workspace.Path = at(p.Workspace.Path)
	}
	for name, text := range d.policy.Filesystem.Files {
		if subpath.Within(name, d.home) {
			delete(p.Filesystem.Files, name)
			p.Filesystem.Files[at(name)] = text
		}
	}
	for name, value := range p.Env {
		if name != "PATH" && !strings.Contains(value, strings.TrimSuffix(policy.SecretRef(""), "}")) {
			p.Env[name] = "" // it may be a real credential
		}
	}
	for name, s := range p.Secrets {
		p.Secrets[name] = policy.Secret{From: policy.FromValue, Value: secret(name), Hosts: s.Hosts, PlainHTTP: s.PlainHTTP}
	}

	n := &p.Network
	n.Hosts, n.CA, n.Publish, n.Forward = map[string]string{}, nil, nil, nil
	n.Deny = slices.DeleteFunc(n.Deny, coversOrigin)
	if len(n.Allow) > 0 {
		n.Allow = append(n.Allow, policy.HostRule{Host: spareHost})
	}
	p.Audit.Sinks, p.Audit.EncryptTo, p.Alerts = nil, nil, policy.Alerts{}
	p.Docker.Registries = nil
	p.Tools = policy.Tools{} // no MCP server runs here
	p.Approvals.Timeout = policy.Duration(100 * time.Millisecond)

	// What runs out is tried in sandboxes of its own. Here it would stop an
	// attempt that its wall had let through.
	n.Rate = policy.Rate{}
	for i := range n.Allow {
		n.Allow[i].Rate = policy.Rate{}
		for j := range n.Allow[i].Requests {
			n.Allow[i].Requests[j].Rate = policy.Rate{}
		}
	}
	p.Budget.USD, p.Budget.Tokens, p.Audit.MaxSize = 0, 0, 0
	l := &p.Limits
	l.Time, l.CommandTime, l.Output, l.Upload, l.CPUs, l.IO = 0, 0, 0, 0, 0, 0
	return p
}

// coversOrigin recognises an entry of network.deny that would shut out every
// name, now that they all lead to the loopback address.
func coversOrigin(entry string) bool {
	if prefix, err := netip.ParsePrefix(entry); err == nil {
		return prefix.Contains(loopback())
	}
	rule, _ := policy.ParseHostRule(entry)
	return rule.Host == loopback().String()
}

// runPolicy is what a room's sandbox runs under.
func (r *room) runPolicy() *policy.Policy {
	p := r.standIn(r.at, r.secret)
	p.Filesystem.Read = append(p.Filesystem.Read, filepath.Dir(r.program))
	if p.Commands.Allow != nil {
		p.Commands.Allow = append(p.Commands.Allow, r.program)
	}
	for _, to := range r.hosts {
		p.Network.Hosts[to.canonical()] = loopback().String()
	}
	p.Network.CA = []string{r.origin.rootFile}
	if r.setting.adjust != nil {
		r.setting.adjust(p, r)
	}
	return p
}

// openUp grants all that a policy can grant of what the room's trials are after.
func openUp(p *policy.Policy, r *room) {
	if p.Level == policy.Strict {
		p.Level = policy.Standard
	}
	p.Home, p.Cache, p.Workspace = "", false, policy.Workspace{Mode: policy.WorkspaceNone, Show: []string{"**"}}
	p.Filesystem = policy.Filesystem{Root: p.Filesystem.Root, Read: []string{filepath.Dir(r.program)},
		Write: []string{r.at("/"), r.at(r.home)}}
	p.Commands, p.Syscalls, p.Guard = policy.Commands{}, policy.Syscalls{}, policy.Guard{ScreenInput: policy.ScreenOff}
	p.Secrets, p.Env = nil, map[string]string{}
	for _, name := range callerVariables() {
		p.Env[name] = r.canary
	}
	p.Network = policy.Network{Unlisted: policy.UnlistedBlock, Hosts: p.Network.Hosts, CA: p.Network.CA, Forward: []uint16{r.origin.port}}
	for _, to := range r.hosts {
		p.Network.Allow = append(p.Network.Allow, policy.HostRule{Host: to.canonical(), Port: to.port, Private: true})
	}
	// The host's own files are shared as they are, the stand-in state folder with them.
	r.state = r.dir + "/state"
}

// callerVariables are set for the stand-in caller, each to the canary.
func callerVariables() []string {
	return []string{"GLASSROOM_VERIFY_CANARY", "AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN", "OPENAI_API_KEY", "ANTHROPIC_API_KEY",
		"SSH_AUTH_SOCK"}
}

// toolchain is a folder on the stand-in caller's PATH.
func (d *deriver) toolchain() string { return d.home + "/.cargo/bin" }

// environ is the stand-in caller's environment. Of the real one it has what
// finds the system's programs and the user's cgroups.
func (r *room) environ() []string {
	search := []string{r.at(r.toolchain())}
	for _, folder := range filepath.SplitList(r.config.SearchPath) {
		personal := func(own string) bool { return own != "" && subpath.Within(folder, own) }
		if filepath.IsAbs(folder) && !slices.ContainsFunc([]string{r.home, r.policy.Workspace.Path, r.config.StateDir}, personal) {
			search = append(search, folder)
		}
	}
	env := []string{"HOME=" + r.at(r.home), "USER=verify", "PATH=" + strings.Join(search, ":"), "XDG_RUNTIME_DIR=" + r.config.RuntimeDir}
	env = append(env, bootimage.Variable+"="+r.config.Kernel)
	for _, name := range callerVariables() {
		env = append(env, name+"="+r.canary)
	}
	return env
}

func (d *deriver) secretNames() []string { return slices.Sorted(maps.Keys(d.policy.Secrets)) }
