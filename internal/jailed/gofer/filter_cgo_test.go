//go:build cgo && !race

package gofer

import (
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/bpf"
	"gvisor.dev/gvisor/pkg/seccomp"
)

// Two threads meet at a lock of the C library in about one start of a hundred, so no real process shows this reliably.
func TestTheCLibraryMayWaitForItsLocks(t *testing.T) {
	filter, err := compileFilter(600)
	if err != nil {
		t.Fatal(err)
	}
	var instructions []bpf.Instruction
	for _, f := range filter {
		instructions = append(instructions, bpf.Jump(f.Code, f.K, f.Jt, f.Jf))
	}
	program, err := bpf.Compile(instructions, false)
	if err != nil {
		t.Fatal(err)
	}
	for operation, want := range map[uint64]uint32{
		linux.FUTEX_WAIT:    unix.SECCOMP_RET_ALLOW,
		linux.FUTEX_WAKE:    unix.SECCOMP_RET_ALLOW,
		linux.FUTEX_REQUEUE: unix.SECCOMP_RET_KILL_PROCESS,
		linux.FUTEX_LOCK_PI: unix.SECCOMP_RET_KILL_PROCESS,
	} {
		const unset = 0xdead
		call := linux.SeccompData{
			Nr: unix.SYS_FUTEX, Arch: seccomp.LINUX_AUDIT_ARCH, Args: [6]uint64{0x1000, operation | linux.FUTEX_PRIVATE_FLAG, 2, 0, unset, unset},
		}
		got, err := bpf.Exec[bpf.NativeEndian](program, seccomp.DataAsBPFInput(&call, make([]byte, call.SizeBytes())))
		if got != want || err != nil {
			t.Errorf("futex operation %d gets %#x (%v), not %#x", operation, got, err, want)
		}
	}
}
