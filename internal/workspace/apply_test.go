package workspace

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

func TestSummaryCountsRealChangesOnly(t *testing.T) {
	for script, want := range map[string]Summary{
		": >> a; touch d/b; cp a copy; mv copy a; mkfifo pipe; mkdir x; rmdir x": {},
		"mkdir empty":                            {Changed: 1},
		"chmod 700 .":                            {Changed: 1},
		"echo 2 > a; mkdir -p n/m; : > n/m/file": {Changed: 2},
		"rm -r d; mkdir .vscode; : > .vscode/x":  {Changed: 1, Deleted: 2, Held: 1},
	} {
		f := newFixture(t, "echo 1 > a; mkdir d; : > d/b; : > d/c")
		if got, err := f.run(script).Summary(); err != nil || got != want {
			t.Errorf("%s: %+v, %v; want %+v", script, got, err, want)
		}
	}
}

func TestConflictsKeepBothVersions(t *testing.T) {
	for name, c := range map[string]struct{ inside, host, conflicts, check, want string }{
		"both edit":         {"echo box > a", "echo user > a", "a", "cat a a.glassroom-*", "user\nbox"},
		"same edit":         {"echo same > a", "echo same > a", "", "ls", "a\nd"},
		"other file":        {"echo box > d/b", "echo user > d/c; : > d/new", "", "cat d/b d/c", "box\nuser"},
		"disguised edit":    {"echo box > a", "cp -p a ../t; echo usr > a; touch -r ../t a", "a", "cat a", "usr"},
		"both create":       {"echo box > n", "echo user > n", "n", "cat n n.glassroom-*", "user\nbox"},
		"both make folder":  {"mkdir n; : > n/box", "mkdir n; : > n/user", "", "ls n", "box\nuser"},
		"delete, edit":      {"rm -r d", "echo user > d/b", "d/b", "ls d; cat d/b", "b\nuser"},
		"delete, add":       {"rm -r d", "echo user > d/new", "d/new", "ls d", "new"},
		"edit, delete":      {"echo box >> a", "rm a", "a", "test ! -e a; cat a.glassroom-*", "old\nbox"},
		"rename, add":       {"mv a z", ": > other", "", "ls", "d\nother\nz"},
		"file over folder":  {"rm -r d; echo box > d", "echo user > d/b", "d d/b", "cat d/b d.glassroom-*", "user\nbox"},
		"folder over file":  {"mkdir n; echo box > n/f", "echo user > n", "n", "cat n n.glassroom-*/f", "user\nbox"},
		"folder is swapped": {"echo box > d/b", "mv d ../was; mv ../spare d", "d/b", "cat d/b", "spare"},
		"folder is a link":  {"echo box > d/b", "rm -r d; ln -s ../spare d", "d", "cat ../spare/b d.glassroom-*/b", "spare\nbox"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "echo old > a; mkdir d ../spare; echo old > d/b; echo old > d/c; echo spare > ../spare/b")
			w := f.asVersion1(f.start())
			f.inside(w, "set -e; "+c.inside)
			f.finish(w)
			f.host(c.host)
			before := f.snapshot(true)
			f.expectPaths("conflicts", f.apply(w, ApplyOptions{}).Conflicts, c.conflicts)
			f.expect(c.check, c.want)
			if again := f.apply(w, ApplyOptions{}); again.troubled() || !again.Applied.Empty() || w.run.HasUnapplied() {
				t.Fatalf("a second apply gave %+v", again)
			}
			if _, err := w.Undo(false); err != nil && !errors.Is(err, ErrNothingApplied) {
				t.Fatal(err)
			}
			f.snapshot(true).Expect(t, "after undo", before)
		})
	}
}

func TestPartialApply(t *testing.T) {
	f := newFixture(t, "echo old > a; echo old > b; seq 9 > from")
	w := f.run("echo new > a; echo new > b; mv from to")
	f.apply(w, only("a", "to"))
	f.expect("cat a b; ls", "new\nold\na\nb\nto")
	f.expectState(w, store.Unapplied)

	// What has been applied is the user's again.
	f.host("echo mine > a")
	f.expectPaths("conflicts", f.apply(w, ApplyOptions{}).Conflicts, "")
	f.expect("cat a b", "mine\nnew")
	f.expectState(w, store.Applied)

	if _, err := w.Undo(false); err == nil || !strings.Contains(err.Error(), "such as a") {
		t.Fatalf("undo over an edit: %v", err)
	}
	f.expect("cat a b", "mine\nnew")
	_, err := w.Undo(true)
	f.must(err)
	f.expect("cat a b; ls", "mine\nold\na\nb\nfrom")
	f.expectState(w, store.Unapplied)
}

