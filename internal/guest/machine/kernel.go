package machine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/wire/vm"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

const ownCgroup = vm.Cgroups + "/container"

func liftLimits() error {
	const descriptors = 1 << 20
	// The kernel's own number of processes goes by its memory, and the policy's is set later.
	return errors.Join(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: descriptors, Max: descriptors}),
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}))
}

func loadModules(folder string) error {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		f, err := os.Open(folder + "/" + entry.Name())
		if err == nil {
			err = errors.Join(unix.FinitModule(int(f.Fd()), "", 0), f.Close())
		}
		if err != nil {
			return fmt.Errorf("loading the kernel's module %s: %w", entry.Name(), err)
		}
	}
	return err
}

// await waits for what the kernel does in the background.
func await(done func() bool) bool {
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func awaitDevice(what string, ready func() bool) error {
	if !await(ready) {
		return fmt.Errorf("the kernel found no %s; use a distribution's kernel, with its modules", what)
	}
	return nil
}

func openPort(number int) (*os.File, error) {
	fd := -1
	err := awaitDevice("virtio port", func() bool {
		if fd < 0 {
			if found, _ := filepath.Glob("/dev/vport*p" + strconv.Itoa(number)); len(found) == 1 {
				fd, _ = unix.Open(found[0], unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
			}
		}
		// Until the driver has heard that the host is there, a read would look like the end.
		state := []unix.PollFd{{Fd: int32(fd)}}
		_, err := unix.Poll(state, 0)
		return fd >= 0 && err == nil && state[0].Revents == 0
	})
	return os.NewFile(uintptr(fd), "port"), err
}

// setClock makes up for a host that slept. After the first time, it does
// not go back by what the message's own delay could explain.
func setClock(now time.Time, first bool) {
	if behind := time.Until(now); first || behind > 0 || behind < -time.Minute {
		_ = unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano()))) // root can
	}
}

func seed(bytes [64]byte) error {
	pool := struct {
		bits, size int32
		bytes      [64]byte
	}{8 * int32(len(bytes)), int32(len(bytes)), bytes}
	random, err := os.Open("/dev/urandom")
	if err != nil {
		return err
	}
	defer random.Close()
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool))); errno != 0 {
		return fmt.Errorf("seeding the machine's random numbers: %w", errno)
	}
	return nil
}

// set writes values to files, in order.
func set(pairs ...string) error {
	for i := 0; i < len(pairs); i += 2 {
		if err := os.WriteFile(pairs[i], []byte(pairs[i+1]), 0); err != nil {
			return err
		}
	}
	return nil
}

// confine keeps the container from taking the memory that the kernel and this
// process need, so that there is someone left to say what happened.
func confine(pid int, limits wall.Limits) error {
	const pidMax = 1 << 22
	// Each user may have Processes, and this bounds them together.
	tasks := min(limits.Processes+guest.Threads+128, pidMax)
	err := errors.Join(set(vm.Cgroups+"/cgroup.subtree_control", "+memory +pids"), os.Mkdir(ownCgroup, 0o755))
	if err == nil {
		err = set(ownCgroup+"/memory.max", strconv.FormatInt(limits.Memory, 10),
			ownCgroup+"/pids.max", strconv.Itoa(tasks), ownCgroup+"/cgroup.procs", strconv.Itoa(pid))
	}
	if err != nil {
		return fmt.Errorf("making a cgroup in the machine: %w", err)
	}
	return nil
}

func ranOutOfMemory() bool {
	events, err := os.ReadFile(ownCgroup + "/memory.events")
	return err == nil && !strings.Contains(string(events), "\noom_kill 0\n")
}

// lockKernel leaves no way to add code to the kernel, or to have it start a helper.
func lockKernel() error {
	err := set("/proc/sys/kernel/modprobe", "\n", "/proc/sys/kernel/modules_disabled", "1")
	if errors.Is(err, os.ErrNotExist) {
		return nil // it has no modules
	}
	return err
}
