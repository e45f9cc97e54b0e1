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

// settings are those of both jails and of the machine, with the supervisor's ends of what leads to them.
type settings struct {
	monitor setup.Monitor
	files   setup.Files
	machine vm.Settings

	links           isolation.Links
	orders, console *os.File
}

// plan leaves its errors in v.Err.
func (v *instance) plan(ctx context.Context, spec *wall.Spec, observe func(wall.Observation)) *settings {
	defer v.files.Owner.Close()
	image, err := v.kernels.Image(filepath.Join(v.files.Options.State, bootimage.CacheFolder))
	if !v.OK(err) {
		return nil
	}
	s := &settings{links: isolation.Links{Framing: netplan.Ethernet}}
	m := Board(v.Emulate, spec.Limits.CPUs, spec.Limits.Memory)
	m.Kernel, m.Initramfs, m.Disk = "/boot/kernel", "/boot/initramfs", spec.Ephemeral
	if s.monitor.UseKVM = !v.Emulate; s.monitor.UseKVM && v.monitor.Owner.Spare {
		if devices, err := ownKVM(v.monitor.Owner); v.OK(err) {
			s.monitor.OwnKVM = v.monitor.Parcel.Add(devices)
		}
	}
	s.monitor.Argv = append([]string{v.program.Path}, m.Args()...)
	root := rootFor(v.program)
	root.Binds = append(root.Binds,
		rootfs.Bind{Source: image.Kernel, Target: m.Kernel, Personal: true}, rootfs.Bind{Source: image.Initramfs, Target: m.Initramfs, Personal: true})
	s.monitor.Root, err = v.monitor.Root(root)
	v.OK(err)

	if program, err := helper.Machine.Open(v.files.Options.State); v.OK(err) {
		s.monitor.Program = v.monitor.Parcel.Add(program.File)
	}

	// In the order of QEMU's descriptors.
	s.monitor.Passed = make([]setup.FD, 1+vm.Ports)
	s.links.Packets, s.monitor.Passed[0] = v.Socket(v.monitor, unix.SOCK_DGRAM)
	s.orders, s.monitor.Passed[vm.OrdersPort] = v.Socket(v.monitor, unix.SOCK_STREAM)
	s.links.Control, s.monitor.Passed[vm.ControlPort] = v.Socket(v.monitor, unix.SOCK_STREAM)
	if spec.Ephemeral {
		if disk, err := newDisk(ctx, spec); v.OK(err) {
			s.monitor.Passed = append(s.monitor.Passed, v.monitor.Parcel.Add(disk))
		}
	}
	s.console, s.monitor.Console = v.Pipe(v.monitor)
	s.files.Observations = v.Observe(v.files, observe)
	v.planMounts(s, spec)
	return s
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

func (v *instance) planMounts(s *settings, spec *wall.Spec) {
	trees, err := gofer.Plan(&s.files, v.files, v.monitor, spec)
	if !v.OK(err) {
		return
	}
	for _, folder := range slices.Concat(setup.SystemFolders, spec.Scratch(), []string{spec.Root.Home}) {
		s.files.MountPoints = append(s.files.MountPoints, setup.MountPoint{Path: folder})
	}
	if spec.Root.Owners != "" {
		if table, err := os.Open(spec.Root.Owners); v.OK(err) {
			s.monitor.Owners, s.monitor.Exceptions = v.monitor.Parcel.Add(table), spec.Root.Exceptions
		}
	}
	var mounts []setup.NestedMount
	for i, tree := range trees {
		shown := setup.Tree{Server: tree.Server, Fixed: tree.Share == nil, Owners: setup.Owners{Base: jail.NestedBase, Kept: rootfs.UID}}
		if share := tree.Share; share != nil {
			shown.Volatile, shown.MountPoints = !share.Scratch, mountPointsIn(tree, trees)
			info, err := os.Stat(share.Source)
			s.files.MountPoints = append(s.files.MountPoints, setup.MountPoint{Path: share.Target, File: err == nil && !info.IsDir()})
		} else if spec.AsRoot {
			shown.Owners.Kept = 0
		}
		s.monitor.Trees = append(s.monitor.Trees, shown)
		mounts = append(mounts, setup.NestedMount{
			Source: vm.Shared + "/" + strconv.Itoa(i), Target: tree.Target, ReadOnly: tree.ReadOnly, NoExec: tree.NoExec,
		})
	}
	if nest, err := container.PlanNest(spec, mounts); v.OK(err) {
		s.machine.Nest = *nest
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
