//go:build integration

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func namingRepository(h *sandboxtest.Host) {
	h.Write("f", "0\n")
	reviewRepository(h)
}

func namingID(h *sandboxtest.Host, name string) string {
	return strings.Fields(h.Glassroom("inspect", name).OK().Stdout)[1]
}

// namingPaused runs a script, and keeps the run alive until end is called.
func namingPaused(h *sandboxtest.Host, script string, flags ...string) (end func() sandboxtest.Result) {
	cmd := h.CLI(append(append([]string{"run"}, flags...), "--", "sh", "-c", script+"; echo ready; cat")...)
	input, err := cmd.StdinPipe()
	h.Must(err)
	job := h.Start(cmd).Await("ready")
	return func() sandboxtest.Result {
		h.Must(input.Close())
		return job.Wait()
	}
}

// namingMove moves the project with mv, and follows it.
func namingMove(h *sandboxtest.Host, to string) {
	h.Cwd = h.Home
	h.HostSh("mv " + h.Project + " " + to)
	h.Project, h.Cwd = to, to
}

func TestNamingOverlappingRuns(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.Write(h.Home+"/.ssh/id", "")
		end := namingPaused(h, "echo slow > slow; cat ~/.ssh/id", "--name=slow")
		h.Sh("echo quick > quick # \x1b[2J", "--name=quick").OK()
		slow, quick := namingID(h, "slow"), namingID(h, "quick")
		h.Glassroom("discard").Exits(1).Says(slow, quick, "running")
		end().OK().Says("glassroom why "+slow, "glassroom diff "+slow, "glassroom apply "+slow).Omits(" | ")

		for _, command := range []string{"diff", "apply", "discard"} {
			h.Glassroom(command).Exits(1).Says(slow, quick, "1 file", "echo quick", "glassroom "+command+" RUN").Omits("\x1b")
		}
		h.Glassroom("apply", "--", "quick").Exits(1).Says(slow, quick)
		h.Sh("true", "--continue").Exits(125).Says(slow, quick, "--continue=RUN")
		reviewExpect(h, "ls", "")

		h.Glassroom("apply", slow).OK()
		h.Glassroom("apply").OK()
		h.Glassroom("undo").Exits(1).Says(slow, quick, "glassroom undo RUN")
		reviewExpect(h, "ls", "quick\nslow")
		h.Glassroom("undo", slow).OK()
		h.Glassroom("undo").OK().Says(quick)
		reviewExpect(h, "ls", "")
	})
}

func TestNamingRunsInTurn(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		end := namingPaused(h, "true")
		h.Sh("touch a", "--name=first").OK()
		h.Sh("touch b", "--name=second").OK()
		h.Glassroom("diff", "--stat").OK().Prints("added    b")
		h.Glassroom("discard").Exits(1).Says("first", "second").Omits("running")
		h.Glassroom("discard", "first").OK()
		h.Glassroom("discard").OK()
		reviewState(h, "second", store.Discarded)
		end().OK()
	})
}

func TestNamingEmptyArguments(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	h.Glassroom("run", "--name=job", "--", "sh", "-c", `touch a b; echo "[$1]" $#`, "sh", "").OK().Prints("[] 1")
	h.Glassroom("apply", "job", "a").OK()
	for _, args := range [][]string{{"discard", ""}, {"undo", ""}, {"apply", "job", ""}, {"apply", "job", "--", ""}, {"diff", ""}} {
		h.Glassroom(args...).Exits(1).Says("is empty")
	}
	h.Sh("true", "--continue=").Exits(125).Says("--continue is empty")
	h.Glassroom("exec", "", "--", "true").Exits(125).Says("is empty")
	h.Glassroom("policy", "diff", "old.yaml", "").Exits(2).Says("is empty")
	reviewExpect(h, "ls", "a")
	reviewState(h, "job", store.Unapplied)
}

