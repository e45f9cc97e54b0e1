// Package syscalls names this architecture's system calls and says which of
// them touch files, for every wall that watches them. It is used on both sides.
package syscalls

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"

	"github.com/elastic/go-seccomp-bpf/arch"

	"github.com/glassroom-sandbox/glassroom/internal/base/spelling"
)

func table() *arch.Info {
	if runtime.GOARCH == "arm64" {
		return arch.AARCH64
	}
	return arch.X86_64
}

// Number returns a call's number, if this architecture has it.
func Number(name string) (uintptr, bool) {
	number, ok := table().SyscallNames[name]
	if !ok && name == "newfstatat" {
		number, ok = table().SyscallNames["fstatat"]
	}
	return uintptr(number), ok
}

// Numbers is Number for the calls that this architecture has.
func Numbers(names ...string) []uintptr {
	var numbers []uintptr
	for _, name := range names {
		if number, ok := Number(name); ok {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// Name returns a call's name, and whether it has one.
func Name(number uintptr) (string, bool) {
	if name, ok := table().SyscallNumbers[int(number)]; ok {
		return name, true
	}
	return "syscall " + strconv.Itoa(int(number)), false
}

// essential calls are made between a fork and the first instruction of a command.
var essential = []string{
	"chdir", "clone", "close", "dup3", "execve", "exit", "exit_group", "fcntl", "futex", "ioctl", "mmap", "prlimit64",
	"read", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sendmsg", "setsid", "write",
}

// CheckDeniable refuses a name that is no system call, or one without which
// no command could start. A call that only the other architecture has is fine.
func CheckDeniable(name string) error {
	if slices.Contains(essential, name) {
		return fmt.Errorf("syscalls.deny: no command can start without %s; remove it, or use commands.allow to limit what runs", name)
	}
	_, onAMD := arch.X86_64.SyscallNames[name]
	_, onARM := arch.AARCH64.SyscallNames[name]
	if !onAMD && !onARM {
		hint := "`man 2 syscalls` lists them"
		if closest := spelling.Closest(name, slices.Sorted(maps.Keys(table().SyscallNames))); closest != "" {
			hint = fmt.Sprintf("did you mean %q?", closest)
		}
		return fmt.Errorf("syscalls.deny: %q is not a system call; %s", name, hint)
	}
	return nil
}
