package microvm

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/container"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/gofer"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/bootimage"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/qemu"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/vm"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// machineMemory is the size of a machine whose workload may take limit. The rest
// is for its kernel, that kernel's tables of pages, and its process 1.
func machineMemory(limit int64) int64 { return (limit + limit/40 + 160<<20) &^ (2<<20 - 1) }

// HostMemory is what such a machine may take of the host's, with its monitor and file servers.
func HostMemory(limit int64) int64 { return machineMemory(limit) + limit/100 + 384<<20 }

// Board describes a machine whose workload has these limits, but for what it boots.
func Board(emulate bool, cpus int, memory int64) qemu.Machine {
	m := qemu.Machine{
		Init: bootimage.Init, Emulate: emulate, CPUs: cpus, MemoryMiB: machineMemory(memory) >> 20,
		FilesTag: vm.FilesTag, MAC: net.HardwareAddr(netplan.SandboxMAC[:]).String(), MTU: netplan.MTU, Ports: vm.Ports,
	}
	if emulate {
		m.TimerKHz = timerKHz()
	}
	return m
}

// wiring is the settings of both jails and of the machine, and what joins them to the supervisor.
type wiring struct {
	jail.Wires
	monitor                    setup.Monitor
	files                      setup.Files
	machine                    vm.Settings
	monitorParcel, filesParcel setup.Parcel

	links                         isolation.Links
	orders, console, observations *os.File
}

func (v *instance) wire(ctx context.Context, spec *wall.Spec) (*wiring, error) {
	defer v.files.Owner.Close()
	image, err := v.kernels.Image(filepath.Join(v.files.Options.State, bootimage.CacheFolder))
	if err != nil {
		return nil, err
	}
	w := &wiring{links: isolation.Links{Framing: netplan.Ethernet}}
	m := Board(v.Emulate, spec.Limits.CPUs, spec.Limits.Memory)
	m.Kernel, m.Initramfs, m.Disk = "/boot/kernel", "/boot/initramfs", spec.Ephemeral
	if w.monitor.UseKVM = !v.Emulate; w.monitor.UseKVM && v.monitor.Owner.Spare {
		if devices, err := ownKVM(v.monitor.Owner); w.OK(err) {
			w.monitor.OwnKVM = w.monitorParcel.Add(devices)
		}
	}
	w.monitor.Argv = append([]string{v.program.Path}, m.Args()...)
	root := rootFor(v.program)
	root.Binds = append(root.Binds,
		rootfs.Bind{Source: image.Kernel, Target: m.Kernel, Personal: true}, rootfs.Bind{Source: image.Initramfs, Target: m.Initramfs, Personal: true})
	w.monitor.Root, err = v.monitor.Root(&w.monitorParcel, root)
	w.OK(err)

	if program, err := helper.Machine.Open(v.files.Options.State); w.OK(err) {
		w.monitor.Program = w.monitorParcel.Add(program.File)
	}

	// In the order of QEMU's descriptors.
	w.monitor.Passed = make([]setup.FD, 1+vm.Ports)
	w.links.Packets, w.monitor.Passed[0] = w.Socket(&w.monitorParcel, unix.SOCK_DGRAM)
	w.orders, w.monitor.Passed[vm.OrdersPort] = w.Socket(&w.monitorParcel, unix.SOCK_STREAM)
	w.links.Control, w.monitor.Passed[vm.ControlPort] = w.Socket(&w.monitorParcel, unix.SOCK_STREAM)
	if spec.Ephemeral {
		if disk, err := newDisk(ctx, spec); w.OK(err) {
			w.monitor.Passed = append(w.monitor.Passed, w.monitorParcel.Add(disk))
		}
	}
	w.console, w.monitor.Console = w.Pipe(&w.monitorParcel)
	w.observations, w.files.Observations = w.Pipe(&w.filesParcel)
	w.mounts(v.files, spec)
	if err := w.Err(); err != nil {
		w.closeParcels()
		return nil, err
	}
	return w, nil
}

// rootFor shows a program what it needs of the host.
func rootFor(program qemu.Program) *rootfs.Plan {
	var plan rootfs.Plan
	for _, path := range program.Needs {
		source, err := filepath.EvalSymlinks(path)
		switch {
		case err != nil, slices.ContainsFunc(plan.Binds, func(b rootfs.Bind) bool { return subpath.Within(path, b.Target) }):
		case slices.ContainsFunc(plan.Binds, func(b rootfs.Bind) bool { return subpath.Within(source, b.Target) }):
			plan.Links = append(plan.Links, rootfs.Link{Path: path, Target: source})
		default:
			plan.Binds = append(plan.Binds, rootfs.Bind{Source: source, Target: path})
		}
	}
	return &plan
}

func (w *wiring) mounts(files *jail.Process, spec *wall.Spec) {
	trees, err := gofer.Plan(&w.files, files, &w.filesParcel, &w.monitorParcel, spec)
	if !w.OK(err) {
		return
	}
	for _, folder := range slices.Concat(setup.SystemFolders, wall.ScratchFolders, []string{spec.Root.Home}) {
		w.files.MountPoints = append(w.files.MountPoints, setup.MountPoint{Path: folder})
	}
	var mounts []setup.NestedMount
	for i, tree := range trees {
		shown := setup.Tree{Server: tree.Server, Fixed: tree.Share == nil, Owners: setup.Owners{Base: jail.NestedBase, Kept: rootfs.UID}}
		if share := tree.Share; share != nil {
			shown.Volatile, shown.MountPoints = !share.Scratch, mountPointsIn(tree, trees)
			info, err := os.Stat(share.Source)
			w.files.MountPoints = append(w.files.MountPoints, setup.MountPoint{Path: share.Target, File: err == nil && !info.IsDir()})
		} else if spec.AsRoot {
			shown.Owners.Kept = 0
		}
		w.monitor.Trees = append(w.monitor.Trees, shown)
		mounts = append(mounts, setup.NestedMount{
			Source: vm.Shared + "/" + strconv.Itoa(i), Target: tree.Target, ReadOnly: tree.ReadOnly, NoExec: tree.NoExec,
		})
	}
	if nest, err := container.PlanNest(spec, mounts); w.OK(err) {
		w.machine.Nest = *nest
	}
}

// mountPointsIn returns the targets of the trees that lie inside one, relative to it.
func mountPointsIn(outer gofer.Tree, trees []gofer.Tree) (paths []string) {
	for _, tree := range trees {
		if path, inside := strings.CutPrefix(tree.Target, outer.Target+"/"); inside {
			paths = append(paths, path)
		}
	}
	return paths
}

func (w *wiring) closeParcels() {
	w.monitorParcel.Close()
	w.filesParcel.Close()
}
