// Package filter makes the seccomp filter of every jail, from lists of rules. It is used
// on both sides of the wall: the host compiles a container's, and other jails their own.
package filter

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/bpf"
	"gvisor.dev/gvisor/pkg/seccomp"
)

// Compile turns rules into a program. The first set that matches a call decides, and a
// call that none matches gets otherwise. One of another architecture kills the process.
//
// Most calls are simply allowed, and as ranges of numbers they compile many times faster than one by one.
func Compile(otherwise seccomp.Action, sets ...seccomp.RuleSet) ([]unix.SockFilter, error) {
	plain, rest := takePlain(sets)
	instructions, err := compileEach(otherwise, rest)
	if err != nil {
		return nil, fmt.Errorf("compiling the system-call filter: %w", err)
	}
	return Program(append(allowRanges(plain), instructions...)), nil
}

func compileEach(otherwise seccomp.Action, sets []seccomp.RuleSet) ([]bpf.Instruction, error) {
	program := &seccomp.Program{RuleSets: sets, Options: seccomp.ProgramOptions{
		DefaultAction: otherwise, BadArchAction: seccomp.KillProcess, SkipOptimizations: true,
	}}
	instructions, _, err := program.Build()
	return instructions, err
}

// Program gives gVisor's instructions the type that Linux takes.
func Program(instructions []bpf.Instruction) []unix.SockFilter {
	program := make([]unix.SockFilter, len(instructions))
	for i, in := range instructions {
		program[i] = unix.SockFilter{Code: in.OpCode, Jt: in.JumpIfTrue, Jf: in.JumpIfFalse, K: in.K}
	}
	return program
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
