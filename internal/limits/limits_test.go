package limits

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestMemory(t *testing.T) {
	eachMechanism(t, func(t *testing.T, mounts hierarchies) {
		for _, kind := range []string{"heap", "shared", "child", "memfd", "tmpfs"} {
			t.Run(kind, func(t *testing.T) {
				over := launch(t, mounts, policy.Limits{Memory: load / 2}, kind, t.TempDir())
				over.begin()
				over.breaches(t, Memory)

				under := launch(t, mounts, policy.Limits{Memory: load * 7 / 4}, kind, t.TempDir())
				under.begin()
				under.finishes(t)
				if !await(6*time.Second, func() bool { return under.Sample().Memory > load*9/10 }) || under.Sample().Memory > load*7/4 {
					t.Fatalf("%d bytes in use were measured as %+v", load, under.Sample())
				}
			})
		}
	})
}

func TestCPU(t *testing.T) {
	eachMechanism(t, func(t *testing.T, mounts hierarchies) {
		s := launch(t, mounts, policy.Limits{CPUs: 0.1}, "spin", "")
		began := time.Now()
		s.begin()
		time.Sleep(2 * time.Second)
		used, allowed := s.Sample().CPU, time.Since(began)/10
		if used < allowed/4 || used > allowed+150*time.Millisecond {
			t.Fatalf("used %v of the processor; %v is allowed", used, allowed)
		}
	})
}

