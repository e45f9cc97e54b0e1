// Package gofer is the jail that has a sandbox's files and serves them to its own
// kernel, gVisor or a machine's. It is outside the inner wall and runs no workload, but takes
// what the kernel sends for hostile.
package gofer

import (
	"fmt"
	"io"
	"os"
	"path"
	"runtime"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/unet"
	fsgofer "gvisor.dev/gvisor/runsc/gofer/fs"

	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/fileserver"
	"github.com/glassroom-sandbox/glassroom/internal/wire/ledger"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	layerformat "github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// Main is the program of the file servers' jail.
func Main() { jailed.Run(run) }

func run(jail *jailed.Jail) error {
	log.SetTarget(&log.Writer{Next: io.Discard})
	log.SetLevel(log.Warning)
	// Each connection waits in system calls, and keeps one of Go's processors from the others for a while.
	runtime.GOMAXPROCS(8)
	ownFDs, ownFDsPath, err := fsmount.OwnDescriptors()
	if err != nil {
		return err
	}
	if err := fsgofer.OpenProcSelfFD(ownFDsPath); err != nil {
		return err
	}
	unix.Close(int(ownFDs))
	// While the host works out the settings.
	program, err := compileFilter(fsgofer.ProcSelfFD())
	if err != nil {
		return err
	}
	s, err := jailed.Receive[setup.Files](jail)
	if err != nil {
		return err
	}
	if s.MountOnly != nil {
		return sendMount(jail, s.MountOnly)
	}
	for _, loan := range s.Loans {
		if err := lend(jail, loan); err != nil {
			return err
		}
	}
	folders, err := build(jail, s)
	if err != nil {
		return err
	}
	// The layer and a home may contain files whose modes shut out their owner.
	if err := jail.Keep(unix.CAP_DAC_OVERRIDE, unix.CAP_DAC_READ_SEARCH, unix.CAP_FOWNER); err != nil {
		return err
	}
	ours, connections, err := connect(jail, s, folders)
	if err != nil {
		return err
	}
	if err := jailed.InstallFilter(program); err != nil {
		return err
	}
	for _, start := range connections {
		start()
	}
	return serveOrders(jail, ours)
}

// serveOrders says that the jail is ready, and then follows the supervisor's orders until that is gone.
func serveOrders(jail *jailed.Jail, ours *fileserver.Server) error {
	var release func()
	for order := make([]byte, 1); ; {
		if _, err := jail.Socket().Write([]byte{setup.Done}); err != nil {
			return err
		}
		if _, err := jail.Socket().Read(order); err != nil {
			return err
		}
		if order[0] == setup.HoldFiles {
			release = ours.HoldLayers()
		} else {
			release()
		}
	}
}

// build enters the root, and returns the shares, which are attached nowhere.
func build(jail *jailed.Jail, s *setup.Files) ([]fileserver.Folders, error) {
	builder, err := jail.OpenRoot(&s.Root)
	if err != nil {
		return nil, err
	}
	folders := make([]fileserver.Folders, len(s.Shares))
	for i, share := range s.Shares {
		source, layer, err := jail.OpenShare(&share.Share)
		if err != nil {
			return nil, err
		}
		folders[i] = fileserver.Folders{Source: int(source), Upper: -1, Work: -1}
		if share.Replacer != 0 {
			folders[i].Replacement = askReplacer(jail.FD(share.Replacer))
		}
		if share.Volume != nil {
			folders[i].Ledger = ledger.New(jail.FD(share.Ledger), share.Volume.Quota)
		}
		if share.Mode != wall.CopyOnWrite {
			continue
		}
		for name, fd := range map[string]*int{"upper": &folders[i].Upper, "work": &folders[i].Work} {
			if *fd, err = unix.Openat(int(layer), name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
				return nil, fmt.Errorf("opening the layer's %s folder: %w", name, err)
			}
		}
		if share.Private {
			continue // nobody reviews a cache's layer
		}
		base, err := unix.Openat(int(layer), layerformat.BaseFile, unix.O_RDWR|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return nil, fmt.Errorf("opening the layer's file of bases: %w", err)
		}
		folders[i].Base = os.NewFile(uintptr(base), layerformat.BaseFile)
	}
	if err := builder.Enter(nil); err != nil {
		return nil, err
	}
	for _, point := range s.MountPoints {
		// One that is there, or lies in another mount, is not needed. The kernel reports the rest.
		_ = fsmount.MakeMountPoint(point.Path, !point.File)
	}
	for _, denied := range s.Denied {
		if err := builder.Mask(denied); err != nil {
			return nil, err
		}
	}
	return folders, builder.Finish()
}

var modes = map[wall.ShareMode]fileserver.Mode{
	wall.ReadOnly: fileserver.ReadOnly, wall.CopyOnWrite: fileserver.CopyOnWrite, wall.WriteThrough: fileserver.WriteThrough,
}

// connect prepares every connection, and returns what starts each.
func connect(jail *jailed.Jail, s *setup.Files, folders []fileserver.Folders) (*fileserver.Server, []func(), error) {
	var starts []func()
	add := func(client setup.FD, at string, options lisafs.ConnectionOpts, impl lisafs.ConnectionImpl) error {
		socket, err := unet.NewSocket(jail.FD(client))
		if err != nil {
			return err
		}
		// A server each, as one server renames one thing at a time.
		server := lisafs.NewServer()
		connection, err := server.CreateConnection(socket, at, options, impl)
		starts = append(starts, func() { server.StartConnection(connection) })
		return err
	}
	stock := &fsgofer.Config{DonateMountPointFD: true, RUID: rootfs.UID, EUID: rootfs.UID, RGID: rootfs.GID, EGID: rootfs.GID}
	for _, view := range s.Views {
		if err := add(view.Client, view.Path, fsgofer.ConnectionOpts(true), fsgofer.NewConnectionImpl(stock)); err != nil {
			return nil, nil, fmt.Errorf("serving %s: %w", view.Path, err)
		}
	}

	reports := wall.NewReporter(os.NewFile(uintptr(jail.FD(s.Observations)), "observations"), func() { os.Exit(1) })
	// inotify takes only a path, and the jail has no /proc. A pod's seccomp profile allows neither call.
	if unix.Fchdir(fsgofer.ProcSelfFD()) != nil {
		s.MaxWatches = 0
	}
	var roots []judge.Root
	for i, share := range s.Shares {
		if !share.Private {
			roots = append(roots, judge.Root{Path: share.Source, As: share.Target, FD: folders[i].Source})
		}
	}
	hiding, err := judge.New(s.Hiding, roots)
	if err != nil {
		return nil, nil, err
	}
	ours := fileserver.New(fileserver.Config{
		ProcSelfFD: fsgofer.ProcSelfFD(), MaxWatches: s.MaxWatches, Judge: hiding,
		Quotas: map[string]int64{"disk": s.Limits.Disk, "scratch": s.Limits.Scratch},
		Full: func(quota string) {
			reports.Report(wall.Observation{Action: wall.Quota, Path: quota, Refused: true})
		},
	})
	for i, share := range s.Shares {
		refused := func(why fileserver.Reason, relative string) {
			// The kernel reports the attempt as it was spelt. This names the file
			// behind a link, and is reported even if the kernel says nothing.
			if why == fileserver.Hidden {
				reports.Report(wall.Observation{
					Action: wall.Look, Path: path.Join(share.Target, relative), Refused: true, Known: true, Errno: unix.EACCES,
				})
			}
		}
		var err error
		if s.Wire || s.WireVolumes && share.Volume != nil {
			var start func()
			start, err = ours.Wire(jail.FD(share.Client), describe(s, &share), folders[i], refused)
			starts = append(starts, start)
		} else if impl, options, failed := ours.Lisafs(describe(s, &share), folders[i], refused); failed != nil {
			err = failed
		} else {
			err = add(share.Client, "/", options, impl)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("serving %s: %w", share.Source, err)
		}
	}
	return ours, starts, nil
}

func describe(s *setup.Files, share *setup.Served) fileserver.Share {
	served := fileserver.Share{
		Mode: modes[share.Mode], UID: rootfs.UID, GID: rootfs.GID, Quota: "disk", CountExisting: share.Private,
		Exclusive: share.Scratch || share.Private && share.Mode == wall.CopyOnWrite, Masked: share.Masked, Guard: share.Guard,
	}
	if !share.Private {
		served.Judged = share.Source
	}
	if s.AsRoot {
		served.UID, served.GID = 0, 0
	}
	if share.Scratch {
		served.Quota = "scratch"
	}
	if share.Volume != nil {
		served.Quota = ""
	}
	return served
}
