package sentry

import (
	"crypto/sha256"
	"embed"
	"encoding/binary"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/bpf"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap"
	"gvisor.dev/gvisor/runsc/boot/filter/config"

	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filter"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// The filter names these two descriptors, so they have the same numbers in every kernel.
const (
	controllerFD = 600
	ownFDsFD     = 601
)

// renumber moves a descriptor to one of those numbers.
func renumber(from, to int) error {
	defer unix.Close(from)
	return unix.Dup3(from, to, unix.O_CLOEXEC)
}

// compiled has the usual filters on amd64, each named by a digest of its rules. Compiling
// takes a tenth of a start. TestCompiledFilters checks them, and writes them if given -update.
//
//go:embed filters/*.bpf
var compiled embed.FS

// hostAccess is gVisor's own choice. Without an overlay it tries to make mount points in
// the folders that it has, which the host refuses.
func hostAccess(s *setup.Kernel) config.HostFSAccess {
	if s.Spill == 0 || slices.ContainsFunc(s.Mounts, func(m setup.KernelMount) bool { return !m.Served }) {
		return config.HostFSReadWrite
	}
	return config.HostFSReadOnly
}

// filterProgram is gVisor's filter for its own kernel, and the name that it has once compiled.
func filterProgram(access config.HostFSAccess) (*seccomp.Program, string) {
	options := config.Options{
		Platform: new(systrap.Systrap).SeccompInfo(), HostFS: access,
		ProcSelfFD: ownFDsFD, ControllerFD: controllerFD, VendorSyscalls: config.HostVendorSyscalls(),
	}
	allowed, denied := config.Rules(options)
	program := &seccomp.Program{
		RuleSets: append(filter.Libc(), seccomp.RuleSet{Rules: denied}, seccomp.RuleSet{Rules: allowed, Action: seccomp.Allow}),
		Options:  config.SeccompOptions(options),
	}
	program.Options.DefaultAction, program.Options.BadArchAction = seccomp.KillProcess, seccomp.KillProcess
	digest := sha256.Sum256(fmt.Appendln(nil, options.ConfigKey(), program.RuleSets, program.Options))
	return program, fmt.Sprintf("filters/%x.bpf", digest[:16])
}

// buildFilter compiles unless these very rules have been compiled already.
func buildFilter(access config.HostFSAccess) ([]bpf.Instruction, error) {
	program, name := filterProgram(access)
	if code, err := compiled.ReadFile(name); err == nil {
		instructions := make([]bpf.Instruction, len(code)/binary.Size(bpf.Instruction{}))
		_, err := binary.Decode(code, binary.LittleEndian, instructions)
		return instructions, err
	}
	instructions, _, err := program.Build()
	return instructions, err
}

// installFilter takes the place of gVisor's own step, before any process exists.
func installFilter(s *setup.Kernel) error {
	instructions, err := buildFilter(hostAccess(s))
	if err != nil {
		return err
	}
	return jailed.InstallFilter(filter.Program(instructions))
}
