package container

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

var devices = []string{"null", "zero", "full", "random", "urandom", "tty"}

var deviceLinks = map[string]string{
	"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	"ptmx": "pts/ptmx",
}

// procMasks tell of the host, and would be readable without capabilities.
var procMasks = []string{"keys", "key-users", "timer_list", "sched_debug", "kallsyms", "modules", "cmdline", "acpi", "scsi", "asound"}

func buildRoot(cell *jail.Cell, s *settings) error {
	builder, err := cell.OpenRoot(&s.Root)
	if err != nil {
		return err
	}
	placements, err := systemMounts(cell, s, "")
	if err != nil {
		return err
	}
	shared, err := cell.MountShares(builder, s.Shares, s.NoExecScratch)
	if err != nil {
		return err
	}
	if err := builder.Enter(append(placements, shared...)); err != nil {
		return err
	}
	if err := finishSystemMounts(); err != nil {
		return err
	}
	masks := s.Commands.Denied
	for _, name := range procMasks {
		masks = append(masks, "/proc/"+name)
	}
	if err := builder.Restrict(s.Shares); err != nil {
		return err
	}
	for _, target := range masks {
		if err := builder.Mask(target); err != nil {
			return err
		}
	}
	return builder.Finish()
}

// systemMounts include a home folder in memory, unless home is empty.
func systemMounts(cell *jail.Cell, s *settings, home string) ([]jail.Placement, error) {
	var placements []jail.Placement
	var errs []error
	place := func(target string) func(jail.Mount, error) {
		return func(mount jail.Mount, err error) {
			placements, errs = append(placements, jail.Placement{Mount: mount, Target: target}), append(errs, err)
		}
	}
	// The kernel grants a new /proc only while the host's is still in sight.
	proc, err := jail.NewMount("proc", jail.NoExec|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return nil, fmt.Errorf("%w; this host covers parts of its own /proc, as container engines do, so use `isolation: gvisor`", err)
	}
	if fault.Off("own-proc") {
		proc, err = jail.Clone("/proc")
	}
	place("/proc")(proc, err)
	place("/dev")(jail.Tmpfs(1<<20, "0755", jail.NoExec))
	place("/dev/pts")(jail.NewMount("devpts", jail.NoExec, "ptmxmode=0666", "mode=0620", "max=256"))
	for _, name := range devices {
		place("/dev/" + name)(jail.Clone("/dev/" + name))
	}
	scratch, err := s.scratchMounts(home)
	placements, errs = append(placements, scratch...), append(errs, err)
	if s.CPUs.Path != "" {
		place(cpuFolder)(cell.Open(s.CPUs, jail.ReadOnly|jail.NoExec))
	}
	return placements, errors.Join(errs...)
}

// finishSystemMounts is for when they are in place.
func finishSystemMounts() error {
	for name, target := range deviceLinks {
		if err := os.Symlink(target, "/dev/"+name); err != nil {
			return err
		}
	}
	return errors.Join(jail.Seal("/dev"), jail.Protect("/proc/sys"))
}

// scratchMounts are parts of one file system, so that they share one size.
func (s *settings) scratchMounts(home string) (placements []jail.Placement, err error) {
	// Before Linux 6.15 only a mount that is attached can be cloned. Every host has this folder.
	const place = "/proc"
	whole, err := jail.Tmpfs(s.Limits.ScratchInMemory(), "0755", s.scratchAttributes())
	if err == nil {
		err = whole.Attach(place)
	}
	if err != nil {
		return nil, err
	}
	add := func(target string, mode uint32) {
		part := fmt.Sprint(place, "/", len(placements))
		made := errors.Join(unix.Mkdir(part, 0), unix.Chmod(part, mode))
		mount, cloned := jail.Clone(part)
		placements, err = append(placements, jail.Placement{Mount: mount, Target: target}), errors.Join(err, made, cloned)
	}
	for _, folder := range wall.ScratchFolders {
		add(folder, 0o1777)
	}
	if home != "" {
		add(home, 0o755)
	}
	return placements, errors.Join(err, unix.Unmount(place, unix.MNT_DETACH))
}

func (s *settings) scratchAttributes() int {
	if s.NoExecScratch {
		return jail.NoExec
	}
	return 0
}
