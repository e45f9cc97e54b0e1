//go:build integration

package vm

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const (
	glassroom = "/usr/bin/glassroom"
	cgroups   = "/sys/fs/cgroup"
	booted    = "/run/systemd/system" // by which programs know that systemd runs
	userSlice = "user-54321.slice"    // of sandboxtest's ordinary user
	manager   = "user@54321.service"
	inScope   = "cgroup v2 (systemd scope)"
	allLimits = "limits: {cpus: 1.5, memory: 200MiB, processes: 100, io: 500MiB/s}"
)

// caller is someone who starts glassroom, and what they should get.
type caller struct {
	root      bool
	mechanism string // of memory
	under     string // the cgroup that the sandbox's is below; empty for none
	io        bool   // whether that has the io controller
	note      string // what is said of the limits that are soft
}

func TestOnSystemdHost(t *testing.T) {
	if !sandboxtest.InMachine() {
		boot(t, nil)
		return
	}
	command(t, "depmod")
	t.Log(command(t, "sh", "-c", "uname -r; systemctl --version | head -n 1"))
	root := caller{root: true, mechanism: inScope, under: "/system.slice/", io: true}
	t.Run("root", root.test)
	t.Run("service", testDelegatedService)

	join(t, "")
	t.Run("top-cgroup", func(t *testing.T) { root.enforcesLimits(host(t, "container", true)) })
	t.Run("no-systemd", func(t *testing.T) {
		must(t, os.Rename(booted, booted+".away"))
		defer func() { must(t, os.Rename(booted+".away", booted)) }()
		caller{root: true, mechanism: "cgroup v2", under: cgroups + "/glassroom-", io: true}.enforcesLimits(host(t, "container", true))
	})

	// Logind would make this cgroup, which is root's and beside the user's manager.
	command(t, "systemd-run", "--unit=login", "--slice="+userSlice, "sleep", "3600")
	join(t, "/user.slice/"+userSlice+"/login.service")
	t.Run("no-manager", caller{mechanism: "watchdog", note: "loginctl enable-linger"}.test)

	command(t, "systemctl", "start", manager)
	managed := caller{mechanism: inScope, under: "/" + manager + "/", note: "Delegate=cpu io memory pids"}
	t.Run("login", managed.test)
	t.Run("scope-gone", testOutOfMemoryAfterScopeIsGone)
	t.Run("frozen", testKilledWhileFrozen)

	// A desktop's terminal is a unit of the user's manager.
	h := host(t, "", false)
	h.HostSh("systemd-run --user --unit=terminal sleep 3600")
	join(t, "/user.slice/"+userSlice+"/"+manager+"/app.slice/terminal.service")
	t.Run("terminal", func(t *testing.T) { managed.enforcesLimits(host(t, "container", false)) })

	// What the note advises.
	join(t, "/user.slice/"+userSlice+"/login.service")
	const dropIns = "/etc/systemd/system/user@.service.d"
	must(t, os.Mkdir(dropIns, 0o755))
	must(t, os.WriteFile(dropIns+"/delegate.conf", []byte("[Service]\nDelegate=cpu io memory pids\n"), 0o644))
	command(t, "sh", "-ec", "systemctl daemon-reload; systemctl restart "+manager)
	managed.io, managed.note = true, ""
	t.Run("io-delegated", func(t *testing.T) { managed.enforcesLimits(host(t, "container", false)) })
}

// join moves this process, which stands for the caller's shell, to a cgroup.
func join(t *testing.T, cgroup string) {
	must(t, os.WriteFile(cgroups+cgroup+"/cgroup.procs", []byte(strconv.Itoa(os.Getpid())), 0))
}

func host(t *testing.T, kind string, root bool) *sandboxtest.Host {
	h := sandboxtest.New(t, kind, root)
	h.Binary = glassroom
	h.Env = append(h.Env, "XDG_RUNTIME_DIR=/run/user/"+strconv.Itoa(h.UID))
	return h
}

func (c caller) test(t *testing.T) {
	if sandboxtest.All() || c.under == "/"+manager+"/" {
		t.Run("doctor", func(t *testing.T) { c.doctorAgrees(host(t, "", c.root)) })
	}
	for _, kind := range sandboxtest.Kinds {
		// Each start of gVisor takes seconds here, and filling its memory a minute.
		quick := kind != "gvisor" || sandboxtest.All()
		if quick {
			t.Run(kind+"/memory", func(t *testing.T) { c.runsOutOfMemory(host(t, kind, c.root)) })
		}
		if quick || c.under == "/"+manager+"/" {
			t.Run(kind+"/limits", func(t *testing.T) { c.enforcesLimits(host(t, kind, c.root)) })
		}
	}
}