// diskFolder is on a disk even where the temporary folder is in memory.
func diskFolder(t *testing.T) string {
	dir, err := os.MkdirTemp("/var/tmp", "limits")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func TestIOIsPaidFor(t *testing.T) {
	s := launch(t, hierarchies{}, policy.Limits{IO: load / 8}, "file", diskFolder(t))
	s.begin()
	if !await(5*time.Second, func() bool { return s.tree.processes()[0].state == 'T' }) || s.Sample().Written == 0 {
		t.Fatalf("the writer was never stopped: %+v", s.Sample())
	}
}

func TestFreeze(t *testing.T) {
	eachMechanism(t, func(t *testing.T, mounts hierarchies) {
		// The throttle stops and continues too, and must not undo a freeze.
		s := launch(t, mounts, policy.Limits{CPUs: 0.5}, "spin", "")
		s.begin()
		s.finishes(t)
		must(t, s.Freeze())
		must(t, s.Freeze())
		time.Sleep(50 * time.Millisecond)
		frozen := s.Sample().CPU
		time.Sleep(300 * time.Millisecond)
		if now := s.Sample().CPU; now > frozen+tick {
			t.Fatalf("ran for %v while frozen", now-frozen)
		}
		must(t, s.Thaw())
		if !await(5*time.Second, func() bool { return s.Sample().CPU > frozen+3*tick }) {
			t.Fatal("did not run after Thaw")
		}
		must(t, s.Freeze()) // and can be killed so
	})
}

func TestThawLeavesStoppedJobsStopped(t *testing.T) {
	s := launch(t, hierarchies{}, policy.Limits{}, "child", "")
	s.begin()
	s.finishes(t)
	must(t, s.tree.processes()[1].signal(unix.SIGSTOP))
	await(5*time.Second, func() bool { return !s.tree.processes()[1].running() })
	must(t, s.Freeze())
	must(t, s.Thaw())
	s.tree.listsChildren = false
	if all := s.tree.processes(); len(all) != 2 || !all[0].running() || all[1].running() {
		t.Fatalf("processes: %+v", all)
	}
}

func TestDisk(t *testing.T) {
	watch := func(t *testing.T, kind, dir string, limit policy.Size, whole bool) *sandbox {
		s := launch(t, hierarchies{}, policy.Limits{}, kind, dir)
		must(t, s.WatchDisks(Disk{"disk", limit, []Folder{{dir, dir, whole}}}))
		s.begin()
		return s
	}
	for _, kind := range []string{"file", "deleted"} {
		t.Run(kind, func(t *testing.T) {
			watch(t, kind, diskFolder(t), load/2, false).breaches(t, "disk")
		})
	}
	t.Run("only growth counts", func(t *testing.T) {
		dir := diskFolder(t)
		must(t, os.WriteFile(dir+"/old", make([]byte, load/2), 0o644))
		time.Sleep(2 * tick)
		s := watch(t, "file", dir, load*5/4, false)
		s.finishes(t)
		time.Sleep(4 * diskEvery)
		if b, ok := s.Breached(); ok {
			t.Fatalf("unexpected breach: %+v", b)
		}
	})
	t.Run("unless the folder counts whole", func(t *testing.T) {
		dir := diskFolder(t)
		must(t, os.WriteFile(dir+"/old", make([]byte, load/2), 0o644))
		watch(t, "file", dir, load*5/4, true).breaches(t, "disk")
	})
}

func TestFloorOfFreeSpace(t *testing.T) {
	// The folder is a small tmpfs of the sandbox's, which no limit would protect.
	dir := t.TempDir()
	s := launch(t, hierarchies{}, policy.Limits{}, "tmpfs", dir)
	s.begin()
	s.finishes(t)
	inside := procPath(s.cmd.Process.Pid, "root"+dir)
	must(t, s.WatchDisks(Disk{"disk", policy.GiB, []Folder{{Path: inside}}}))
	must(t, os.WriteFile(inside+"/more", make([]byte, 20<<20), 0o644))
	s.breaches(t, "disk")
}

func TestSweep(t *testing.T) {
	s := launch(t, findHierarchies(), policy.Default(policy.Standard).Limits, "idle", "")
	s.kill()
	stranger := t.TempDir() + "/" + namePrefix + s.spec.Run
	must(t, os.Mkdir(stranger, 0o755))
	must(t, Sweep(s.spec.Run, []string{stranger}))
	for _, dir := range append(s.Cgroups(), stranger) {
		if _, err := os.Stat(dir); (err == nil) != (dir == stranger) {
			t.Errorf("%s after the sweep: %v", dir, err)
		}
	}
	if Sweep("../x", nil) == nil {
		t.Error("a path was taken for a run")
	}
}

func TestReportNamesEveryLimit(t *testing.T) {
	all := policy.Limits{CPUs: 1.5, Memory: policy.GiB, Processes: 9, Disk: 1, Scratch: 1, IO: 1 << 30, Upload: 1, Output: 1, Time: 1, CommandTime: 1}
	s := launch(t, hierarchies{}, all, "idle", "")
	var soft []string
	for _, held := range s.Report() {
		if !held.Hard {
			soft = append(soft, held.Name)
		}
	}
	if want := []string{"cpus", "memory", "disk", "scratch", "io"}; !slices.Equal(soft, want) {
		t.Errorf("soft limits: %v, want %v", soft, want)
	}
	if got, want := len(s.Report()), reflect.TypeFor[policy.Limits]().NumField(); got != want {
		t.Errorf("%d of %d limits are reported", got, want)
	}
	if !strings.Contains(s.Shortfall(), "mount cgroup2") {
		t.Errorf("shortfall: %q", s.Shortfall())
	}
}

func TestRise(t *testing.T) {
	var last, dip, total int64
	// A child of 50 is waited for mid-reading; later one of 30 ends unwaited for.
	for _, sum := range []int64{100, 50, 110, 80, 85, 95} {
		total += rise(&last, &dip, sum)
	}
	if total != 125 {
		t.Fatalf("total %d, want 125", total)
	}
}

func FuzzProcessName(f *testing.F) {
	f.Add("a) Z 9 9 (\n")
	f.Fuzz(func(t *testing.T, name string) {
		got, _ := parseProcess(7, "7 ("+name+") S 3 7 7 0 -1 0 0 0 0 0 1 2 3 4 20 0 5 0 99 0 0\n")
		if want := (process{pid: 7, parent: 3, state: 'S', threads: 5, born: 99, cpu: 10 * tick}); got != want {
			t.Fatalf("got %+v", got)
		}
		parseProcess(7, name)
		parseMounts(name)
	})
}
