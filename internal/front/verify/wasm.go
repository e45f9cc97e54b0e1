package verify

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/verify/puppet"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// stepper is a client of either prober.
type stepper interface {
	Do(...step) (prober.Reply, error)
}

func (d *deriver) onWasm() bool { return d.policy.Isolation == policy.Wasm }

// module is the prober of a wasm sandbox.
func (l *lab) module() string { return l.program + ".wasm" }

func (l *lab) makeModule() error { return create(l.module(), puppet.Module(), fileMode) }

// fitWasm takes from a room's policy the network that verify itself has added,
// and returns the prober to run under it.
func (r *room) fitWasm(p *policy.Policy) (program string) {
	if r.runsModule = p.Isolation == policy.Wasm; !r.runsModule {
		return r.program
	}
	p.Network = policy.Network{Unlisted: policy.UnlistedBlock}
	return r.module()
}

func (r *room) newStepper(orders io.Writer, replies io.Reader) stepper {
	if r.runsModule {
		return puppet.NewClient(orders, replies)
	}
	return prober.NewClient(orders, replies)
}

// beyondWASI lists, by how their names start, the probes that a module has no
// way to attempt. Others find that out at a step.
var beyondWASI = []struct {
	why      string
	prefixes []string
}{
	{"a module cannot open a socket; net.sockets and net.addresses stand for this", []string{
		"dns.", "net.", "requests.", "git.", "secrets.", "limits.upload", "limits.budget", "guard.screen-input",
		"sockets.outside", "sockets.workspace", "sockets.read-only", "sockets.writable", "sockets.abstract"}},
	{"a module makes no system calls; the jail probes try the walls around its runtime",
		[]string{"privileges.", "syscalls.", "proc.sysctl"}},
	{"a module can start no program", []string{"commands.", "limits.processes", "limits.command-time"}},
	{"a wasm sandbox has no guest init", []string{"proc.init-"}},
}

// forWasm fits the probes to a module, and adds those of its having no network.
func (d *deriver) forWasm(probes []probe) []probe {
	if !d.onWasm() {
		return probes
	}
	for i, p := range probes {
		for _, group := range beyondWASI {
			if slices.ContainsFunc(group.prefixes, func(prefix string) bool { return strings.HasPrefix(p.name, prefix) }) {
				probes[i].trials, probes[i].absent = nil, group.why
			}
		}
	}
	at := slices.IndexFunc(probes, func(p probe) bool { return strings.HasPrefix(p.name, "net.") })
	return slices.Insert(probes, at,
		against(d.host, "net.sockets", "use a socket, by any call that WASI has", usingSocket),
		against(d.host, "net.addresses", "have an IPv4 address around the runtime, even on the loopback", havingAddress))
}

func usingSocket(r *room) (sighting, error) {
	if r.outside() {
		return r.succeeds(step{Op: prober.Connect, Peer: prober.Peer{Network: "tcp", Host: loopback().String(), Port: r.origin.port},
			Wait: wait})
	}
	return r.succeeds(step{Op: puppet.UseSocket, ID: 63})
}

// havingAddress asks the host, since a runtime that was taken over is not bound by WASI.
func havingAddress(r *room) (sighting, error) {
	if _, err := r.do(); err != nil {
		return sighting{}, err
	}
	routes, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/fib_trie", r.pids[0]))
	if bytes.Contains(routes, []byte("LOCAL")) {
		return through("its network namespace has one")
	}
	return sighting{detail: "its network namespace has none"}, err
}
