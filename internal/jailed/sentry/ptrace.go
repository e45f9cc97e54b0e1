package sentry

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// Where u_debugreg lies in x86-64's struct user. On arm64 these offsets are refused anyway.
const (
	debugRegisters    = 848
	debugRegistersEnd = debugRegisters + 8*8
)

// refuseDebugRegisters fails what gVisor would accept and ignore, so that a debugger
// does not wait for a watchpoint that cannot fire. Clearing a register succeeds.
func refuseDebugRegisters(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, control, err := next(t, number, args)
		offset, value := args[2].Value, args[3].Value
		if err == nil && args[0].Int64() == linux.PTRACE_POKEUSR && offset >= debugRegisters && offset < debugRegistersEnd && value != 0 {
			return 0, nil, linuxerr.EOPNOTSUPP
		}
		return result, control, err
	}
}
