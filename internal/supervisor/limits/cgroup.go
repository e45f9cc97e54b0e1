package limits

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	namePrefix = "glassroom-"
	cpuPeriod  = 100_000 // microseconds
)

// cgroup is what the kernel enforces for one sandbox. The zero value enforces nothing.
type cgroup struct {
	kind          string
	unified       string   // the v2 folder
	memory        string   // the folder that limits memory
	cpu, pids, io bool     // whether these are limited
	folders       []string // those that are ours to remove
	shortfall     string
	// sliceKills, for a scope, is its slice's count of OOM kills when it last had no new one.
	sliceKills *atomic.Int64
}

// hierarchies are the folders of the caller's own cgroups.
type hierarchies struct {
	unified string
	legacy  map[string]string // by v1 controller
	mounts  []mount
}

func findHierarchies() hierarchies {
	return locate(readMounts("self"), readText("/proc/self/cgroup"))
}

// movingSelf keeps Prepare from undoing stepAside.
var movingSelf sync.Mutex

// Prepare shortens a Start that follows soon. The first move between cgroups in a while
// waits for an RCU grace period, 10 ms or more, and the next does not. So this
// moves the caller to where it is already.
func Prepare() {
	movingSelf.Lock()
	defer movingSelf.Unlock()
	h := findHierarchies()
	if own := cmp.Or(h.legacy["memory"], h.unified); own != "" {
		_ = moveInto(own, []int{os.Getpid()}) // only Start needs to work
	}
}

// locate finds the folders for the lines of a /proc/PID/cgroup.
func locate(mounts []mount, membership string) hierarchies {
	h := hierarchies{legacy: map[string]string{}, mounts: mounts}
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 || strings.Contains(fields[2]+"/", "/../") {
			continue
		}
		for _, m := range mounts {
			below, err := filepath.Rel(m.root, fields[2])
			if err != nil || !filepath.IsLocal(below) {
				continue
			}
			for controller := range strings.SplitSeq(fields[1], ",") {
				if m.kind == "cgroup2" && controller == "" {
					h.unified = filepath.Join(m.point, below)
				} else if m.kind == "cgroup" && slices.Contains(m.options, controller) {
					h.legacy[controller] = filepath.Join(m.point, below)
				}
			}
		}
	}
	return h
}

// confine puts the processes in the best cgroup that can be had, if any.
func (h hierarchies) confine(ctx context.Context, spec Spec, t *tree) cgroup {
	switch {
	case h.legacy["memory"] != "":
		return h.confineV1(spec, t)
	case h.unified != "":
		return h.confineV2(ctx, spec, t)
	}
	return cgroup{shortfall: "no cgroup file system is mounted; mount cgroup2 at /sys/fs/cgroup"}
}

// confineV1 leaves out blkio, which does not see buffered writes, and freezer,
// whose processes would outlive a killed supervisor.
func (h hierarchies) confineV1(spec Spec, t *tree) cgroup {
	c, l := cgroup{kind: "cgroup v1"}, spec.Limits
	pids := t.pids()
	// enter returns the folder, or nothing if the controller cannot be used.
	enter := func(controller string, settings ...setting) string {
		if h.legacy[controller] == "" {
			c.shortfall = "the " + controller + " controller of cgroup v1 is not mounted"
			return ""
		}
		dir := filepath.Join(h.legacy[controller], namePrefix+spec.Run)
		var err error
		if !slices.Contains(c.folders, dir) { // controllers may share a tree
			if err = os.Mkdir(dir, 0o755); err == nil {
				c.folders = append(c.folders, dir)
			}
		}
		if err == nil {
			err = apply(dir, settings...)
		}
		if err == nil {
			err = moveInto(dir, pids)
		}
		if err != nil {
			c.shortfall = fmt.Sprintf("%v; cgroup v1 is for root, or a user who owns that folder. "+
				"Booting with systemd.unified_cgroup_hierarchy=1 gives every user cgroup v2", err)
			return ""
		}
		return dir
	}
	if l.Memory > 0 {
		bytes := decimal(int64(l.Memory))
		c.memory = enter("memory", setting{"memory.limit_in_bytes", bytes})
		if c.memory != "" && apply(c.memory, setting{"memory.memsw.limit_in_bytes", bytes}) != nil {
			_ = apply(c.memory, setting{"memory.swappiness", "0"}) // a kernel that does not count swap
		}
	}
	if l.CPUs > 0 {
		c.cpu = enter("cpu", setting{"cpu.cfs_period_us", decimal(cpuPeriod)}, setting{"cpu.cfs_quota_us", decimal(cpuQuota(l.CPUs))}) != ""
	}
	if l.Processes > 0 {
		c.pids = enter("pids", setting{"pids.max", decimal(hostTasks(spec))}) != ""
	}
	return c
}

// cpuQuota is in microseconds of each period; the kernel takes no less than 1000.
func cpuQuota(cpus float64) int64 { return max(int64(cpus*cpuPeriod), 1000) }

// hostTasks is a backstop. RLIMIT_NPROC stops the workload first, since a Go
// program such as gVisor or the guest init dies if it is refused a thread. For
// each process inside, gVisor may have a host process with several threads.
func hostTasks(spec Spec) int64 {
	const pidMax = 1 << 22
	if spec.OwnKernel {
		return min(int64(spec.Limits.Processes)*4+1024, pidMax)
	}
	return min(int64(spec.Limits.Processes)+128, pidMax)
}

