package policy

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
)

// Docker is a Docker engine inside the sandbox.
type Docker struct {
	// Engine starts one at its first use. The workload is then root of the sandbox's own kernel.
	Engine bool `json:"engine,omitempty"`
	// Registries are those from which the host pulls images for it: HOST or HOST:PORT, and perhaps a path below.
	Registries []string `json:"registries,omitempty"`
}

// containerCalls are the system calls without which the engine cannot start a container.
var containerCalls = []string{
	"accept4", "bind", "capget", "capset", "chroot", "connect", "fchdir", "fchownat", "listen", "mkdirat", "mknodat", "mount",
	"pivot_root", "prctl", "setgid", "setgroups", "sethostname", "setns", "setresgid", "setresuid", "setuid", "socket", "socketpair",
	"symlinkat", "umount2", "unshare",
}

func (p *Policy) checkDocker(f *faults) {
	for i, entry := range p.Docker.Registries {
		_, err := imagename.ParseScope(entry)
		f.require(err == nil, indexed("docker.registries", i), "%v", err)
	}
	if len(p.Docker.Registries) > 0 {
		f.require(p.Docker.Engine, "docker.registries",
			"only the sandbox's Docker engine pulls images; set docker.engine: true, or remove this")
		f.require(p.Level != Strict, "docker.registries",
			"level strict has no network, so Docker gets stored images only; run `glassroom image pull` first, or use level standard")
	}
	if !p.Docker.Engine {
		return
	}
	const ownPrograms = "a container brings its own programs, so Docker would void this; remove it, or run without Docker"
	f.require(p.Isolation == GVisor, "docker.engine", "Docker runs only in gVisor's kernel, and the isolation is %s; use isolation: gvisor",
		p.Isolation)
	f.require(p.Commands.Allow == nil, "commands.allow", ownPrograms)
	f.require(len(p.Commands.Deny) == 0, "commands.deny", ownPrograms)
	f.require(!p.Filesystem.NoExec, "filesystem.noexec",
		"a container can run any file, so Docker would void this, which level strict sets; set it to false, or run without Docker")
	for i, call := range p.Syscalls.Deny {
		f.require(!slices.Contains(containerCalls, call), indexed("syscalls.deny", i),
			"no container can start without %s; remove it, or run without Docker", call)
	}
}

// Pull decides whether the host may download an image of a repository for the sandbox's Docker engine.
// The repository has its registry and no tag, as in docker.io/library/postgres. Stored images need no such decision.
func (r *Rules) Pull(repository string) Decision {
	if !r.policy.Docker.Engine {
		return deny("docker.engine", "the sandbox has no Docker engine")
	}
	repo, err := imagename.ParseRepository(repository)
	if err != nil {
		return deny(DefaultRule, "not a repository's name")
	}
	for _, host := range repo.Hosts() {
		if rule, denied := r.denied(host, cmp.Or(repo.Port, 443)); denied {
			return deny(rule, "in network.deny")
		}
	}
	for i, entry := range r.policy.Docker.Registries {
		if scope, _ := imagename.ParseScope(entry); scope.Covers(repo) {
			return allow(indexed("docker.registries", i))
		}
	}
	return deny("docker.registries", "not in docker.registries, and not stored")
}

// PullFrom decides on a connection that an allowed pull needs: to its registry, or to a host that the registry sends it on to.
// private lets the host have a private address. network.hosts does not apply, since what is pulled is stored for every project.
func (r *Rules) PullFrom(host string, port uint16, private bool) Connection {
	host, err := hostname.Canonical(host)
	if err != nil || port == 0 {
		return Connection{Decision: deny(DefaultRule, "not a host name and port")}
	}
	c := Connection{Decision: allow("docker.registries"), Host: host, Port: port, Private: private, rules: r}
	c.Address, _ = netip.ParseAddr(host)
	if rule, denied := r.denied(host, port); denied {
		c.Decision = deny(rule, "in network.deny")
	} else if c.Address.IsValid() {
		c.Decision = c.Dial(c.Address)
	}
	return c
}
