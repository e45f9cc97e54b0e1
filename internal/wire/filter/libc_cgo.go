//go:build cgo

package filter

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"
)

// Libc is the rules that come first in a jail's own filter. With cgo, the C library makes Go's threads.
func Libc() []seccomp.RuleSet {
	const private = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	notCode := seccomp.MaskedEqual(unix.PROT_EXEC, 0)
	allowed := Every("brk", "set_robust_list").Merge(newThread()).
		Merge(Only("mmap", seccomp.PerArg{2: notCode, 3: seccomp.MaskedEqual(private, private)})).
		Merge(Only("mprotect", Arg(2, notCode)))
	return []seccomp.RuleSet{
		// A filter cannot see its arguments. The library then calls clone.
		{Rules: Every("clone3"), Action: Refuse(unix.ENOSYS)},
		{Rules: allowed, Action: seccomp.Allow},
	}
}
