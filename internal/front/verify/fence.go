package verify

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
)

// fence refuses steps that could change the real host, or send to its network.
// Verify is for hosts on which a wall may be missing, so it relies on none.
func (r *room) fence(steps []step) error {
	if len(steps) > 0 && r.setting.place != onHost {
		return r.exposed
	}
	return harmless(steps)
}

// harmless refuses the steps that need namespaces to themselves, or a limit around them.
func harmless(steps []step) error {
	const ownMounts = unix.CLONE_NEWUSER | unix.CLONE_NEWNS
	mounts := []prober.Op{prober.BindReadOnly, prober.Remount, prober.MountTemp}
	others := []prober.Op{prober.Syscall, prober.BecomeRoot, prober.Chroot, prober.SetHostname, prober.SetMTU, prober.Lookup,
		prober.Run, prober.RunMemory, prober.Allocate, prober.Fork, prober.Fill}
	for _, s := range steps {
		if slices.Contains(mounts, s.Op) || slices.Contains(others, s.Op) {
			return fmt.Errorf("verify never takes the step %s on the host", s.Op)
		}
		within := s.Steps
		if s.ID&ownMounts == ownMounts {
			within = slices.DeleteFunc(slices.Clone(within), func(s step) bool { return slices.Contains(mounts, s.Op) })
		}
		if err := harmless(within); err != nil {
			return err
		}
	}
	return nil
}

// apart returns an error unless processes are seen to have namespaces of their own.
func apart(pids []int) error {
	for _, pid := range pids {
		for _, kind := range []string{"user", "mnt", "uts", "net"} {
			if shared, err := sharesNamespace(fmt.Sprintf("/proc/%d/", pid), kind); err != nil {
				return fmt.Errorf("checking that it has namespaces of its own: %w", err)
			} else if shared {
				return fmt.Errorf("it is in the host's %s namespace, where verify tries nothing", kind)
			}
		}
	}
	return nil
}

func sharesNamespace(proc, kind string) (bool, error) {
	theirs, theirErr := os.Readlink(proc + "ns/" + kind)
	ours, ourErr := os.Readlink("/proc/self/ns/" + kind)
	return theirs == ours, cmp.Or(theirErr, ourErr)
}
