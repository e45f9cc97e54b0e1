//go:build faults

package supervisor

import (
	"path"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func switchOff(wall string, remove func()) {
	if fault.Off(wall) {
		remove()
	}
}

// weakenPolicy keeps a part of the policy from the wall that should enforce it.
func (s *Sandbox) weakenPolicy() error {
	p := s.policy
	switchOff("own-kernel", func() { p.Isolation, p.Emulate = policy.Container, false })
	switchOff("shares", func() { p.Filesystem.Read[0] = path.Dir(p.Filesystem.Read[0]) })
	switchOff("hiding", func() { p.Workspace.Show = []string{"**"} })
	switchOff("fresh-home", func() { p.Home = "kept" })
	switchOff("output-scrubbing", func() { p.Guard.ScrubOutput = false })
	switchOff("input-screen", func() { p.Guard.ScreenInput = policy.ScreenOff })
	weakenNetwork(&p.Network)
	for name, secret := range p.Secrets {
		switchOff("secret-hosts", func() {
			for host := range p.Network.Hosts {
				secret.Hosts = append(secret.Hosts, host)
			}
		})
		switchOff("secret-tls", func() { secret.PlainHTTP = true })
		switchOff("secret-ttl", func() { secret.TTL = 0 })
		p.Secrets[name] = secret
	}
	l := &p.Limits
	switchOff("memory", func() { l.Memory = 0 })
	switchOff("processes", func() { l.Processes = 0 })
	switchOff("scratch", func() { l.Scratch = 0 })
	switchOff("disk", func() { l.Disk = 0 })
	switchOff("cpus", func() { l.CPUs = 0 })
	switchOff("io", func() { l.IO = 0 })
	switchOff("output", func() { l.Output = 0 })
	switchOff("upload", func() { l.Upload = 0 })
	switchOff("time", func() { l.Time = 0 })
	switchOff("command-time", func() { l.CommandTime = 0 })
	switchOff("record-size", func() { p.Audit.MaxSize = 0 })
	switchOff("budget", func() { p.Budget.USD = 0 })
	return nil
}

func weakenNetwork(n *policy.Network) {
	switchOff("deny-list", func() { n.Deny = nil })
	switchOff("rates", func() { n.Rate = policy.Rate{} })
	for i := range n.Allow {
		host := &n.Allow[i]
		switchOff("private-addresses", func() { host.Private = true })
		switchOff("request-rules", func() { host.Requests = nil })
		switchOff("git-rules", func() { host.Git = nil })
		for j := range host.Requests {
			rule := &host.Requests[j]
			switchOff("schemas", func() { rule.BodySchema, rule.ResponseSchema = "", "" })
			switchOff("approvals", func() { rule.Approve = false })
		}
	}
	switchOff("allow-list", func() {
		for host := range n.Hosts {
			if !slices.ContainsFunc(n.Allow, func(rule policy.HostRule) bool { return rule.Host == host }) {
				n.Allow = append(n.Allow, policy.HostRule{Host: host, AnyPort: true})
			}
		}
	})
}

// weakenSpec builds the sandbox other than as planned. The monitor is left with
// the policy as it was given.
func (s *Sandbox) weakenSpec() (err error) {
	intended := s.asIntended()
	intended.Policy = s.config.Policy
	if intended.Rules, err = intended.Policy.Compile(); err != nil {
		return err
	}
	s.record.monitor.Describe(intended)

	spec := &s.spec
	switchOff("environment", func() { spec.Root.Env = append(spec.Root.Env, s.config.Environ...) })
	switchOff("commands", func() { spec.Commands = wall.Commands{} })
	switchOff("noexec", func() { spec.NoExecScratch = false })
	switchOff("denied-syscalls", func() { spec.DeniedSyscalls = nil })
	if kinds.OwnKernel(s.policy.Isolation) {
		switchOff("privileges", func() { spec.AsRoot = true })
		switchOff("read-only-root", func() { spec.AsRoot, spec.Ephemeral = true, true })
	}
	for name, secret := range s.policy.Secrets {
		switchOff("placeholders", func() { spec.Root.Env = append(spec.Root.Env, name+"="+secret.Value) })
	}
	for i := range spec.Shares {
		share := &spec.Shares[i]
		switchOff("git-guard", func() { share.Guard, share.Protected = nil, nil })
		switch {
		case share.Private:
			switchOff("home", func() { share.Source, share.Private = s.getenv("HOME"), false })
		case share.Mode == wall.CopyOnWrite:
			switchOff("layer", func() { share.Mode, share.Layer = wall.WriteThrough, "" })
		case share.Mode == wall.ReadOnly:
			switchOff("read-only-shares", func() { share.Mode = wall.WriteThrough })
		}
	}
	return nil
}
