package limits

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	load     = 96 << 20 // the most that any workload here takes
	loadRole = "limits-test-load"
	// loadExpiry bounds a workload's life and every wait. It only ends a hang.
	loadExpiry = 2 * time.Minute
)

func TestMain(m *testing.M) {
	if os.Args[0] != loadRole {
		os.Exit(m.Run())
	}
	time.AfterFunc(loadExpiry, func() { os.Exit(3) })
	_, _ = os.Stdin.Read(make([]byte, 1))
	if err := work(os.Args[1], os.Args[2]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	fmt.Println("done")
	select {}
}

// work is a bounded load on one resource.
func work(kind, dir string) error {
	fill := func(f *os.File, err error) error {
		for i := 0; i < load>>20 && err == nil; i++ {
			_, err = f.Write(make([]byte, 1<<20))
		}
		kept = append(kept, f)
		return err
	}
	switch kind {
	case "heap", "shared":
		flags := map[string]int{"heap": unix.MAP_PRIVATE, "shared": unix.MAP_SHARED}[kind]
		pages, err := unix.Mmap(-1, 0, load, unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_ANONYMOUS)
		for i := 0; i < len(pages); i += 4096 {
			pages[i] = 1
		}
		return err
	case "child":
		cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{loadRole, "heap", dir}, Stdout: os.Stdout}
		_ = cmd.Run()
		select {}
	case "memfd":
		fd, err := unix.MemfdCreate("load", 0)
		return fill(os.NewFile(uintptr(fd), "load"), err)
	case "tmpfs":
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=128m"); err != nil {
			return err
		}
		return fill(os.Create(dir + "/file"))
	case "file":
		return fill(os.OpenFile(dir+"/file", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644))
	case "deleted":
		f, err := os.Create(dir + "/file")
		os.Remove(dir + "/file")
		return fill(f, err)
	case "spin":
		go func() {
			for {
				spins.Add(1)
			}
		}()
	}
	return nil
}

var (
	kept  []*os.File
	spins atomic.Int64
	runs  atomic.Int64
)

// sandbox is process 1 of new namespaces, in a Group.
type sandbox struct {
	*Group
	cmd   *exec.Cmd
	begin func()
	done  chan string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func launch(t *testing.T, mounts hierarchies, limits policy.Limits, kind, dir string) *sandbox {
	t.Helper()
	return launchSpec(t, mounts, Spec{Limits: limits}, kind, dir)
}

func launchSpec(t *testing.T, mounts hierarchies, spec Spec, kind, dir string) *sandbox {
	t.Helper()
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{loadRole, kind, dir}, SysProcAttr: &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}}
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	s := &sandbox{cmd: cmd, begin: func() { _, _ = io.WriteString(in, "x") }, done: make(chan string, 1)}
	go func() {
		if line, err := bufio.NewReader(out).ReadString('\n'); err == nil {
			s.done <- line
		}
	}()
	t.Cleanup(func() {
		s.kill()
		if s.Group != nil {
			must(t, s.Close())
		}
	})
	spec.Run, spec.PIDs = fmt.Sprintf("test-%d-%d", os.Getpid(), runs.Add(1)), []int{cmd.Process.Pid}
	s.Group, err = start(t.Context(), spec, mounts)
	must(t, err)
	return s
}

func (s *sandbox) kill() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

func (s *sandbox) finishes(t *testing.T) {
	t.Helper()
	select {
	case line := <-s.done:
		if line != "done\n" {
			t.Fatalf("the workload failed: %s", line)
		}
	case b := <-s.Breaches():
		t.Fatalf("unexpected breach: %+v", b)
	case <-time.After(loadExpiry):
		t.Fatal("the workload did not finish")
	}
}

func (s *sandbox) breaches(t *testing.T, limit string) {
	t.Helper()
	select {
	case b := <-s.Breaches():
		if again, _ := s.Breached(); b.Limit != limit || again != b {
			t.Fatalf("breached %+v, then %+v; want %s", b, again, limit)
		}
	case <-time.After(loadExpiry):
		t.Fatalf("%s was not breached; usage is %+v", limit, s.Sample())
	}
}

// uses waits until the sandbox has had some processor time.
func (s *sandbox) uses(t *testing.T, cpu time.Duration) {
	t.Helper()
	if !await(loadExpiry, func() bool { return s.Sample().CPU >= cpu }) {
		t.Fatalf("never used %v of the processor: %+v", cpu, s.Sample())
	}
}

// standsStill reports whether the kernel has stopped every thread.
func (s *sandbox) standsStill() bool {
	if dir := s.cgroup.unified; dir != "" && field(readText(dir+"/cgroup.events"), "frozen") == 1 {
		return true
	}
	threads, _ := names(procPath(s.cmd.Process.Pid, "task"))
	return len(threads) > 0 && !slices.ContainsFunc(readProcesses(threads), process.running)
}

// eachMechanism uses the watchdog, and whatever this host and user can have.
func eachMechanism(t *testing.T, test func(*testing.T, hierarchies)) {
	t.Run("watchdog", func(t *testing.T) { test(t, hierarchies{}) })
	t.Run("host", func(t *testing.T) { test(t, findHierarchies()) })
}
