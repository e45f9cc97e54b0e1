package container

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/bpf"
	"gvisor.dev/gvisor/pkg/seccomp"
)

// compileFilter turns rules into a program. Most calls are simply allowed, and
// as ranges of numbers they compile many times faster than one by one.
func compileFilter(sets []seccomp.RuleSet) ([]unix.SockFilter, error) {
	plain, rest := takePlain(sets)
	instructions, err := compileRules(rest)
	if err != nil {
		return nil, fmt.Errorf("compiling the system-call filter: %w", err)
	}
	var filter []unix.SockFilter
	for _, in := range append(allowRanges(plain), instructions...) {
		filter = append(filter, unix.SockFilter{Code: in.OpCode, Jt: in.JumpIfTrue, Jf: in.JumpIfFalse, K: in.K})
	}
	return filter, nil
}

func compileRules(sets []seccomp.RuleSet) ([]bpf.Instruction, error) {
	program := &seccomp.Program{RuleSets: sets, Options: seccomp.ProgramOptions{
		DefaultAction: seccomp.UserNotify, BadArchAction: seccomp.KillProcess, SkipOptimizations: true,
	}}
	instructions, _, err := program.Build()
	return instructions, err
}

// takePlain takes out, in order, the calls whose first rule allows them outright.
func takePlain(sets []seccomp.RuleSet) (plain []uintptr, rest []seccomp.RuleSet) {
	ruled := map[uintptr]bool{}
	for _, set := range sets {
		kept := seccomp.NewSyscallRules()
		for _, number := range set.Rules.Sysnos() {
			rule := set.Rules.Get(number)
			if _, always := rule.(seccomp.MatchAll); always && set.Action == seccomp.Allow && !ruled[number] {
				plain = append(plain, number)
			} else {
				kept.Set(number, rule)
			}
			ruled[number] = true
		}
		set.Rules = kept
		rest = append(rest, set)
	}
	slices.Sort(plain)
	return plain, rest
}

// allowRanges allows these calls of our own architecture, and leaves all else
// to the instructions that follow.
func allowRanges(numbers []uintptr) []bpf.Instruction {
	var ranges []bpf.Instruction
	for len(numbers) > 0 {
		n := 1
		for n < len(numbers) && numbers[n] == numbers[n-1]+1 {
			n++
		}
		ranges = append(ranges,
			bpf.Jump(bpf.Jmp|bpf.Jge|bpf.K, uint32(numbers[0]), 0, 2),
			bpf.Jump(bpf.Jmp|bpf.Jgt|bpf.K, uint32(numbers[n-1]), 1, 0),
			bpf.Stmt(bpf.Ret|bpf.K, unix.SECCOMP_RET_ALLOW))
		numbers = numbers[n:]
	}
	const numberAt, architectureAt = 0, 4 // in struct seccomp_data
	return append([]bpf.Instruction{
		bpf.Stmt(bpf.Ld|bpf.Abs|bpf.W, architectureAt),
		bpf.Jump(bpf.Jmp|bpf.Jeq|bpf.K, seccomp.LINUX_AUDIT_ARCH, 1, 0),
		bpf.Stmt(bpf.Jmp|bpf.Ja, uint32(len(ranges)+1)),
		bpf.Stmt(bpf.Ld|bpf.Abs|bpf.W, numberAt),
	}, ranges...)
}
