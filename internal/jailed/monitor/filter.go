package monitor

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filter"
)

// compileFilter allows what serving files needs. The monitor can open nothing, start nothing and make no socket.
func compileFilter() ([]unix.SockFilter, error) {
	allowed := filter.GoRuntime().Merge(filter.Every(
		// Descriptors that it has or is sent: the servers' sockets and files, the machine's memory and queues.
		"read", "write", "readv", "writev", "pread64", "preadv", "preadv2", "recvmsg", "sendmsg", "ppoll", "poll", "epoll_wait",
		"shutdown", "close", "fcntl", "fstat", "fstatfs", "accept4", "getsockname", "pipe2", "clock_nanosleep",
		// Its child.
		"wait4",
	)).Merge(filter.Only("prctl", filter.Arg(0, seccomp.EqualTo(unix.PR_SET_VMA))))
	return filter.Compile(seccomp.KillProcess, append(filter.Libc(), seccomp.RuleSet{Rules: allowed, Action: seccomp.Allow})...)
}