func TestUndoKeepsWhatTheUserAdded(t *testing.T) {
	f := newFixture(t, "echo old > was-file")
	w := f.run("mkdir n; : > n/box; rm was-file; mkdir was-file")
	f.apply(w, ApplyOptions{})
	f.host(": > n/user; : > was-file/user")
	if _, err := w.Undo(false); err == nil {
		t.Fatal("undo took a folder that the user has filled")
	}
	f.host("rm was-file/user")
	f.undo(w)
	f.expect("ls n; cat was-file", "user\nold")
}

func TestDiscard(t *testing.T) {
	f := newFixture(t, "")
	w := f.run(": > a; mkdir -p b/c; chmod 0 b/c b")
	f.must(os.Mkdir(w.run.HomeDir(), 0o700))
	f.apply(w, only("a"))
	f.must(w.Discard())
	f.expectState(w, store.Discarded)
	f.expect("ls . "+w.run.LayerDir()+" | grep -c -e upper -e '^b' || true; test ! -e "+w.run.HomeDir(), "0")
	f.undo(w)
	f.expect("ls", "")
	f.expectState(w, store.Discarded)
}

func TestALiveRunIsNotApplied(t *testing.T) {
	f := newFixture(t, "")
	w := f.start()
	f.inside(w, ": > a")
	if _, err := w.Apply(ApplyOptions{}); err == nil || w.Discard() == nil || len(f.review(w).Changes) != 1 {
		t.Fatal("a live run can be looked at, and no more")
	}
}

func TestHiddenFilesAreNeverTouched(t *testing.T) {
	const setUp = "mkdir -p d/sub secrets; echo key > d/sub/.env; echo key > .env; echo key > secrets/k; echo plain > d/plain"
	for name, act := range map[string]func(*fixture) *Workspace{
		"deleted": func(f *fixture) *Workspace { return f.run("rm -r d .env secrets") },
		"replaced": func(f *fixture) *Workspace {
			return f.run("rm -r d secrets; : > d; echo x > .env; mkdir secrets; : > secrets/k")
		},
		"renamed": func(f *fixture) *Workspace {
			w := f.start()
			f.redirect(w, "d", "moved")
			f.redirect(w, "secrets", "loot")
			return f.finish(w)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, setUp)
			f.hide = append(f.hide, "secrets/**")
			f.apply(act(f), ApplyOptions{Risky: true})
			f.expect("grep -rl key . | sort; test ! -e d/plain", "./.env\n./d/sub/.env\n./secrets/k")
		})
	}
}

func TestContinue(t *testing.T) {
	f := newFixture(t, "echo old > a; echo old > b; echo old > c; mkdir d; : > d/f")
	first := f.start()
	f.inside(first, "echo one > a; echo one > b; echo one > c")
	f.redirect(first, "d", "e")
	f.finish(first)
	f.must(os.MkdirAll(first.run.HomeDir()+"/cache", 0o700))
	f.apply(first, only("a", "c"))
	f.host("echo user > b; echo user > c")

	second := f.resume(first)
	f.expectState(first, store.Continued)
	if got := f.inside(second, "cat a b c; ls . e; echo two >> a"); got != "one\none\nuser\n.:\na\nb\nc\ne\n\ne:\nf" {
		t.Fatalf("the second run saw %q", got)
	}
	f.expect("ls "+second.run.HomeDir(), "cache")
	f.expectPaths("conflicts", f.apply(f.finish(second), ApplyOptions{}).Conflicts, "b")
	f.expect("cat a b; ls e; test ! -e d", "one\ntwo\nuser\nf")

	f.undo(second)
	reopened, err := Open(first.run)
	f.must(err)
	_, err = reopened.Undo(true)
	f.must(err)
	f.expect("cat a b c", "old\nuser\nuser")

	run, o := f.newRun()
	if _, err := Continue(run, first.run, o); err == nil {
		t.Fatal("a run was continued twice")
	}
}

func TestContinueDoesNotDeleteWhatWasHidden(t *testing.T) {
	f := newFixture(t, "mkdir d; : > d/.env; : > d/f")
	first := f.run("rm -r d")
	f.show = []string{"**"}
	f.apply(f.finish(f.resume(first)), ApplyOptions{})
	f.expect("ls -A d", ".env")
}

