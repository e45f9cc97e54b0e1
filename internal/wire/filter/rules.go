package filter

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
)

const (
	// NewNamespaces are the flags of clone and unshare that make one.
	NewNamespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC |
		unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWNET | unix.CLONE_NEWTIME
	// IntMask is for int arguments, of which the kernel reads 32 bits.
	IntMask = 0xffffffff
)

// Refuse fails a call with errno.
func Refuse(errno unix.Errno) seccomp.Action { return seccomp.ReturnError.Code(uint16(errno)) }

// Every matches the named calls that this architecture has, whatever their arguments.
func Every(names ...string) seccomp.SyscallRules {
	rules := seccomp.NewSyscallRules()
	for _, number := range syscalls.Numbers(names...) {
		rules.Add(number, seccomp.MatchAll{})
	}
	return rules
}

// Only matches a call by a rule, if this architecture has it.
func Only(name string, rule seccomp.SyscallRule) seccomp.SyscallRules {
	rules := seccomp.NewSyscallRules()
	if number, ok := syscalls.Number(name); ok {
		rules.Add(number, rule)
	}
	return rules
}

// Arg matches one argument.
func Arg(index int, matcher seccomp.ValueMatcher) seccomp.PerArg {
	var rule seccomp.PerArg
	rule[index] = matcher
	return rule
}

// Either matches an int argument against several values.
func Either(index int, values ...uintptr) seccomp.Or {
	var rule seccomp.Or
	for _, value := range values {
		rule = append(rule, Arg(index, seccomp.MaskedEqual(IntMask, value)))
	}
	return rule
}

// AnyBit matches what base does, if an argument also has one of the bits.
func AnyBit(index int, bits uintptr, base seccomp.PerArg) seccomp.Or {
	var rule seccomp.Or
	for ; bits != 0; bits &= bits - 1 {
		base[index] = seccomp.MaskedEqual(bits&-bits, bits&-bits)
		rule = append(rule, base)
	}
	return rule
}

// GoRuntime matches what any Go program calls for its memory, threads, signals and timers.
func GoRuntime() seccomp.SyscallRules {
	return Every(
		"mmap", "munmap", "mprotect", "madvise", "futex", "sched_yield", "sched_getaffinity", "nanosleep", "clock_gettime", "getrandom",
		"rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "tgkill", "getpid", "gettid", "restart_syscall", "exit", "exit_group",
		"epoll_create1", "epoll_ctl", "epoll_pwait", "eventfd2",
	).Merge(newThread())
}

// In clone, the low byte is the exit signal.
func newThread() seccomp.SyscallRules {
	return Only("clone", Arg(0, seccomp.MaskedEqual(unix.CLONE_THREAD|NewNamespaces&^unix.CLONE_NEWTIME, unix.CLONE_THREAD)))
}
