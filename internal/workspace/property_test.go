package workspace

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/workspacetest"
)

func TestApplyEqualsDirectAndUndoRestores(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		f, direct := newFixture(t, workspacetest.Seed), newFixture(t, workspacetest.Seed)
		original := f.snapshot(true)
		w := f.start()
		if rename := rapid.SampledFrom([]string{"", "", "a x", "a/b c/x"}).Draw(t, "rename"); rename != "" {
			from, to, _ := strings.Cut(rename, " ")
			f.redirect(w, from, to)
			direct.host("mv " + rename)
			w = f.resume(f.finish(w))
		}
		script := workspacetest.Script(t)
		if rapid.Bool().Draw(t, "bases") {
			f.recording(w.root(0), func() { f.inside(w, script) })
		} else {
			f.inside(w, script)
		}
		if rapid.Bool().Draw(t, "continued") {
			f.show = []string{"**"} // which has the layer rewritten
			w = f.resume(f.finish(w))
		}
		direct.exec(exec.Command("/bin/sh", "-c", script))
		f.finish(w)
		f.snapshot(true).Expect(t, "after the run", original)

		for range 2 {
			if first := rapid.SampledFrom([]string{"", "a", "a/a", "b"}).Draw(t, "first"); first != "" {
				f.apply(w, only(first))
			}
			if result := f.apply(w, ApplyOptions{}); result.troubled() || !result.Left.Empty() {
				t.Fatalf("%+v", result)
			}
			f.snapshot(false).Expect(t, "after apply", direct.snapshot(false))
			if _, err := w.Undo(false); err != nil && !errors.Is(err, ErrNothingApplied) {
				t.Fatal(err)
			}
			f.snapshot(true).Expect(t, "after undo", original)
		}
	})
}

// everyKindOfStep changes workspacetest.Seed in each way that a step can.
const everyKindOfStep = `echo more >> b/a; rm -r a/a; echo file > a/a; rm 'd e'; mkdir 'd e'; echo in > 'd e/f'
rm c/b; ln -s elsewhere c/b; rm c/c; chmod 700 'c/d e'; mkdir ro; echo x > ro/x; chmod 555 ro`

type crash struct{}

// crashAt runs work and ends it, as a kill would, at its nth checkpoint. No
// code of a journal cleans up in a deferred call.
func crashAt(w *Workspace, n int, work func()) (crashed bool) {
	w.betweenWrites = func() error {
		if n--; n < 0 {
			panic(crash{})
		}
		return nil
	}
	defer func() {
		w.betweenWrites = nil
		if r := recover(); r != nil && r != (crash{}) {
			panic(r)
		} else {
			crashed = r != nil
		}
	}()
	work()
	return false
}

// checkCrashes interrupts apply and undo at each step, and recovers both ways.
// view describes the project; exact is what undo must give back.
func checkCrashes(t *testing.T, f *fixture, w *Workspace, view, exact func() workspacetest.Snapshot) {
	original := exact()
	apply := func() {
		if result := f.apply(w, ApplyOptions{}); result.troubled() {
			t.Fatalf("%+v", result)
		}
	}
	apply()
	applied := view()
	f.undo(w)
	steps := 0
	for ; crashAt(w, steps, apply); steps++ {
		if _, err := w.Review(); err == nil || w.Discard() == nil {
			t.Fatalf("step %d: an interrupted apply went unnoticed", steps)
		}
		f.expectState(w, store.Unapplied)
		f.undo(w)
		exact().Expect(t, "undo after a crash in apply", original)

		crashAt(w, steps, apply)
		apply()
		view().Expect(t, "apply after a crash in apply", applied)
		f.expectState(w, store.Applied)

		if crashAt(w, steps, func() { f.undo(w) }) {
			if steps%2 == 0 {
				apply()
				view().Expect(t, "apply after a crash in undo", applied)
			}
			f.undo(w)
		}
		exact().Expect(t, "undo after a crash in undo", original)

		left := steps
		w.betweenWrites = func() error {
			if left--; left == -1 {
				return unix.ENOSPC
			}
			return nil
		}
		if _, err := w.Apply(ApplyOptions{}); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("step %d with a full disk: %v", steps, err)
		}
		exact().Expect(t, "after a full disk", original)
	}
	if steps < 15 {
		t.Fatalf("only %d steps were interrupted", steps)
	}
}

func TestCrashAtEachStep(t *testing.T) {
	t.Parallel()
	f := newFixture(t, workspacetest.Seed)
	checkCrashes(t, f, f.run(everyKindOfStep),
		func() workspacetest.Snapshot { return f.snapshot(false) }, func() workspacetest.Snapshot { return f.snapshot(true) })
}

// With the state folder on another file system, old files are saved as copies.
func TestCrashAtEachStepAcrossFileSystems(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	var err error
	other := "/dev/shm"
	if scratch() == other {
		other = os.TempDir()
	}
	f.project, err = os.MkdirTemp(other, "review")
	f.must(err)
	t.Cleanup(func() { f.must(store.RemoveTree(f.project)) })
	f.host(workspacetest.Seed)
	checkCrashes(t, f, f.run(everyKindOfStep),
		func() workspacetest.Snapshot { return f.snapshot(false) }, func() workspacetest.Snapshot { return f.snapshot(true) })
}

func TestEditsMadeAfterACrashSurvive(t *testing.T) {
	t.Parallel()
	for step := 0; ; step++ {
		f := newFixture(t, "echo old > a; echo old > b; echo old > gone")
		w := f.run("echo new > a; echo new > b; rm gone; echo new > made")
		if !crashAt(w, step, func() { f.apply(w, ApplyOptions{}) }) {
			return
		}
		f.host("for f in a gone made; do echo user > $f; done")
		f.apply(w, ApplyOptions{})
		f.expect("cat a gone made b a.glassroom-* made.glassroom-*", "user\nuser\nuser\nnew\nnew\nnew")
		_, err := w.Undo(true)
		f.must(err)
		f.expect("cat a gone made b; ls -A", "user\nuser\nuser\nold\na\nb\ngone\nmade")
	}
}
