package gofer

import (
	"fmt"

	"gvisor.dev/gvisor/pkg/bpf"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/runsc/gofer/fs/filter/config"

	"github.com/glassroom-sandbox/glassroom/internal/jailed/fileserver"
)

// filter is gVisor's own for a file server, with what ours needs besides.
type filter []bpf.Instruction

func compileFilter(ownFDs int) (filter, error) {
	allowed, denied := config.Rules(config.Options{
		HostFS: config.HostFSReadWrite, ProcSelfFD: uint32(ownFDs), VendorSyscalls: config.HostVendorSyscalls(),
		ExtraRules: []seccomp.SyscallRules{fileserver.Syscalls(ownFDs)},
	})
	program := &seccomp.Program{
		RuleSets: []seccomp.RuleSet{{Rules: denied}, {Rules: allowed, Action: seccomp.Allow}},
		Options:  seccomp.ProgramOptions{DefaultAction: seccomp.KillProcess, BadArchAction: seccomp.KillProcess, SkipOptimizations: true},
	}
	instructions, _, err := program.Build()
	if err != nil {
		return nil, fmt.Errorf("compiling the file server's system-call filter: %w", err)
	}
	return instructions, nil
}

func (f filter) install() error {
	if err := seccomp.SetFilter(f); err != nil {
		return fmt.Errorf("installing the file server's system-call filter: %w", err)
	}
	return nil
}
