package limits

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// supervisorLeaf is where a caller that has a cgroup to itself steps aside to,
// since v2 gives controllers only to the children of a cgroup without processes.
const supervisorLeaf = namePrefix + "supervisor"

const delegateFix = `To delegate them, put "[Service]" and "Delegate=cpu io memory pids" in ` +
	"/etc/systemd/system/user@.service.d/delegate.conf, run `sudo systemctl daemon-reload`, and log in again"

// confineV2 tries a child of the caller's cgroup, then a scope of systemd.
func (h hierarchies) confineV2(ctx context.Context, spec Spec, t *tree) cgroup {
	parent := strings.TrimSuffix(h.unified, "/"+supervisorLeaf)
	var c cgroup
	// A reload of systemd takes back the controllers of a cgroup that it has not
	// delegated, such as the top one, and the limits below it go with them.
	direct := errors.New("systemd manages it")
	if _, err := os.Stat("/run/systemd/system"); err != nil || parent != h.unified {
		if c, direct = childCgroup(parent, spec, t); direct == nil {
			return c
		}
	}
	dir, managed := h.startScope(ctx, spec, t)
	if managed == nil {
		return scopeCgroup(dir, spec)
	}
	if stepAside(parent, append(t.pids(), ownProcesses()...)) == nil {
		if c, direct = childCgroup(parent, spec, t); direct == nil {
			return c
		}
	}
	return cgroup{shortfall: fmt.Sprintf("this cgroup cannot be divided (%v), and systemd gave no scope (%v). "+
		"Run from a login session, or start the user manager with `sudo loginctl enable-linger $USER`", direct, managed)}
}

// ownProcesses is this one and, if that is the same program, its parent, which then has the terminal.
func ownProcesses() []int {
	own, _ := os.Readlink(procPath(os.Getpid(), "exe"))
	if parent, err := os.Readlink(procPath(os.Getppid(), "exe")); err == nil && parent == own {
		return []int{os.Getpid(), os.Getppid()}
	}
	return []int{os.Getpid()}
}

func stepAside(parent string, ours []int) error {
	movingSelf.Lock()
	defer movingSelf.Unlock()
	for pid := range strings.FieldsSeq(readText(filepath.Join(parent, "cgroup.procs"))) {
		if n, _ := strconv.Atoi(pid); !slices.Contains(ours, n) {
			return errors.New("the cgroup is shared")
		}
	}
	leaf := filepath.Join(parent, supervisorLeaf)
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return err
	}
	return moveInto(leaf, ours)
}

func childCgroup(parent string, spec Spec, t *tree) (cgroup, error) {
	// Memory is always asked for. Where the cgroup has processes that fails the
	// whole write, whereas cpu and pids alone would turn it into a threaded one.
	request := "+memory"
	offered := strings.Fields(readText(filepath.Join(parent, "cgroup.controllers")))
	for name, wanted := range map[string]bool{"cpu": spec.Limits.CPUs > 0, "pids": spec.Limits.Processes > 0, "io": spec.Limits.IO > 0} {
		if wanted && slices.Contains(offered, name) {
			request += " +" + name
		}
	}
	if err := apply(parent, setting{"cgroup.subtree_control", request}); err != nil {
		return cgroup{}, err
	}
	dir := filepath.Join(parent, namePrefix+spec.Run)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return cgroup{}, err
	}
	c := configure(dir, spec)
	c.kind, c.folders = "cgroup v2", []string{dir}
	if err := moveInto(dir, t.pids()); err != nil {
		return cgroup{}, errors.Join(err, removeFolders(c.folders, 0))
	}
	return c, nil
}

func scopeCgroup(dir string, spec Spec) cgroup {
	c := configure(dir, spec)
	c.kind = "cgroup v2 (systemd scope)"
	c.sliceKills = new(atomic.Int64)
	c.sliceKills.Store(oomKills(filepath.Dir(dir)))
	if c.shortfall != "" {
		c.shortfall += ". " + delegateFix
	}
	return c
}

// scopeKills can also tell once systemd has removed the scope, as it
// does the moment that the kernel has killed all in it. The slice above keeps
// counting, so a kill there since the scope was last seen is taken for its own.
func (c cgroup) scopeKills(known int64) int64 {
	inSlice := oomKills(filepath.Dir(c.memory)) // first, as the kernel counts upwards
	events := readText(c.oomFile())
	if events == "" {
		return known + max(inSlice-c.sliceKills.Load(), 0)
	}
	count := field(events, "oom_kill")
	if count == known {
		c.sliceKills.Store(inSlice)
	}
	return count
}

