package workspace

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/workspacetest"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

const mountRole = "mount-overlays"

func TestMain(m *testing.M) {
	if os.Args[0] == mountRole {
		fmt.Println(mountAndRun(os.Args[1], os.Args[2:]))
		os.Exit(1)
	}
	unix.Umask(0o022)
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "25")
	_ = flag.Set("rapid.shrinktime", "5s")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// mountAndRun stands in for a sandbox: it runs a script with a kernel overlay
// on each root, given as lower, upper and work folder.
func mountAndRun(script string, roots []string) error {
	for r := roots; len(r) > 0; r = r[3:] {
		if err := unix.Mount("overlay", r[0], "overlay", 0, "userxattr,lowerdir="+r[0]+",upperdir="+r[1]+",workdir="+r[2]); err != nil {
			return err
		}
	}
	if err := os.Chdir(roots[0]); err != nil {
		return err
	}
	return unix.Exec("/bin/sh", []string{"sh", "-c", script}, os.Environ())
}

// TestAsOrdinaryUser repeats the tests without root, to whom modes matter.
func TestAsOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests are running as an ordinary user")
	}
	t.Parallel()
	cmd := exec.Command("/proc/self/exe", "-test.timeout=5m")
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

type tester interface {
	workspacetest.T
	Cleanup(func())
}

type fixture struct {
	tester
	dir, project string
	store        *store.Store
	hide, show   []string
}

// scratch prefers memory, where the many syncs of these tests cost nothing.
func scratch() string {
	if _, err := unix.Getxattr("/dev/shm", layer.XattrOpaque, nil); errors.Is(err, unix.ENODATA) {
		return "/dev/shm"
	}
	return os.TempDir()
}

func newFixture(t tester, setUp string) *fixture {
	t.Helper()
	f := &fixture{tester: t}
	dir, err := os.MkdirTemp(scratch(), "review")
	f.must(err)
	t.Cleanup(func() { f.must(store.RemoveTree(dir)) })
	f.dir, err = filepath.EvalSymlinks(dir)
	f.must(err)
	f.project = f.dir + "/project"
	f.must(os.Mkdir(f.project, 0o755))
	f.store, err = store.Open(f.dir + "/state")
	f.must(err)
	f.host(setUp)
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatalf("%v", err)
	}
}

func (f *fixture) exec(cmd *exec.Cmd) string {
	f.Helper()
	cmd.Dir, cmd.Env = f.project, []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + f.dir, "GIT_CONFIG_NOSYSTEM=1", sandboxtest.ForegroundGit,
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com",
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		f.Fatalf("%q: %v\n%s", cmd.Args, err, out)
	}
	return strings.TrimRight(string(out), "\n")
}

// host runs a script in the project itself, and stops at the first failure.
func (f *fixture) host(script string) string {
	f.Helper()
	return f.exec(exec.Command("/bin/sh", "-ec", script))
}

func (f *fixture) expect(script, want string) {
	f.Helper()
	if got := f.host(script); got != want {
		f.Fatalf("%s printed\n%s\nwant\n%s", script, got, want)
	}
}

func (f *fixture) snapshot(exact bool) workspacetest.Snapshot {
	f.Helper()
	return workspacetest.Take(f, f.project, exact)
}

func (f *fixture) newRun() (*store.Run, Options) {
	f.Helper()
	run, err := f.store.Create(store.Info{Folder: f.project, Project: f.project}, nil)
	f.must(err)
	roots, _, err := Roots(f.project)
	f.must(err)
	return run, Options{Roots: roots, Hide: f.hide, Show: f.show}
}

// start makes a run's layer.
func (f *fixture) start() *Workspace {
	f.Helper()
	w, err := Create(f.newRun())
	f.must(err)
	// File times come from a coarse clock; a real sandbox starts slower than it ticks.
	for {
		var now unix.Timespec
		if f.must(unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)); now.Nano() > w.meta.Started.UnixNano() {
			return w
		}
		time.Sleep(time.Millisecond)
	}
}

func (f *fixture) resume(earlier *Workspace) *Workspace {
	f.Helper()
	run, o := f.newRun()
	w, err := Continue(run, earlier.run, o)
	f.must(err)
	return w
}

func (f *fixture) inside(w *Workspace, script string) string {
	f.Helper()
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{mountRole, script}}
	for _, root := range w.Roots() {
		cmd.Args = append(cmd.Args, root.Path, root.Upper, root.Work)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER, Unshareflags: unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	return f.exec(cmd)
}

func (f *fixture) finish(w *Workspace) *Workspace {
	f.Helper()
	summary, err := w.Finish()
	f.must(err)
	f.must(w.run.Finish(func(info *store.Info) { info.Changes = summary.Changes() }))
	return w
}

// run is a whole run of a script, which stops at the first failure.
func (f *fixture) run(script string) *Workspace {
	f.Helper()
	w := f.start()
	f.inside(w, "set -e\n"+script)
	return f.finish(w)
}

// redirect renames a folder of the project as the file server does.
func (f *fixture) redirect(w *Workspace, from, to string) {
	f.Helper()
	upper := w.root(0).Upper + "/"
	f.must(os.MkdirAll(filepath.Dir(upper+from), 0o755))
	f.must(os.MkdirAll(upper+to, 0o755))
	f.must(layer.MakeWhiteout(unix.AT_FDCWD, upper+from))
	f.must(unix.Setxattr(upper+to, layer.XattrRedirect, []byte("/"+from), 0))
}

func (f *fixture) apply(w *Workspace, o ApplyOptions) Result {
	f.Helper()
	result, err := w.Apply(o)
	f.must(err)
	return result
}

func (f *fixture) undo(w *Workspace) {
	f.Helper()
	_, err := w.Undo(false)
	f.must(err)
}

func (f *fixture) review(w *Workspace) *Review {
	f.Helper()
	r, err := w.Review()
	f.must(err)
	f.Cleanup(r.Close)
	return r
}

func (f *fixture) expectState(w *Workspace, want store.ChangeState) {
	f.Helper()
	if f.must(w.run.Reload()); w.run.Info().Changes.State != want {
		f.Fatalf("the changes are %q, want %q", w.run.Info().Changes.State, want)
	}
}

// expectPaths compares the paths of notices with a list joined by spaces.
func (f *fixture) expectPaths(what string, notices []Notice, want string) {
	f.Helper()
	var paths []string
	for _, n := range notices {
		paths = append(paths, n.Path)
	}
	if strings.Join(paths, " ") != want {
		f.Fatalf("%s: %+v, want %q", what, notices, want)
	}
}

func only(paths ...string) ApplyOptions {
	return ApplyOptions{PickRepo: func(*Repo) bool { return false }, Pick: func(c *Change) bool {
		for _, path := range paths {
			if subpath.Within(c.Path, path) {
				return true
			}
		}
		return false
	}}
}
