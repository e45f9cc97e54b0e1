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

// wiring is the settings of both jails, and the sockets and pipes that join
// them to each other and to the supervisor.
type wiring struct {
	jail.Wires
	kernel                    setup.Kernel
	files                     setup.Files
	kernelParcel, filesParcel setup.Parcel

	links        isolation.Links
	observations []*os.File
	rootTar      *os.File
}

func wire(files *jail.Process, spec *wall.Spec, saved *isolation.Saved) (*wiring, error) {
	defer files.Owner.Close()
	w := &wiring{
		kernel: setup.Kernel{
			AsRoot: spec.AsRoot, NoExecScratch: spec.NoExecScratch, Commands: spec.Commands, DeniedSyscalls: spec.DeniedSyscalls,
			Limits: spec.Limits, WatchReads: spec.WatchReads, Home: spec.Root.Home, Daemon: spec.Daemon, ScratchHome: spec.ScratchHome,
		},
		links: isolation.Links{Framing: netplan.RawIP},
	}
	w.links.Control, w.kernel.Control = w.Socket(&w.kernelParcel, unix.SOCK_STREAM)
	w.links.Packets, w.kernel.Packets = w.Socket(&w.kernelParcel, unix.SOCK_SEQPACKET)
	w.observations = make([]*os.File, 2)
	w.observations[0], w.kernel.Observations = w.Pipe(&w.kernelParcel)
	w.observations[1], w.files.Observations = w.Pipe(&w.filesParcel)
	guestInit := helper.Guest
	if spec.Daemon {
		guestInit = helper.Daemon // it starts the daemon from its own file
	}
	if program, err := guestInit.Open(files.Options.State); w.OK(err) {
		w.kernel.Init = w.lend(files.Owner, program)
	}
	if spec.Ephemeral {
		w.rootTar, w.kernel.RootTar = w.Pipe(&w.kernelParcel)
		if spill, err := spec.SpillFile(); w.OK(err) {
			w.kernel.Spill = w.kernelParcel.Add(spill)
		}
	}
	if saved != nil {
		w.allowSaving(saved, files.Owner)
	}
	// Only gVisor's own client can be saved, and such a sandbox has only read-only shares.
	w.files.Wire, w.files.KeepRoots = saved == nil, saved != nil
	w.mounts(files, spec)
	if err := w.Err(); err != nil {
		w.closeParcels()
		return nil, err
	}
	return w, nil
}

// lend takes files over, and returns the socket on which the kernel gets them. It reads them
// while its workload runs, and must not be able to change what other runs will use.
func (w *wiring) lend(owner *jail.Identity, files ...helper.File) setup.FD {
	var loan setup.Loan
	var fds []int
	for _, f := range files {
		defer f.Close()
		fds, loan.Paths = append(fds, int(f.Fd())), append(loan.Paths, f.Path)
	}
	lender, borrower, err := setup.SocketPair(unix.SOCK_SEQPACKET)
	if !w.OK(err) {
		return 0
	}
	// A spare user has no rights to root's files. A program that is sealed, or is running, cannot be written.
	if owner.Spare || files[0].Path == "" {
		defer lender.Close()
		w.OK(unix.Sendmsg(int(lender.Fd()), []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL))
	} else {
		loan.To = w.filesParcel.Add(lender)
		w.files.Loans = append(w.files.Loans, loan)
	}
	return w.kernelParcel.Add(borrower)
}

func (w *wiring) mounts(files *jail.Process, spec *wall.Spec) {
	trees, err := gofer.Plan(&w.files, files, &w.filesParcel, &w.kernelParcel, spec)
	if !w.OK(err) {
		return
	}
	w.kernel.Root = trees[0].Server
	for _, tree := range trees[1:] {
		served := tree.Share != nil
		w.kernel.Mounts = append(w.kernel.Mounts, setup.KernelMount{
			Server: tree.Server, Target: tree.Target, ReadOnly: tree.ReadOnly, NoExec: tree.NoExec, Served: served, Wire: served && w.files.Wire,
		})
	}
}

func (w *wiring) closeParcels() {
	w.kernelParcel.Close()
	w.filesParcel.Close()
}