func (c caller) doctorAgrees(h *sandboxtest.Host) {
	var report struct {
		Checks []struct{ Name, Status, Detail, Fix string }
		Limits map[string][]store.Limit
	}
	h.Must(json.Unmarshal([]byte(h.Glassroom("doctor", "--json").OK().Stdout), &report))
	for _, check := range report.Checks {
		if check.Name == "cgroups" && c.note != "" {
			if check.Status == "ok" || !strings.Contains(check.Detail+check.Fix, c.note) {
				h.T.Errorf("wanted a warning with %q, got %+v", c.note, check)
			}
		} else if check.Status != "ok" && check.Name != "microvm" && check.Name != "docker" { // whose programs it need not have
			h.T.Errorf("%+v", check)
		}
	}
	for _, kind := range sandboxtest.Kinds {
		c.checkReport(h.T, report.Limits[kind])
	}
}

func (c caller) checkReport(t *testing.T, limits []store.Limit) {
	t.Helper()
	for name, hard := range map[string]bool{"memory": c.under != "", "cpus": c.under != "", "io": c.io} {
		mechanism := "watchdog"
		if hard {
			mechanism = c.mechanism
		}
		if !slices.ContainsFunc(limits, func(l store.Limit) bool {
			return l.Name == name && l.Hard == hard && strings.TrimSuffix(l.Mechanism, " (stop and continue)") == mechanism
		}) {
			t.Errorf("%s should be held by %s (hard: %v), in %+v", name, mechanism, hard, limits)
		}
	}
}

func (c caller) runsOutOfMemory(h *sandboxtest.Host) {
	// dd holds a whole block in memory for as long as the pipe is not read.
	take := func(size, source string) sandboxtest.Result {
		return h.Sh("echo "+size+" > note; "+source+" | dd bs="+size+" count=1 iflag=fullblock | wc -c", "--memory=128MiB")
	}
	take("20M", "cat /dev/zero").OK().Prints("20971520")
	h.Glassroom("diff").OK().Says("+20M")
	awaitNoCgroup(h)
	// It rests on the way, since the kernel does not say whom it killed, and a busy host may not have looked yet.
	take("300M", "(head -c 50M /dev/zero; sleep 3; exec cat /dev/zero)").OK().Prints("0").Says("dd (process", "out of memory")
	h.Glassroom("diff").OK().Says("+300M")
	awaitNoCgroup(h)
	if h.Exists("note") {
		h.T.Error("a change reached the project unapplied")
	}
}

func (c caller) enforcesLimits(h *sandboxtest.Host) {
	job := h.StartSh("echo ready; exec sleep 600", h.Policy(allLimits)).Await("ready\n")
	info := inspect(h)
	c.checkReport(h.T, info.Limits)
	if (info.LimitsNote == "") != (c.note == "") || !strings.Contains(info.LimitsNote, c.note) {
		h.T.Errorf("the note is %q; wanted %q", info.LimitsNote, c.note)
	}
	processes := descendants(h, job)
	if found := sandboxCgroups(); c.under == "" && len(found) == 0 {
		h.Glassroom("inspect").OK().Says("soft  watchdog", "Some limits have no cgroup")
	} else if len(found) == 1 && c.under != "" && strings.Contains(found[0], c.under) {
		c.checkCgroup(h, found[0], processes)
		if c.mechanism == inScope { // a reload has systemd write its files anew
			h.HostSh(systemctl(h) + " daemon-reload")
			c.checkCgroup(h, found[0], processes)
		}
	} else {
		h.T.Fatalf("the sandbox has the cgroups %q; wanted them under %q", found, c.under)
	}

	h.Must(job.Cmd.Process.Kill())
	job.Wait()
	if c.under != "" && c.mechanism != inScope {
		h.Sh("true").OK() // nobody but the next run removes it
	}
	awaitNoCgroup(h)
	if !sandboxtest.Eventually(func() bool {
		return !slices.ContainsFunc(processes, func(pid string) bool { return exists("/proc/" + pid) })
	}) {
		h.T.Errorf("some of the processes %q outlived glassroom", processes)
	}
}

func (c caller) checkCgroup(h *sandboxtest.Host, dir string, processes []string) {
	h.T.Helper()
	want := map[string]string{
		"memory.max": "209715200", "memory.swap.max": "0", "cpu.max": "150000 100000",
		"pids.max": map[string]string{"gvisor": "1424", "container": "228"}[h.Kind],
	}
	if c.io {
		want["io.max"] = strings.TrimSpace(h.Read("/sys/block/nvme0n1/dev")) + " rbps=524288000 wbps=524288000 riops=max wiops=max"
	}
	for file, value := range want {
		if got := strings.TrimSpace(h.Read(dir + "/" + file)); got != value {
			h.T.Errorf("%s is %q, not %q", file, got, value)
		}
	}
	members := strings.Fields(h.Read(dir + "/cgroup.procs"))
	for _, pid := range processes {
		if !slices.Contains(members, pid) && exists("/proc/"+pid) {
			h.T.Errorf("process %s of the sandbox is in %s", pid, h.Read("/proc/"+pid+"/cgroup"))
		}
	}
}

