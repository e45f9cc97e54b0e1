package limits

import (
	"context"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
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
				if !await(loadExpiry, func() bool { return under.Sample().Memory > load*9/10 }) || under.Sample().Memory > load*7/4 {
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
		// A watchdog that was kept waiting lets it run ahead, and then takes that back.
		if !await(loadExpiry, func() bool {
			now := s.Sample()
			return now.Throttled > 0 && now.CPU >= 300*time.Millisecond && now.CPU <= time.Since(began)/10+150*time.Millisecond
		}) {
			t.Fatalf("after %v at a tenth of a processor: %+v", time.Since(began), s.Sample())
		}
		if quota := cpuSettings(s.cgroup); s.cgroup.cpu && !slices.Equal(quota, []string{"10000", "100000"}) {
			t.Fatalf("the cgroup's quota and period are %q", quota)
		}

		free := launch(t, mounts, policy.Limits{}, "spin", "")
		free.begin()
		if free.uses(t, 100*time.Millisecond); free.Sample().Throttled != 0 {
			t.Fatalf("with no limit: %+v", free.Sample())
		}
	})
}

func cpuSettings(c cgroup) []string {
	if c.unified != "" {
		return strings.Fields(readText(c.unified + "/cpu.max"))
	}
	var text string
	for _, dir := range c.folders {
		text += readText(dir+"/cpu.cfs_quota_us") + readText(dir+"/cpu.cfs_period_us")
	}
	return strings.Fields(text)
}

// The clock is fake, and the load takes one processor and writes 100 bytes a second whenever it is not stopped.
func TestTheWatchdogGrantsTheRateAndNoMore(t *testing.T) {
	const span = 100 * time.Second
	for _, c := range []struct{ cpus, io, share float64 }{
		{0.1, 0, 0.1}, {0.5, 0, 0.5}, {2, 0, 1}, {0, 25, 0.25}, {0.5, 5, 0.05}, {0.01, 50, 0.01},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), span)
			defer cancel()
			g, began, stopped := &Group{ctx: ctx}, time.Now(), time.Duration(0)
			used := func() Sample {
				ran := time.Since(began) - stopped
				return Sample{CPU: ran, Written: int64(100 * ran.Seconds())}
			}
			g.pace(c.cpus, c.io, used, func(pause time.Duration) {
				time.Sleep(pause)
				stopped += pause
			})
			// Long debts are paid in parts of two seconds, with a turn between them.
			share := used().CPU.Seconds() / time.Since(began).Seconds()
			if most := max(c.share*1.05, throttleEvery.Seconds()/2); share < c.share*0.95 || share > most {
				t.Errorf("%+v: it ran for %.3f of the time", c, share)
			}
		})
	}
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
	if !await(loadExpiry, func() bool { return s.tree.processes()[0].state == 'T' }) || s.Sample().Written == 0 || s.Sample().Throttled == 0 {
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
		if !await(loadExpiry, s.standsStill) {
			t.Fatalf("not frozen: %+v", s.tree.processes())
		}
		frozen := s.Sample().CPU
		twin := launch(t, mounts, policy.Limits{CPUs: 0.5}, "spin", "")
		twin.begin()
		twin.uses(t, 150*time.Millisecond)
		if now := s.Sample().CPU; now > frozen+tick {
			t.Fatalf("ran for %v while frozen", now-frozen)
		}
		must(t, s.Thaw())
		if !await(loadExpiry, func() bool { return s.Sample().CPU > frozen+3*tick }) {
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
	await(loadExpiry, func() bool { return !s.tree.processes()[1].running() })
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
		time.Sleep(2 * tick) // files are stamped by a clock that ticks
		s := launch(t, hierarchies{}, policy.Limits{}, "file", dir)
		disk := Disk{"disk", load * 5 / 4, []Folder{{dir, dir, false}}}
		w, err := newDiskWatch(disk, []Disk{disk})
		must(t, err)
		s.begin()
		s.finishes(t)
		w.slack = 0 // so that it walks
		if detail := w.check(s.Group); detail != "" || w.baseline[dir] < load/2 {
			t.Fatalf("the check says %q, with %v there before", detail, w.baseline)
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
	if want := []string{"cpus", "memory", "disk", "scratch", "io", "command_time"}; !slices.Equal(soft, want) {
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
