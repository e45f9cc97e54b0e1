package machine

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/vm"
)

const (
	diskDevice = "/dev/vda"
	upper      = "/disk/upper"
	work       = "/disk/work"
	merged     = "/merged"
)

func mount(source, target, kind string, flags uintptr, options string) error {
	err := os.Mkdir(target, 0o755)
	if err == nil {
		err = unix.Mount(source, target, kind, flags, options)
	}
	if err != nil {
		return fmt.Errorf("mounting %s in the machine: %w", target, err)
	}
	return nil
}

// mountRoot lays the disk over the host's first tree, if the root is ephemeral.
// It starts with the changes in saved, unless that is nil.
func mountRoot(nest *setup.Nest, saved io.Reader) error {
	if !nest.Spec.Ephemeral {
		return nil
	}
	if err := loadModules(vm.DiskModules); err != nil {
		return err
	}
	if err := awaitDevice("disk", func() bool { return unix.Access(diskDevice, unix.F_OK) == nil }); err != nil {
		return err
	}
	if err := mount(diskDevice, filepath.Dir(upper), "ext4", unix.MS_NOSUID|unix.MS_NOATIME, "noinit_itable"); err != nil {
		return err
	}
	root := &nest.Mounts[0]
	var lower unix.Stat_t
	if err := unix.Stat(root.Source, &lower); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(upper, 0o755), os.Chown(upper, int(lower.Uid), int(lower.Gid)), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	if saved != nil {
		if err := unpack(saved, upper); err != nil {
			return err
		}
	}
	// With these off, the upper folder has each change whole, as an archive needs.
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=off,metacopy=off,index=off", root.Source, upper, work)
	root.Source, root.ReadOnly = merged, false
	return mount("overlay", merged, "overlay", 0, options)
}

// saveRoot archives the root's changes as of one moment, for which the container stands still.
func saveRoot(to io.Writer) (err error) {
	const freeze = ownCgroup + "/cgroup.freeze"
	if err := set(freeze, "1"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, set(freeze, "0")) }()
	if !await(func() bool {
		events, _ := os.ReadFile(ownCgroup + "/cgroup.events")
		return strings.Contains(string(events), "frozen 1")
	}) {
		return errors.New("its processes would not stand still")
	}
	return pack(to, upper)
}