// A service that has its cgroup to itself needs no user manager.
func testDelegatedService(t *testing.T) {
	h := host(t, "container", false)
	command(t, "systemd-run", "--wait", "--pipe", "--uid=tester", "--property=Delegate=yes", "--working-directory="+h.Project,
		"--setenv=HOME="+h.Home, "--setenv=GLASSROOM_HOME="+h.State, glassroom, "run", "--isolation=container", h.Policy(allLimits), "--", "true")
	caller{mechanism: "cgroup v2", under: "/system.slice/", io: true}.checkReport(t, inspect(h).Limits)
	awaitNoCgroup(h)
}

// When the kernel kills a whole sandbox, systemd removes the scope, and with it
// the count of kills. Glassroom is stopped here so that it always looks too late.
func testOutOfMemoryAfterScopeIsGone(t *testing.T) {
	// No process holds the pages of a memfd, so with equal scores the victim is the largest: the guest init.
	const fill = `echo kept > note; echo 0 > /proc/self/oom_score_adj; exec perl -e '$| = 1; print "ready\n"; kill STOP => $$;
		open my $f, ">&=", syscall(319, my $name = "big", 0); syswrite $f, "0" x 100000 for 1 .. 2000'`
	endUnseen := func(h *sandboxtest.Host, end func(init, workload string) string) sandboxtest.Result {
		job := h.StartSh(fill, "--memory=32MiB").Await("ready\n")
		processes := descendants(h, job)
		init, workload := processes[0], processes[len(processes)-1]
		if !sandboxtest.Eventually(func() bool { return strings.Contains(h.Read("/proc/"+workload+"/stat"), ") T ") }) {
			t.Fatal("the workload never stopped itself")
		}
		h.Must(job.Cmd.Process.Signal(syscall.SIGSTOP))
		h.HostSh(end(init, workload))
		awaitNoCgroup(h)
		h.Must(job.Cmd.Process.Signal(syscall.SIGCONT))
		return job.Wait()
	}
	h := host(t, "container", false)
	endUnseen(h, func(_, workload string) string { return "kill -CONT " + workload }).Exits(137).Says("out of memory")
	h.Glassroom("diff").OK().Says("+kept")
	// Only the init is killed: one that outlived the workload could still report its status.
	endUnseen(h, func(init, _ string) string { return "kill -KILL " + init }).Exits(125).Omits("out of memory")
}

// Without the io controller, the watchdog slows a sandbox by freezing its scope.
func testKilledWhileFrozen(t *testing.T) {
	h := host(t, "container", false)
	job := h.StartSh("echo ready; for i in $(seq 100); do dd if=/dev/zero of=file bs=1M count=1 conv=fsync; echo wrote $i; done",
		h.Policy("limits: {io: 1MiB/s}")).Await("ready\n")
	awaitFrozen := func() {
		if !sandboxtest.Eventually(func() bool {
			return slices.ContainsFunc(sandboxCgroups(), func(dir string) bool { return strings.Contains(h.Read(dir+"/cgroup.events"), "frozen 1") })
		}) {
			t.Fatalf("the sandbox was never frozen: %s", job.Stderr)
		}
	}
	awaitFrozen()
	job.Await("wrote 3\n")
	awaitFrozen()
	h.Must(job.Cmd.Process.Kill())
	job.Wait()
	awaitNoCgroup(h)
}

// inspect describes the newest run, once its limits are recorded.
func inspect(h *sandboxtest.Host) (info store.Info) {
	sandboxtest.Eventually(func() bool {
		info = h.Inspect()
		return len(info.Limits) > 0
	})
	return info
}

// descendants are the processes of a job's sandbox.
func descendants(h *sandboxtest.Host, job *sandboxtest.Job) (all []string) {
	for _, pid := range jail.Descendants(job.Cmd.Process.Pid) {
		all = append(all, strconv.Itoa(pid))
	}
	if len(all) == 0 {
		h.T.Fatalf("glassroom has no children: %s", job.Stderr)
	}
	return all
}

func sandboxCgroups() (found []string) {
	_ = filepath.WalkDir(cgroups, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasPrefix(filepath.Base(path), "glassroom-") {
			found = append(found, path)
		}
		return nil // a cgroup may go while it is read
	})
	return found
}

func systemctl(h *sandboxtest.Host) string {
	if h.Root || !exists("/run/user/"+strconv.Itoa(h.UID)) {
		return "systemctl"
	}
	return "systemctl --user"
}

func awaitNoCgroup(h *sandboxtest.Host) {
	h.T.Helper()
	var units string
	if !sandboxtest.Eventually(func() bool {
		if exists(booted) {
			units = h.HostSh(systemctl(h) + " list-units --all --no-legend 'glassroom-*'")
		}
		return units == "" && len(sandboxCgroups()) == 0
	}) {
		h.T.Fatalf("left behind: the cgroups %q and the units %q", sandboxCgroups(), units)
	}
}
