package gvisor

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/gvisor/gofer"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/gvisor/sentry"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/netplan"
)

// wiring is the settings of both jails, and the sockets and pipes that join
// them to each other and to the supervisor.
type wiring struct {
	kernel                    sentry.Settings
	files                     gofer.Settings
	kernelParcel, filesParcel jail.Parcel

	links        isolation.Links
	observations []*os.File
	rootTar      *os.File

	ours []*os.File // the supervisor's ends, to close on failure
	err  error
}

func wire(files *jail.Process, spec *isolation.Spec, saved *isolation.Saved) (*wiring, error) {
	defer files.Owner.Close()
	w := &wiring{
		kernel: sentry.Settings{
			AsRoot: spec.AsRoot, NoExecScratch: spec.NoExecScratch, Commands: spec.Commands, DeniedSyscalls: spec.DeniedSyscalls,
			Limits: spec.Limits, WatchReads: spec.WatchReads, Home: spec.Root.Home, Daemon: spec.Daemon, ScratchHome: spec.ScratchHome,
		},
		files: gofer.Settings{Denied: spec.Commands.Denied, Limits: spec.Limits, AsRoot: spec.AsRoot && !spec.Daemon},
		links: isolation.Links{Framing: netplan.RawIP},
	}
	w.links.Control, w.kernel.Control = w.socket(unix.SOCK_STREAM)
	w.links.Packets, w.kernel.Packets = w.socket(unix.SOCK_SEQPACKET)
	w.observations = make([]*os.File, 2)
	w.observations[0], w.kernel.Observations = w.pipe(&w.kernelParcel)
	w.observations[1], w.files.Observations = w.pipe(&w.filesParcel)
	if exe, err := jail.Executable(); w.ok(err) {
		w.kernel.Init = w.kernelParcel.Add(exe)
	}
	if spec.Ephemeral {
		w.rootTar, w.kernel.RootTar = w.pipe(&w.kernelParcel)
		if spill, err := unnamedFile(spec.Spill); w.ok(err) {
			w.kernel.Spill = w.kernelParcel.Add(spill)
		}
	}
	if saved != nil {
		w.allowSaving(saved, files.Owner)
	}
	w.mounts(files, spec)
	if w.err != nil {
		w.closeParcels()
		for _, f := range w.ours {
			f.Close()
		}
		return nil, w.err
	}
	return w, nil
}

func (w *wiring) mounts(files *jail.Process, spec *isolation.Spec) {
	var err error
	w.files.Root, err = files.Root(&w.filesParcel, &spec.Root)
	w.ok(err)
	w.kernel.Root = w.serveFromRoot("/")

	covering := slices.Clone(isolation.ScratchFolders)
	if spec.ScratchHome {
		covering = append(covering, spec.Root.Home)
	}
	for _, share := range spec.Shares {
		covering = append(covering, share.Target)
		served := gofer.Share{Share: share}
		served.From, served.LayerFrom, err = files.Share(&w.filesParcel, &share)
		w.ok(err)
		mount := sentry.Mount{
			Target: share.Target, Served: true, ReadOnly: share.Mode == isolation.ReadOnly,
			NoExec: share.Private && spec.NoExecScratch, Volatile: share.Mode == isolation.ReadOnly,
		}
		mount.Server, served.Client = w.connection()
		w.kernel.Mounts, w.files.Shares = append(w.kernel.Mounts, mount), append(w.files.Shares, served)
	}
	// What the root has under another mount needs a mount of its own.
	for _, bind := range spec.Root.Binds {
		if slices.ContainsFunc(covering, func(folder string) bool { return bind.Target != folder && isolation.Within(bind.Target, folder) }) {
			w.kernel.Mounts = append(w.kernel.Mounts, sentry.Mount{Target: bind.Target, ReadOnly: true, Server: w.serveFromRoot(bind.Target)})
		}
	}
}

func (w *wiring) serveFromRoot(path string) jail.FD {
	server, client := w.connection()
	w.files.Views = append(w.files.Views, gofer.View{Path: path, Client: client})
	return server
}

// ok keeps the first error.
func (w *wiring) ok(err error) bool {
	if w.err == nil {
		w.err = err
	}
	return err == nil
}

// connection joins the kernel to a file server.
func (w *wiring) connection() (kernelEnd, filesEnd jail.FD) {
	a, b, err := jail.SocketPair(unix.SOCK_STREAM)
	if !w.ok(err) {
		return 0, 0
	}
	return w.kernelParcel.Add(a), w.filesParcel.Add(b)
}

// socket joins the supervisor to the kernel.
func (w *wiring) socket(kind int) (*os.File, jail.FD) {
	ours, theirs, err := jail.SocketPair(kind)
	if !w.ok(err) {
		return nil, 0
	}
	w.ours = append(w.ours, ours)
	return ours, w.kernelParcel.Add(theirs)
}

// pipe leads from a jail to the supervisor.
func (w *wiring) pipe(parcel *jail.Parcel) (*os.File, jail.FD) {
	ours, theirs, err := os.Pipe()
	if !w.ok(err) {
		return nil, 0
	}
	w.ours = append(w.ours, ours)
	return ours, parcel.Add(theirs)
}

func (w *wiring) closeParcels() {
	w.kernelParcel.Close()
	w.filesParcel.Close()
}

func unnamedFile(folder string) (*os.File, error) {
	f, err := os.CreateTemp(folder, "root")
	if err != nil {
		return nil, fmt.Errorf("making room for the ephemeral root: %w", err)
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
