package monitor

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/bpf"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
)

// allowed is what serving files needs. It can open nothing, start nothing and make no socket.
var allowed = []string{
	// The Go runtime.
	`exit exit_group futex getpid gettid tgkill sched_yield sched_getaffinity nanosleep clock_gettime clock_nanosleep restart_syscall
	 rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack mmap munmap mprotect madvise getrandom rseq set_robust_list
	 epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2`,
	// Descriptors that it has or is sent: the servers' sockets and files, the machine's memory and queues.
	`read write readv writev pread64 preadv preadv2 recvmsg sendmsg ppoll poll shutdown close fcntl fstat fstatfs
	 accept4 getsockname pipe2`,
	// Its child.
	`wait4`,
}

func compileFilter() ([]bpf.Instruction, error) {
	rules := seccomp.NewSyscallRules()
	for _, number := range syscalls.Numbers(strings.Fields(strings.Join(allowed, " "))...) {
		rules.Add(number, seccomp.MatchAll{})
	}
	rules.Add(unix.SYS_CLONE, seccomp.PerArg{seccomp.MaskedEqual(unix.CLONE_THREAD, unix.CLONE_THREAD)})
	rules.Add(unix.SYS_PRCTL, seccomp.PerArg{seccomp.EqualTo(unix.PR_SET_VMA)})
	program := &seccomp.Program{
		RuleSets: []seccomp.RuleSet{{Rules: rules, Action: seccomp.Allow}},
		Options:  seccomp.ProgramOptions{DefaultAction: seccomp.KillProcess, BadArchAction: seccomp.KillProcess, SkipOptimizations: true},
	}
	instructions, _, err := program.Build()
	if err != nil {
		return nil, fmt.Errorf("compiling the monitor's system-call filter: %w", err)
	}
	return instructions, nil
}

func install(filter []bpf.Instruction) error {
	if err := seccomp.SetFilter(filter); err != nil {
		return fmt.Errorf("installing the monitor's system-call filter: %w", err)
	}
	return nil
}
