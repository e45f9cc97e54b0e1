package fileserver

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// Syscalls are what the server needs beyond gVisor's own filter for a gofer
// with HostFSReadWrite. They suit that filter's ExtraRules.
func Syscalls(procSelfFD int) seccomp.SyscallRules {
	open, proc, other := seccomp.NonNegativeFD{}, seccomp.EqualTo(procSelfFD), seccomp.AnyValue{}
	return filewire.Syscalls().Merge(seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{
		// Copying up, which shares blocks where the file system can.
		unix.SYS_COPY_FILE_RANGE: seccomp.PerArg{open, other, open},
		// Learning what the host changes.
		unix.SYS_INOTIFY_INIT1: seccomp.MatchAll{}, unix.SYS_INOTIFY_ADD_WATCH: seccomp.PerArg{open},
		// Reading git's files, beneath the source.
		unix.SYS_OPENAT2: seccomp.PerArg{open, other, other, seccomp.EqualTo(unix.SizeofOpenHow)},
		// Locking a volume's ledger.
		unix.SYS_FCNTL: seccomp.Or{
			seccomp.PerArg{open, seccomp.EqualTo(unix.F_OFD_GETLK)}, seccomp.PerArg{open, seccomp.EqualTo(unix.F_OFD_SETLK)},
			seccomp.PerArg{open, seccomp.EqualTo(unix.F_OFD_SETLKW)},
		},
		// Linking to, and setting the times of, an O_PATH descriptor.
		unix.SYS_LINKAT:    seccomp.PerArg{proc, other, open, other, seccomp.EqualTo(unix.AT_SYMLINK_FOLLOW)},
		unix.SYS_UTIMENSAT: seccomp.PerArg{proc, other, other, seccomp.EqualTo(0)},
	}))
}
