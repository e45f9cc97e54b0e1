package microvm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
	gvisortime "gvisor.dev/gvisor/pkg/sentry/time"

	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

const withoutKVM = "Without KVM, use `isolation: gvisor` or, for tests, --emulate, which is slow and no security boundary"

// checkKVM finds what is wrong quickly, where it can. Only a boot shows that KVM works.
func checkKVM() error {
	device, err := os.OpenFile(setup.KVM, os.O_RDWR, 0)
	switch {
	case err == nil:
		return device.Close()
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("you may not use %s; join its group (`sudo usermod -aG kvm $USER`) and log in again\n%s", setup.KVM, withoutKVM)
	}
	return fmt.Errorf("there is no KVM (%w); turn on virtualization in the firmware, or for this virtual machine\n%s", err, withoutKVM)
}

// ownKVM makes a mount of a KVM device for a spare user, who is not in the group of the host's.
func ownKVM(owner *jail.Identity) (*os.File, error) {
	var host unix.Stat_t
	if err := unix.Stat(setup.KVM, &host); err != nil {
		return nil, err
	}
	folder, err := fsmount.New("tmpfs", fsmount.NoExec, "mode=0755", "size=4096", "uid="+strconv.Itoa(owner.UID), "gid="+strconv.Itoa(owner.GID))
	if err != nil {
		return nil, err
	}
	mount := os.NewFile(uintptr(folder), "devices")
	if err := errors.Join(
		unix.Mknodat(int(folder), "kvm", unix.S_IFCHR|0o600, int(host.Rdev)), unix.Fchownat(int(folder), "kvm", owner.UID, owner.GID, 0),
	); err != nil {
		return nil, errors.Join(fmt.Errorf("making a KVM device for the jail: %w; run Glassroom as an ordinary user", err), mount.Close())
	}
	return mount, nil
}

// timerKHz measures the host's time-stamp counter, to about one part in 10,000.
func timerKHz() int64 {
	// Of several tries, the quickest was not interrupted.
	read := func() (at time.Time, count int64) {
		quickest := time.Hour
		for range 8 {
			before, ticks := time.Now(), gvisortime.Rdtsc()
			if took := time.Since(before); took < quickest {
				quickest, at, count = took, before, int64(ticks)
			}
		}
		return at, count
	}
	start, first := read()
	time.Sleep(2 * time.Millisecond)
	end, last := read()
	return (last - first) * int64(time.Millisecond) / int64(end.Sub(start))
}
