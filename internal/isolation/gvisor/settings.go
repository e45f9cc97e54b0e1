package gvisor

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/gofer"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// settings are those of both jails, with the supervisor's ends of what leads to them.
type settings struct {
	kernel setup.Kernel
	files  setup.Files
	links  isolation.Links
}

// plan leaves its errors in g.Err.
func (g *instance) plan(spec *wall.Spec, observe func(wall.Observation)) *settings {
	defer g.files.Owner.Close()
	s := &settings{
		kernel: setup.Kernel{
			AsRoot: spec.AsRoot, NoExecScratch: spec.NoExecScratch, Commands: spec.Commands, DeniedSyscalls: spec.DeniedSyscalls,
			Limits: spec.Limits, WatchReads: spec.WatchReads, Home: spec.Root.Home, Daemon: spec.Daemon, ScratchHome: spec.ScratchHome,
			Scratch: spec.Scratch(), Volumes: spec.Volumes, AnyOwner: spec.AnyOwner, Exceptions: spec.Root.Exceptions,
			Observations: g.Observe(g.kernel, observe),
		},
		// A sandbox that can be saved has only read-only shares, which gVisor's own client serves, and volumes.
		files: setup.Files{Wire: g.saved == nil, WireVolumes: true, KeepRoots: g.saved != nil, Observations: g.Observe(g.files, observe)},
		links: isolation.Links{Framing: netplan.RawIP},
	}
	s.links.Control, s.kernel.Control = g.Socket(g.kernel, unix.SOCK_STREAM)
	s.links.Packets, s.kernel.Packets = g.Socket(g.kernel, unix.SOCK_SEQPACKET)
	guestInit := helper.Guest
	if spec.Daemon {
		guestInit = helper.Daemon // it starts the daemon from its own file
	}
	if program, err := guestInit.Open(g.files.Options.State); g.OK(err) {
		s.kernel.Init = g.lend(s, program)
	}
	if spec.Root.Owners != "" {
		if table, err := os.Open(spec.Root.Owners); g.OK(err) {
			s.kernel.Owners = g.lend(s, helper.File{File: table, Path: spec.Root.Owners})
		}
	}
	if spec.Ephemeral {
		g.rootTar, s.kernel.RootTar = g.Pipe(g.kernel)
		jail.ResizePipe(g.rootTar, jail.SmallPipe) // until SaveRoot
		if spill, err := spec.SpillFile(); g.OK(err) {
			s.kernel.Spill = g.kernel.Parcel.Add(spill)
		}
	}
	if spec.Docker {
		if storage, err := spec.SpillFile(); g.OK(err) {
			s.kernel.Docker = g.kernel.Parcel.Add(storage)
		}
	}
	if g.saved != nil {
		g.planSaving(s)
	}
	trees, err := gofer.Plan(&s.files, g.files, g.kernel, spec)
	if !g.OK(err) {
		return s
	}
	s.kernel.Root = trees[0].Server
	for _, tree := range trees[1:] {
		served := tree.Share != nil
		if served && tree.Share.Volume != nil {
			volume := setup.VolumeMount{Server: tree.Server, ID: tree.Share.Volume.ID, Target: tree.Target, NoExec: tree.NoExec}
			s.kernel.VolumeMounts = append(s.kernel.VolumeMounts, volume)
			continue
		}
		s.kernel.Mounts = append(s.kernel.Mounts, setup.KernelMount{
			Server: tree.Server, Target: tree.Target, ReadOnly: tree.ReadOnly, NoExec: tree.NoExec, Served: served, Wire: served && s.files.Wire,
		})
	}
	return s
}

// lend takes files over, and returns the socket on which the kernel gets them. It reads them
// while its workload runs, and must not be able to change what other runs will use.
func (g *instance) lend(s *settings, files ...helper.File) setup.FD {
	var loan setup.Loan
	var fds []int
	for _, f := range files {
		defer f.Close()
		fds, loan.Paths = append(fds, int(f.Fd())), append(loan.Paths, f.Path)
	}
	lender, borrower, err := setup.SocketPair(unix.SOCK_SEQPACKET)
	if !g.OK(err) {
		return 0
	}
	// A spare user has no rights to root's files. A program that is sealed, or is running, cannot be written.
	if g.kernel.Owner.Spare || files[0].Path == "" {
		defer lender.Close()
		g.OK(unix.Sendmsg(int(lender.Fd()), []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL))
	} else {
		loan.To = g.files.Parcel.Add(lender)
		s.files.Loans = append(s.files.Loans, loan)
	}
	return g.kernel.Parcel.Add(borrower)
}
