package wasm

import (
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
)

// needed is what Go's runtime, wazero and the channel to the host call. Nothing
// here makes a socket or a process, runs a program, or changes a mode or a mount.
const needed = `
	read write pread64 pwrite64 lseek close fcntl fsync fdatasync ftruncate getdents64
	fstat newfstatat readlinkat mkdirat unlinkat renameat linkat symlinkat utimensat
	recvmsg sendmsg ppoll epoll_create1 epoll_ctl epoll_pwait eventfd2
	mmap munmap mprotect madvise futex sched_yield sched_getaffinity nanosleep clock_gettime getrandom prlimit64
	rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack tgkill getpid gettid restart_syscall exit exit_group`

// Places in struct seccomp_data. An argument's is that of its low half.
const (
	numberAt       = 0
	architectureAt = 4
	argumentsAt    = 16
)

func filter() []unix.SockFilter {
	load := func(at uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: at}
	}
	unlessEqual := func(value uint32, skip uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: skip}
	}
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
	refuse := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}

	own := uint32(unix.AUDIT_ARCH_X86_64)
	if runtime.GOARCH == "arm64" {
		own = unix.AUDIT_ARCH_AARCH64
	}
	program := []unix.SockFilter{load(architectureAt), {Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: own, Jt: 1}, refuse, load(numberAt)}
	for _, number := range syscalls.Numbers(strings.Fields(needed)...) {
		program = append(program, unlessEqual(uint32(number), 1), allow)
	}
	const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC |
		unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWNET
	for _, call := range []struct{ number, argument, mask, want uint32 }{
		{unix.SYS_CLONE, 0, unix.CLONE_THREAD | namespaces, unix.CLONE_THREAD},
		{unix.SYS_OPENAT, 3, unix.S_ISUID | unix.S_ISGID, 0},
	} {
		program = append(program, unlessEqual(call.number, 5), load(argumentsAt+8*call.argument),
			unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: call.mask}, unlessEqual(call.want, 1), allow, refuse)
	}
	return append(program, refuse)
}

// installFilter puts every thread under the filter.
func installFilter() error {
	if fault.Off("seccomp") {
		return nil
	}
	code := filter()
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC|unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]})))
	if errno != 0 {
		return fmt.Errorf("installing the runtime's system-call filter: %w", errno)
	}
	return nil
}