func TestHostileLayers(t *testing.T) {
	f := newFixture(t, "mkdir d ../outside; echo safe > ../outside/f; ln -s ../outside link; echo old > d/f")
	w := f.start()
	f.inside(w, `set -e; rm link; mkdir link; echo box > link/f; mkfifo pipe; truncate -s 1T sparse; echo end >> sparse
		head -c 100000 /dev/urandom > big; for i in 1 2 3; do ln big big$i; done
		mkdir -p closed/in; echo x > closed/in/f; chmod 0 closed/in/f closed/in closed
		mkdir -p deep/$(seq -s/ 300); ln -s ../outside out; : > $(printf 'n%.0s' $(seq 255))`)
	upper := w.root(0).Upper
	for name, target := range map[string]string{"r1": "/../outside", "r2": "../outside", "r3": "/link", "r4": "/d", "r5": "/d"} {
		f.must(os.Mkdir(upper+"/"+name, 0o755))
		f.must(unix.Setxattr(upper+"/"+name, layer.XattrRedirect, []byte(target), 0))
	}
	f.must(unix.Setxattr(upper+"/big", "user.forged", []byte("x"), 0))
	before := f.snapshot(true)
	f.finish(w)
	var refused []string
	for _, c := range f.review(w).Changes {
		if c.Refused != "" {
			refused = append(refused, c.Path[:2])
		}
	}
	if got := strings.Join(refused, " "); got != "de pi r1 r2 r3 r5" {
		t.Errorf("refused %s", got)
	}
	f.expectPaths("flagged", f.apply(w, ApplyOptions{}).Flagged, "out")
	f.expect("cat ../outside/f link/f r4/f; test ! -e r3; tail -c 4 sparse; stat -c %h big; stat -c %a closed; test $(du -k sparse | cut -f1) -lt 1000",
		"safe\nbox\nold\nend\n4\n0")
	if _, err := unix.Getxattr(f.project+"/big", "user.forged", nil); !errors.Is(err, unix.ENODATA) {
		t.Errorf("an attribute from the layer was applied: %v", err)
	}
	f.undo(w)
	f.snapshot(true).Expect(t, "after undo", before)
}

func TestReplacedFilesKeepTheirOwnerAndAttributes(t *testing.T) {
	f := newFixture(t, "echo old > a")
	f.must(unix.Setxattr(f.project+"/a", "user.mine", []byte("x"), 0))
	if os.Geteuid() == 0 {
		f.must(os.Chown(f.project+"/a", 1234, 5678))
	}
	owner := f.host("stat -c %u:%g a")
	w := f.start()
	f.must(os.WriteFile(w.root(0).Upper+"/a", []byte("new"), 0o644))
	f.apply(f.finish(w), ApplyOptions{})
	f.expect("cat a; stat -c %u:%g a", "new"+owner)
	_, err := unix.Getxattr(f.project+"/a", "user.mine", nil)
	f.must(err)
}

func TestUnknownFormatsAreRefused(t *testing.T) {
	f := newFixture(t, "")
	w := f.run(": > a")
	f.apply(w, ApplyOptions{})
	f.host("sed -i '1s/3$/4/' " + w.run.Path("undo/1/applied"))
	_, undoErr := w.Undo(false)
	f.host(": > " + w.run.Path("undo/1/applied"))
	if _, err := w.Undo(false); err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Errorf("an empty journal gave %v", err)
	}
	f.host(`sed -i 's/"v":2/"v":3/' ` + w.path(metaFile))
	_, openErr := Open(w.run)
	for _, err := range []error{undoErr, openErr} {
		if err == nil || !strings.Contains(err.Error(), "upgrade glassroom") {
			t.Errorf("got %v", err)
		}
	}
}

func TestUnchangedCopiesDoNotShadowLaterEdits(t *testing.T) {
	f := newFixture(t, "echo old > a; mkdir d; echo old > d/b")
	first := f.run(": >> a; rm -r d; mkdir d; echo old > d/b; : > new")
	f.host("echo user > a")
	second := f.resume(first)
	if got := f.inside(second, "cat a d/b"); got != "user\nold" {
		t.Errorf("the second run saw %q", got)
	}
	f.expectPaths("conflicts", f.apply(f.finish(second), ApplyOptions{}).Conflicts, "")
}

func TestTheStateFolderIsNeverTouched(t *testing.T) {
	f := newFixture(t, "mkdir d; : > d/f")
	var err error
	f.store, err = store.Open(f.project + "/d/state")
	f.must(err)
	w := f.start()
	f.must(layer.MakeWhiteout(unix.AT_FDCWD, w.root(0).Upper+"/d"))
	if result := f.apply(f.finish(w), ApplyOptions{}); result.Applied != (Summary{Deleted: 1}) || result.troubled() {
		t.Errorf("%+v", result)
	}
	f.expect("ls d", "state")
}

// troubled reports whether something that was asked for could not be applied.
func (r Result) troubled() bool {
	return len(r.Conflicts)+len(r.Refused) > 0 || len(r.Waiting) > 0 && len(r.Held) == 0
}
