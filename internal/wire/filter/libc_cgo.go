//go:build cgo

package filter

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/seccomp"
)

// Libc is the rules that come first in a jail's own filter. With cgo, the C library makes Go's threads.
func Libc() []seccomp.RuleSet {
	const private = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	notCode := seccomp.MaskedEqual(unix.PROT_EXEC, 0)
	// Its locks wait and wake as Go's do, but leave the unused arguments unset.
	const waitOrWake = linux.FUTEX_WAIT | linux.FUTEX_WAKE | linux.FUTEX_PRIVATE_FLAG
	// Go naps through it when a process limit refuses a thread.
	allowed := Every("brk", "set_robust_list", "clock_nanosleep").Merge(newThread()).
		Merge(Only("futex", Arg(1, seccomp.BitsAllowlist(waitOrWake)))).
		Merge(Only("mmap", seccomp.PerArg{2: notCode, 3: seccomp.MaskedEqual(private, private)})).
		Merge(Only("mprotect", Arg(2, notCode)))
	return []seccomp.RuleSet{
		// A filter cannot see its arguments. The library then calls clone.
		{Rules: Every("clone3"), Action: Refuse(unix.ENOSYS)},
		{Rules: allowed, Action: seccomp.Allow},
	}
}
