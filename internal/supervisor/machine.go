package supervisor

import (
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/bootimage"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func (s *Sandbox) launchMachine(options isolation.Options) (isolation.Instance, error) {
	return microvm.Options{
		Emulate: s.policy.Emulate, Kernel: s.getenv(bootimage.Variable), Path: s.getenv("PATH"),
	}.Launch(options)
}

// machineMemory is limits.Spec.Machine.
func (s *Sandbox) machineMemory() policy.Size {
	if s.policy.Isolation != policy.MicroVM {
		return 0
	}
	return policy.Size(microvm.HostMemory(s.spec.Limits.Memory))
}
