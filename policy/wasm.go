package policy

// checkWasm refuses what a WASI module cannot be given. Keys that only restrict
// the network, such as network.deny and the budget, are met because it has none.
func (p *Policy) checkWasm(f *faults) {
	if p.Isolation != Wasm {
		return
	}
	const (
		noNetwork = "no network"
		oneModule = "one module, which can start no program"
	)
	n := p.Network
	for _, key := range []struct {
		name string
		used bool
		has  string
	}{
		{"image", p.Image != HostImage, "no system folders"},
		{"user", p.User == UserRoot, "no users"},
		{"filesystem.root", p.Filesystem.Root == RootEphemeral, "a read-only root"},
		{"network.allow", len(n.Allow) > 0, noNetwork + " for a rule or a preset to allow"},
		{"network.unlisted", n.Unlisted == UnlistedAsk, noNetwork},
		{"network.hosts", len(n.Hosts) > 0, noNetwork},
		{"network.ca", len(n.CA) > 0, noNetwork},
		{"network.publish", len(n.Publish) > 0, noNetwork},
		{"network.forward", len(n.Forward) > 0, noNetwork},
		{"secrets", len(p.Secrets) > 0, noNetwork + " on which to swap a placeholder"},
		{"guard.decoys", p.Guard.Decoys, noNetwork + " on which to notice a decoy"},
		{"commands.allow", p.Commands.Allow != nil, oneModule},
		{"commands.deny", len(p.Commands.Deny) > 0, oneModule},
		{"syscalls.deny", len(p.Syscalls.Deny) > 0, "WASI calls in place of system calls"},
	} {
		f.require(!key.used, key.name, "a wasm sandbox has %s; remove this, or use isolation: gvisor", key.has)
	}
}