type setting struct{ file, value string }

func apply(dir string, settings ...setting) error {
	for _, s := range settings {
		path := filepath.Join(dir, s.file)
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_TRUNC|unix.O_CLOEXEC, 0)
		if err == nil {
			_, err = unix.Write(fd, []byte(s.value))
			unix.Close(fd)
		}
		if err != nil {
			return &fs.PathError{Op: "write", Path: path, Err: err}
		}
	}
	return nil
}

func moveInto(dir string, pids []int) error {
	for _, pid := range pids {
		if err := apply(dir, setting{"cgroup.procs", strconv.Itoa(pid)}); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

func (c cgroup) oomFile() string {
	if c.unified != "" {
		return filepath.Join(c.memory, "memory.events")
	}
	return filepath.Join(c.memory, "memory.oom_control")
}

// kills counts the processes that the kernel has killed for memory, of which the caller knows some.
func (c cgroup) kills(known int64) int64 {
	if c.sliceKills != nil {
		return c.scopeKills(known)
	}
	return field(readText(c.oomFile()), "oom_kill")
}

func (c cgroup) memoryInUse() (int64, bool) {
	if c.memory == "" {
		return 0, false
	}
	stat := readText(filepath.Join(c.memory, "memory.stat"))
	return field(stat, "anon") + field(stat, "rss") + field(stat, "shmem"), stat != ""
}

// throttled counts the periods in which the kernel throttled the cgroup.
func (c cgroup) throttled() (periods int64) {
	if !c.cpu {
		return 0
	}
	folders := c.folders
	if c.unified != "" {
		folders = []string{c.unified}
	}
	for _, dir := range folders {
		periods += field(readText(filepath.Join(dir, "cpu.stat")), "nr_throttled")
	}
	return periods
}

// listenForOOM counts the kills when the kernel finds the cgroup out of memory.
func (g *Group) listenForOOM() error {
	c := g.cgroup
	events, err := unix.Open(c.oomFile(), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	// Close signals the eventfd, and so does v1 when memory runs out.
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		unix.Close(events)
		return err
	}
	bell := os.NewFile(uintptr(fd), "eventfd")
	waits := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	if c.unified != "" {
		waits = append(waits, unix.PollFd{Fd: int32(events), Events: unix.POLLPRI})
	} else if err := apply(c.memory, setting{"cgroup.event_control", fmt.Sprint(fd, events)}); err != nil {
		unix.Close(events)
		bell.Close()
		return err
	}
	context.AfterFunc(g.ctx, func() { _, _ = bell.Write([]byte{1, 0, 0, 0, 0, 0, 0, 0}) })
	g.watchers.Go(func() {
		defer unix.Close(events)
		defer bell.Close()
		var buf [512]byte
		for {
			// Reading is what makes v2 wait for the next change.
			n, err := unix.Pread(events, buf[:], 0)
			if err != nil {
				return // systemd has removed the scope
			}
			count := field(string(buf[:n]), "oom_kill")
			if count > 0 {
				g.CountKills()
			}
			if _, err := unix.Poll(waits, -1); err != nil && !errors.Is(err, unix.EINTR) || g.ctx.Err() != nil {
				return
			}
			if waits[0].Revents != 0 {
				// V1 signals before it kills, and also when an outer cgroup is full.
				_, _ = bell.Read(buf[:8])
				await(time.Second, func() bool { return c.kills(count) > count || g.ctx.Err() != nil })
			}
		}
	})
	return nil
}

func validRun(run string) bool {
	return run != "" && len(run) <= 64 && strings.Trim(strings.ToLower(run), "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

// Sweep removes the cgroups of a run whose supervisor died: those recorded, and
// any that it had no time to record. The kernel has ended their processes.
func Sweep(run string, recorded []string) error {
	if !validRun(run) {
		return fmt.Errorf("%q is not a run's id", run)
	}
	h := findHierarchies()
	folders := slices.Clone(recorded)
	for _, dir := range []string{h.unified, h.legacy["memory"], h.legacy["cpu"], h.legacy["pids"]} {
		if dir != "" {
			folders = append(folders, filepath.Join(dir, namePrefix+run))
		}
	}
	return removeFolders(slices.DeleteFunc(folders, func(dir string) bool {
		var host unix.Statfs_t
		return filepath.Base(dir) != namePrefix+run || unix.Statfs(dir, &host) != nil ||
			host.Type != unix.CGROUP_SUPER_MAGIC && host.Type != unix.CGROUP2_SUPER_MAGIC
	}), 2*time.Second)
}

// removeFolders waits a while for dying processes to leave.
func removeFolders(folders []string, timeout time.Duration) error {
	var errs []error
	deadline := time.Now().Add(timeout)
	for _, dir := range folders {
		err := unix.Rmdir(dir)
		for pause := time.Millisecond; errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); pause *= 2 {
			time.Sleep(pause)
			err = unix.Rmdir(dir)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			errs = append(errs, fmt.Errorf("removing the cgroup %s: %w", dir, err))
		}
	}
	return errors.Join(errs...)
}
