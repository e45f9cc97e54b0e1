package filter

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/bpf"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
)

func TestRangesChangeNoVerdict(t *testing.T) {
	for _, sets := range [][]seccomp.RuleSet{{{Rules: GoRuntime(), Action: seccomp.Allow}}, {
		{Rules: Every("getcwd", "ptrace"), Action: seccomp.UserNotify},
		{Rules: Only("ioctl", Either(1, unix.TIOCSTI)).Merge(Only("openat", AnyBit(2, unix.O_RDWR, seccomp.PerArg{}))), Action: Refuse(unix.EPERM)},
		{Rules: Every(syscalls.Allowed()...).Merge(Every("ioctl")), Action: seccomp.Allow},
		{Rules: Every("socket", "read"), Action: Refuse(unix.EAFNOSUPPORT)},
	}} {
		filter, err := Compile(seccomp.UserNotify, sets...)
		var instructions []bpf.Instruction
		for _, f := range filter {
			instructions = append(instructions, bpf.Jump(f.Code, f.K, f.Jt, f.Jf))
		}
		ours, ourErr := bpf.Compile(instructions, false)
		instructions, ruleErr := compileEach(seccomp.UserNotify, sets)
		oneByOne, theirErr := bpf.Compile(instructions, false)
		if err := errors.Join(err, ourErr, ruleErr, theirErr); err != nil {
			t.Fatal(err)
		}
		const x32 = 0x40000000
		seen := map[uint32]bool{}
		for number := int32(-1); number < 600; number++ {
			for _, call := range []linux.SeccompData{
				{Nr: number, Arch: seccomp.LINUX_AUDIT_ARCH},
				{Nr: number, Arch: seccomp.LINUX_AUDIT_ARCH, Args: [6]uint64{1<<32 - 1, unix.TIOCSTI, 1<<32 - 1}},
				{Nr: number | x32, Arch: seccomp.LINUX_AUDIT_ARCH},
				{Nr: number, Arch: unix.AUDIT_ARCH_I386},
			} {
				input := seccomp.DataAsBPFInput(&call, make([]byte, call.SizeBytes()))
				got, ourErr := bpf.Exec[bpf.NativeEndian](ours, input)
				want, theirErr := bpf.Exec[bpf.NativeEndian](oneByOne, input)
				if seen[got] = true; got != want || ourErr != nil || theirErr != nil {
					t.Fatalf("%+v gets %#x (%v), not %#x (%v)", call, got, ourErr, want, theirErr)
				}
			}
		}
		if !seen[unix.SECCOMP_RET_ALLOW] || !seen[unix.SECCOMP_RET_USER_NOTIF] || !seen[unix.SECCOMP_RET_KILL_PROCESS] {
			t.Errorf("the only verdicts were %v", seen)
		}
	}
}
