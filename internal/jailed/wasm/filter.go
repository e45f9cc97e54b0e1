package wasm

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filter"
)

// installFilter allows what wazero and the channel to the host call. Nothing
// here makes a socket or a process, runs a program, or changes a mode or a mount.
func installFilter() error {
	allowed := filter.GoRuntime().Merge(filter.Every(
		"read", "write", "pread64", "pwrite64", "lseek", "close", "fcntl", "fsync", "fdatasync", "ftruncate", "getdents64",
		"fstat", "newfstatat", "readlinkat", "mkdirat", "unlinkat", "renameat", "linkat", "symlinkat", "utimensat",
		"recvmsg", "sendmsg", "ppoll", "prlimit64",
	)).Merge(filter.Only("openat", filter.Arg(3, seccomp.MaskedEqual(unix.S_ISUID|unix.S_ISGID, 0))))
	program, err := filter.Compile(filter.Refuse(unix.ENOSYS), append(filter.Libc(), seccomp.RuleSet{Rules: allowed, Action: seccomp.Allow})...)
	if err != nil {
		return err
	}
	return jailed.InstallFilter(program)
}
