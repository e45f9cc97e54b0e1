// Package sentry boots gVisor's kernel in a jail with an empty root. It is the
// inner wall itself: trusted until a workload breaks it, and not after.
package sentry

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/cpuid"
	"gvisor.dev/gvisor/pkg/fd"
	"gvisor.dev/gvisor/pkg/gomaxprocs"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/metric"
	"gvisor.dev/gvisor/pkg/ring0"
	"gvisor.dev/gvisor/pkg/sentry/devices/nvproxy/nvconf"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/boot/sentryapi"
	"gvisor.dev/gvisor/runsc/starttime"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

const containerID = "sandbox"

// spareProcessors are Go's, not the host's. A goroutine that waits in a system call keeps its
// own for up to 20 ms, and gVisor has several: with none to spare, the rest would wait too.
const spareProcessors = 2

// Main is the program of the kernel's jail.
func Main() { jailed.Run(run) }

func run(jail *jailed.Jail) error {
	// What needs no settings is done while the host works them out.
	log.SetTarget(&log.Writer{Next: io.Discard})
	log.SetLevel(log.Warning)
	debug.SetTraceback("single")
	cpuid.Initialize()
	ring0.InitDefault()
	gomaxprocs.Add(spareProcessors)
	conf, err := newConfig()
	if err != nil {
		return err
	}
	if err := leaveHost(jail); err != nil {
		return err
	}
	controller, err := newController()
	if err != nil {
		return err
	}
	s, err := jailed.Receive[setup.Kernel](jail)
	if err != nil {
		return err
	}
	reports := wall.NewReporter(os.NewFile(uintptr(jail.FD(s.Observations)), "observations"), func() { os.Exit(1) })
	controller.watcher = watch(s, reports)
	if err := controller.watcher.memory.chargeFaults(conf.Platform); err != nil {
		return err
	}
	_ = unix.SetsockoptInt(jail.FD(s.Packets), unix.SOL_SOCKET, unix.SO_SNDBUF, netplan.SocketBuffer)

	guestInit, err := borrow(jail.FD(s.Init))
	if err != nil {
		return fmt.Errorf("receiving the guest init's program: %w", err)
	}
	args := boot.Args{
		ID: containerID, Conf: conf, ControllerFD: controllerFD, ProcSelfFD: ownFDsFD, ExecFD: guestInit,
		PassFDs: []sentryapi.FDMapping{{Host: jail.FD(s.Control), Guest: guest.ControlFD}},
		NumCPU:  s.Limits.CPUs, TotalMem: uint64(s.Limits.Memory), StartupTimer: starttime.Timer(string(helper.Kernel)),
		NvidiaHostSettings: &nvconf.HostSettings{},
		Device:             fd.New(-1), PinRingFD: -1, CPUDMALatencyFD: -1, DevGoferFD: -1, PodInitConfigFD: -1, RootfsUpperTarFD: -1,
	}
	describe(&args, jail, s)
	if err := loadOwners(&args, jail, s); err != nil {
		return err
	}
	if s.Docker != 0 {
		allowDocker(&args, jail, s)
	}
	if s.Spare != 0 {
		if err := allowSaving(&args, jail, s); err != nil {
			return err
		}
	}
	for range 3 {
		// The guest init's last words go where the kernel's own do.
		stdio, err := unix.Dup(2)
		if err != nil {
			return err
		}
		args.StdioFDs = append(args.StdioFDs, stdio)
	}
	loader, err := boot.New(args)
	if err != nil {
		return fmt.Errorf("starting gVisor: %w", err)
	}
	if err := metric.Initialize(); err != nil {
		return fmt.Errorf("starting gVisor: %w", err)
	}
	if controller.shares, err = mountShares(loader, jail, s); err != nil {
		return fmt.Errorf("starting gVisor: %w", err)
	}
	spinLonger()
	controller.loader = loader
	loader.PreSeccompCallback = func(int) {
		if err := installFilter(s); err != nil {
			fmt.Fprintln(os.Stderr, "installing the kernel's system-call filter:", err)
			os.Exit(1)
		}
		controller.filtered.Store(true)
	}
	loader.StartControlServer()
	go func() {
		if err := controller.serve(jail, s); !errors.Is(err, io.EOF) {
			fmt.Fprintln(os.Stderr, "starting gVisor:", err)
		}
		os.Exit(1)
	}()
	loader.WaitForStartSignal()
	if s.Memory != 0 { // its tasks are loaded, and none runs yet
		if err := mountVolumes(loader, jail, s); err != nil {
			return err
		}
	}
	if err := loader.Run(); err != nil {
		return fmt.Errorf("starting gVisor: %w", err)
	}
	status := loader.WaitExit()
	loader.Destroy() // writes out cached file data
	reports.Close()
	_, _ = jail.Socket().Write([]byte{setup.Done}) // spares the supervisor the wait for this process to be torn down
	if status != 0 {
		return fmt.Errorf("the guest init ended: %v", status)
	}
	return nil
}

func borrow(lender int) (int, error) {
	defer unix.Close(lender)
	_, files, err := recv(lender)
	if len(files) != 1 {
		return -1, errors.Join(errors.New("it did not arrive"), err)
	}
	defer files[0].Close()
	return unix.Dup(int(files[0].Fd()))
}

// leaveHost moves to an empty root and keeps only the right to trace the
// kernel's own stub processes. It leaves /proc/self/fd, through which gVisor
// reopens files, at ownFDsFD.
func leaveHost(jail *jailed.Jail) error {
	mount, path, err := fsmount.OwnDescriptors()
	if err != nil {
		return err
	}
	defer unix.Close(int(mount))
	ownFDs, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = renumber(ownFDs, ownFDsFD)
	}
	if err != nil {
		return err
	}
	root, err := emptyRoot()
	if err != nil {
		return err
	}
	if !fault.Off("empty-root") {
		if err := fsmount.Pivot(root); err != nil {
			return err
		}
	}
	return jail.Keep(unix.CAP_SYS_PTRACE)
}

// emptyRoot is read-only, and has one empty file. Now and then, the random
// address that gVisor picks for its stub is taken. It then reads /proc/self/maps
// and picks again, and panics if there is no such file.
func emptyRoot() (fsmount.Mount, error) {
	root, err := fsmount.Tmpfs(4096, "0755", 0)
	if err != nil {
		return -1, err
	}
	at := int(root)
	if err := errors.Join(
		unix.Mkdirat(at, "proc", 0o755), unix.Mkdirat(at, "proc/self", 0o755), unix.Mknodat(at, "proc/self/maps", unix.S_IFREG|0o444, 0),
		unix.MountSetattr(at, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: fsmount.ReadOnly}),
	); err != nil {
		return -1, fmt.Errorf("making the kernel's root: %w", err)
	}
	return root, nil
}
