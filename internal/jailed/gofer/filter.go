package gofer

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/runsc/gofer/fs/filter/config"

	"github.com/glassroom-sandbox/glassroom/internal/jailed/fileserver"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filter"
)

// compileFilter makes gVisor's own filter for a file server, with what ours needs besides.
func compileFilter(ownFDs int) ([]unix.SockFilter, error) {
	allowed, denied := config.Rules(config.Options{
		HostFS: config.HostFSReadWrite, ProcSelfFD: uint32(ownFDs), VendorSyscalls: config.HostVendorSyscalls(),
		ExtraRules: []seccomp.SyscallRules{fileserver.Syscalls(ownFDs)},
	})
	sets := append(filter.Libc(), seccomp.RuleSet{Rules: denied}, seccomp.RuleSet{Rules: allowed, Action: seccomp.Allow})
	return filter.Compile(seccomp.KillProcess, sets...)
}
