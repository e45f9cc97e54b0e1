package sentry

import (
	"slices"
	"strconv"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// allowDocker gives the guest init every capability of this kernel, and the engine its storage. It comes after describe.
func allowDocker(args *boot.Args, jail *jailed.Jail, s *setup.Kernel) {
	args.Conf.EnableRaw, args.Conf.AllowPacketEndpointWrite, args.Conf.AllowSUID = true, true, true

	process := args.Spec.Process
	rights := docker.Rights{UID: process.User.UID, GID: process.User.GID, NoNewPrivs: process.NoNewPrivileges}
	for capability := range linux.CAP_LAST_CAP + 1 {
		if slices.Contains(process.Capabilities.Bounding, capability.String()) {
			rights.Capabilities |= 1 << capability
		}
	}
	process.Env = append(process.Env, docker.RightsVariable+"="+rights.String())
	process.User, process.NoNewPrivileges = specs.User{AdditionalGids: []uint32{docker.Group}}, false
	all := specutils.AllCapabilities().Bounding
	process.Capabilities = &specs.LinuxCapabilities{Bounding: all, Effective: all, Permitted: all}

	// As a bind mount of nothing, it becomes a tmpfs whose pages are in a file.
	options := []string{"bind", "mode=710", "size=" + strconv.FormatInt(s.Limits.Disk, 10)}
	args.Spec.Mounts = append(args.Spec.Mounts, specs.Mount{Type: "bind", Source: "/docker", Destination: docker.Storage, Options: options})
	args.GoferMountConfs = append(args.GoferMountConfs, specutils.GoferMountConf{Lower: specutils.NoneLower, Upper: specutils.AnonOverlay})
	args.GoferFilestoreFDs = append(args.GoferFilestoreFDs, jail.FD(s.Docker))
}

func (w *watcher) hasDocker() bool { return w.Docker != 0 }

// isEngine is true of Docker's own programs, and of the guest init's threads that start them.
func (w *watcher) isEngine(t *kernel.Task) bool {
	return w.hasDocker() && slices.Contains(t.Credentials().ExtraKGIDs, docker.Group)
}

// isExempt is true of the guest init, unless a privileged container could take that over.
func (w *watcher) isExempt(t *kernel.Task) bool { return isGuestInit(t) && !w.hasDocker() }

// setgroups ends a process that poses as the engine. Before the call, another thread could still change the list.
func (w *watcher) setgroups(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		was := w.isEngine(t)
		result, control, err := next(t, number, args)
		if !was && w.isEngine(t) {
			t.PrepareGroupExit(linux.WaitStatusTerminationSignal(linux.SIGKILL))
			return 0, kernel.CtrlDoExit, nil
		}
		return result, control, err
	}
}
