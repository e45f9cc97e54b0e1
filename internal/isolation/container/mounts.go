package container

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/fault"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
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
	placements, err := systemMounts(cell, s)
	if err != nil {
		return err
	}
	shared, err := shareMounts(cell, builder, s)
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
	for _, share := range s.Shares {
		if err := protect(&share); err != nil {
			return err
		}
		for _, hidden := range share.Masked {
			masks = append(masks, path.Join(share.Target, hidden))
		}
	}
	for _, target := range masks {
		if err := builder.Mask(target); err != nil {
			return err
		}
	}
	return builder.Finish()
}

// protect makes a share's risky files read-only. Their folders become mount
// points too, or they could be renamed away and made afresh.
func protect(share *share) error {
	pinned := map[string]bool{".": true}
	var pin func(folder string) error
	pin = func(folder string) error {
		if pinned[folder] {
			return nil
		}
		pinned[folder] = true
		if err := pin(path.Dir(folder)); err != nil {
			return err
		}
		mount, err := jail.Clone(path.Join(share.Target, folder))
		if err != nil {
			return err
		}
		return mount.Attach(path.Join(share.Target, folder))
	}
	for _, risky := range share.Protected {
		target := path.Join(share.Target, risky)
		if info, err := os.Lstat(target); err != nil || info.Mode()&fs.ModeSymlink != 0 {
			continue
		}
		if err := errors.Join(pin(path.Dir(risky)), jail.Protect(target)); err != nil {
			return err
		}
	}
	return nil
}

func systemMounts(cell *jail.Cell, s *settings) ([]jail.Placement, error) {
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
	for _, folder := range isolation.ScratchFolders {
		place(folder)(jail.Tmpfs(s.Limits.Scratch, "1777", s.scratchAttributes()))
	}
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

func (s *settings) scratchAttributes() int {
	if s.NoExecScratch {
		return jail.NoExec
	}
	return 0
}

func shareMounts(cell *jail.Cell, builder *jail.Builder, s *settings) ([]jail.Placement, error) {
	placements := make([]jail.Placement, len(s.Shares))
	layers := make([]jail.Mount, len(s.Shares))
	var err error
	for i, share := range s.Shares {
		placements[i].Target = share.Target
		if placements[i].Mount, layers[i], err = cell.OpenShare(share.Mode, share.From, share.LayerFrom); err != nil {
			return nil, err
		}
		if share.Private && s.NoExecScratch {
			if err := unix.MountSetattr(int(placements[i].Mount), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: jail.NoExec}); err != nil {
				return nil, err
			}
		}
	}
	for i, share := range s.Shares {
		mount := &placements[i].Mount
		if share.Mode == isolation.WriteThrough || !mount.IsDir() {
			continue
		}
		stage, err := builder.Stage()
		if err != nil {
			return nil, err
		}
		if share.Mode == isolation.CopyOnWrite {
			*mount, err = stage.Overlay(*mount, layers[i], 0)
		} else if !fault.Off("host-pipes") {
			*mount, err = stage.Glass(*mount)
		}
		if err != nil {
			return nil, fmt.Errorf("sharing %s: %w; the kernel refuses an overlay of a folder with a mount inside it, "+
				"or with its changes kept on a network or overlay file system, so use `isolation: gvisor`", share.Source, err)
		}
	}
	return placements, nil
}