func oomKills(dir string) int64 {
	return field(readText(filepath.Join(dir, "memory.events")), "oom_kill")
}

// configure writes the limits, and reports as enforced only what the kernel took.
// Systemd accepts a limit for which it has no controller, and drops it.
func configure(dir string, spec Spec) cgroup {
	c, l := cgroup{unified: dir}, spec.Limits
	var missing []string
	enforce := func(wanted bool, controller, value string) bool {
		if wanted && apply(dir, setting{controller + ".max", value}) != nil {
			missing = append(missing, controller)
			return false
		}
		return wanted
	}
	if enforce(l.Memory > 0, "memory", decimal(int64(l.Memory))) {
		c.memory = dir
		_ = apply(dir, setting{"memory.swap.max", "0"}) // absent from a kernel without swap
	}
	c.cpu = enforce(l.CPUs > 0, "cpu", fmt.Sprint(cpuQuota(l.CPUs), cpuPeriod))
	c.pids = enforce(l.Processes > 0, "pids", decimal(hostTasks(spec)))
	if l.IO > 0 {
		// A disk without a medium is refused, and needs no limit.
		disks, _ := filepath.Glob("/sys/block/*/dev")
		for _, disk := range disks {
			rate := fmt.Sprintf("%s rbps=%[2]d wbps=%[2]d", strings.TrimSpace(readText(disk)), int64(l.IO))
			c.io = apply(dir, setting{"io.max", rate}) == nil || c.io
		}
		if !c.io {
			missing = append(missing, "io")
		}
	}
	if len(missing) > 0 {
		c.shortfall = "this cgroup lacks the controllers: " + strings.Join(missing, ", ")
	}
	return c
}

// scopeProperties repeat the limits, as systemd rewrites a unit's files from
// its properties whenever it reloads.
func scopeProperties(spec Spec, pids []int) []systemd.Property {
	ids := make([]uint32, len(pids))
	for i, pid := range pids {
		ids[i] = uint32(pid)
	}
	properties := []systemd.Property{
		systemd.PropDescription("Glassroom run " + spec.Run),
		systemd.PropPids(ids...),
		// This also makes OOMPolicy continue, so that systemd does not stop the scope when one process is killed.
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	add := func(name string, value int64) {
		properties = append(properties, systemd.Property{Name: name, Value: dbus.MakeVariant(uint64(value))})
	}
	l := spec.Limits
	if l.Memory > 0 {
		add("MemoryMax", int64(l.Memory))
		add("MemorySwapMax", 0)
	}
	if l.CPUs > 0 {
		add("CPUQuotaPerSecUSec", cpuQuota(l.CPUs)*(1_000_000/cpuPeriod))
	}
	if l.Processes > 0 {
		add("TasksMax", hostTasks(spec))
	}
	return properties
}

// startScope has systemd move the processes to a new scope, which it removes
// when they are gone, and returns its folder.
func (h hierarchies) startScope(ctx context.Context, spec Spec, t *tree) (string, error) {
	// A busy manager can take many seconds, and may still make a scope that we have given up on.
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	manager, err := dialSystemd(ctx, spec)
	if err != nil {
		return "", err
	}
	defer manager.Close()
	unit, done := namePrefix+spec.Run+".scope", make(chan string, 1)
	if _, err := manager.StartTransientUnitContext(ctx, unit, "fail", scopeProperties(spec, t.pids()), done); err != nil {
		return "", err
	}
	select {
	case <-done: // how it went is judged below, by where the processes are
	case <-ctx.Done():
	}
	var dir string
	for _, pid := range spec.PIDs {
		if dir = locate(h.mounts, readText(procPath(pid, "cgroup"))).unified; filepath.Base(dir) != unit {
			return "", fmt.Errorf("%s did not take the sandbox's processes", unit)
		}
	}
	return dir, nil
}

func dialSystemd(ctx context.Context, spec Spec) (*systemd.Conn, error) {
	socket := "/run/systemd/private"
	if uid := os.Geteuid(); uid != 0 {
		socket = filepath.Join(cmp.Or(spec.RuntimeDir, "/run/user/"+strconv.Itoa(uid)), "systemd/private")
	}
	// The manager's own socket needs no bus daemon, and so no Hello.
	return systemd.NewConnection(func() (*dbus.Conn, error) {
		conn, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(socket), dbus.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err != nil {
			conn.Close()
			return nil, err
		}
		return conn, nil
	})
}
