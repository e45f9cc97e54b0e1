package container

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

var devices = []string{"null", "zero", "full", "random", "urandom", "tty"}

var deviceLinks = map[string]string{
	"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	"ptmx": "pts/ptmx",
}

// procMasks tell of the host, and would be readable without capabilities.
var procMasks = []string{"keys", "key-users", "timer_list", "sched_debug", "kallsyms", "modules", "cmdline", "acpi", "scsi", "asound"}

func buildRoot(jail *jailed.Jail, s *setup.Container) error {
	builder, err := jail.OpenRoot(&s.Root)
	if err != nil {
		return err
	}
	placements, err := systemMounts(jail, s, "")
	if err != nil {
		return err
	}
	shared, err := jail.MountShares(builder, s.Shares, s.NoExecScratch)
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
func systemMounts(jail *jailed.Jail, s *setup.Container, home string) ([]jailed.Placement, error) {
	var placements []jailed.Placement
	var errs []error
	place := func(target string) func(fsmount.Mount, error) {
		return func(mount fsmount.Mount, err error) {
			placements, errs = append(placements, jailed.Placement{Mount: mount, Target: target}), append(errs, err)
		}
	}
	// The kernel grants a new /proc only while the host's is still in sight.
	proc, err := fsmount.New("proc", fsmount.NoExec|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return nil, errclass.Unsupported("%w; this host covers parts of its own /proc, as container engines do, so use `isolation: gvisor`", err)
	}
	if fault.Off("own-proc") {
		proc, err = fsmount.Clone("/proc")
	}
	place("/proc")(proc, err)
	place("/dev")(fsmount.Tmpfs(1<<20, "0755", fsmount.NoExec))
	place("/dev/pts")(fsmount.New("devpts", fsmount.NoExec, "ptmxmode=0666", "mode=0620", "max=256"))
	for _, name := range devices {
		place("/dev/" + name)(fsmount.Clone("/dev/" + name))
	}
	scratch, err := scratchMounts(s, home)
	placements, errs = append(placements, scratch...), append(errs, err)
	if s.CPUs.Path != "" {
		place(setup.CPUFolder)(jail.Open(s.CPUs, fsmount.ReadOnly|fsmount.NoExec))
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
	return errors.Join(fsmount.Seal("/dev"), fsmount.Protect("/proc/sys"))
}

// scratchMounts are parts of one file system, so that they share one size.
func scratchMounts(s *setup.Container, home string) (placements []jailed.Placement, err error) {
	// Before Linux 6.15 only a mount that is attached can be cloned. Every host has this folder.
	const place = "/proc"
	whole, err := fsmount.Tmpfs(s.Limits.ScratchInMemory(), "0755", scratchAttributes(s))
	if err == nil {
		err = whole.Attach(place)
	}
	if err != nil {
		return nil, err
	}
	add := func(target string, mode uint32) {
		part := fmt.Sprint(place, "/", len(placements))
		made := errors.Join(unix.Mkdir(part, 0), unix.Chmod(part, mode))
		mount, cloned := fsmount.Clone(part)
		placements, err = append(placements, jailed.Placement{Mount: mount, Target: target}), errors.Join(err, made, cloned)
	}
	for _, folder := range s.Scratch {
		add(folder, 0o1777)
	}
	if home != "" {
		add(home, 0o755)
	}
	return placements, errors.Join(err, unix.Unmount(place, unix.MNT_DETACH))
}

func scratchAttributes(s *setup.Container) int {
	if s.NoExecScratch {
		return fsmount.NoExec
	}
	return 0
}