func TestNamingAMovedProject(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		namingRepository(h)
		h.Sh("echo 1 >> f; git commit -qam second", "--name=job").OK()
		namingMove(h, h.Home+"/renamed")
		h.Cwd = h.Home
		h.Glassroom("apply", "job").Exits(1).Says("in its new place")
		h.Cwd = h.Project
		h.Glassroom("diff").OK().Says("\n+1\n")
		h.Glassroom("apply", "job").OK()
		reviewExpect(h, "git status --short; git log --format=%s", "second\nfirst")

		// Memory is another file system, so mv copies.
		far, err := os.MkdirTemp("/dev/shm", "glassroom-test")
		h.Must(err)
		h.T.Cleanup(func() { h.Must(store.RemoveTree(far)) })
		h.Own(far)
		namingMove(h, far+"/project")
		h.Glassroom("undo").OK()
		reviewExpect(h, "git status --short; cat f", "0")

		namingMove(h, h.Home+"/back")
		h.Sh("cat f").OK().Prints("0").Says("has unapplied changes")
		h.Sh("echo 2 >> f", "--continue=job", "--apply").OK()
		reviewExpect(h, "cat f; git log --format=%s", "0\n1\n2\nsecond\nfirst")
	})
}

func TestNamingAProjectRenamedDuringItsRun(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Sh("true").OK()
		end := namingPaused(h, "echo 1 > f")
		namingMove(h, h.Home+"/renamed")
		h.Glassroom("diff").Exits(1).Says("once the run has ended")
		end().OK().Says("has moved to "+h.Project, "1 file, not yet applied")
		h.Glassroom("apply").OK()
		reviewExpect(h, "cat f", "1")
	})
}

func TestNamingAnotherCheckoutInItsPlace(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		namingRepository(h)
		h.HostSh("git clone -q . ../other; echo mine >> ../other/f")
		h.Sh("echo 1 >> f; touch new", "--name=job").OK()
		h.Glassroom("apply", "new").OK()
		h.HostSh("cd ..; mv project original; mv other project")
		for _, command := range []string{"diff", "apply", "undo"} {
			h.Glassroom(command).Exits(1).Says("is not the one that run", "--here")
		}
		h.Sh("true", "--continue=job").Exits(125).Says("is not the one that run").Omits("has unapplied changes")
		reviewExpect(h, "ls; cat f", "f\nsrc\n0\nmine")

		h.Glassroom("apply", "job", "--here").Exits(1).Says("is now "+h.Project, "conflict")
		reviewExpect(h, "cat f; tail -n1 f.glassroom-*", "0\nmine\n1")

		h.Sh("touch more").OK()
		h.HostSh("cd ..; rm -rf project; mv original project")
		h.Glassroom("apply").Exits(1).Says("is not the one that run")
		h.Glassroom("discard").OK().Says("discarded")
	})
}

func TestNamingHere(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	h.Write("f", "0\n")
	h.Sh("echo 1 >> f", "--name=job").OK()
	h.HostSh("cp -r . ../copy")
	h.Cwd = h.Home + "/copy"
	h.Glassroom("diff", "job", "--here").Exits(1).Says("is still at " + h.Project)
	h.HostSh("rm -r ../project")
	h.Glassroom("diff", "job").Exits(1).Says("--here")
	h.Cwd = h.Home
	h.Glassroom("diff", "job", "--here").Exits(1).Says("in the project's folder")
	h.Cwd = h.Home + "/copy"
	h.Glassroom("diff", "job", "--here").OK().Says("\n+1\n")
	h.Glassroom("apply").OK()
	reviewExpect(h, "cat f", "0\n1")
}

func TestNamingAMovedWorktree(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		namingRepository(h)
		h.HostSh("git worktree add -q ../linked")
		h.Cwd = h.Home + "/linked"
		h.Sh("echo 1 >> f; git commit -qam second").OK()
		h.HostSh("cd ..; mv linked moved")
		h.Cwd = h.Home + "/moved"
		h.Glassroom("diff").OK().Says("1 commit")
		h.HostSh("cd ..; mv project main; git clone -q main project")
		h.Glassroom("apply").Exits(1).Says("git worktree repair")
		h.HostSh("git -C ../main worktree repair $PWD")
		h.Glassroom("apply").OK()
		reviewExpect(h, "git status --short; git log --format=%s", "second\nfirst")
	})
}
