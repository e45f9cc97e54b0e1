package workspace

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

const plainProject = "echo old > a; ln -s a l; mkdir d node_modules; echo old > d/b; echo old > d/c; echo old > node_modules/m"

func TestConflictsAreJudgedByBases(t *testing.T) {
	const recreate = "rm -r d; mkdir d; echo old > d/b; echo old > d/c"
	for name, c := range map[string]struct{ before, inside, after, conflicts, check, want string }{
		"touched":            {"", "echo box >> a", "touch a", "", "cat a", "old\nbox"},
		"saved the same":     {"", "echo box >> a", "cp a t; mv t a", "", "cat a", "old\nbox"},
		"edited before":      {"echo user >> a", "echo box >> a", "", "", "cat a", "old\nuser\nbox"},
		"made before":        {"echo user > n", "echo box >> n", "", "", "cat n", "user\nbox"},
		"edited after":       {"", "echo box >> a", "echo new > a", "a", "cat a a.glassroom-*", "new\nold\nbox"},
		"mode after":         {"", "echo box >> a", "chmod +x a", "", "test -x a; cat a", "old\nbox"},
		"replaced, deleted":  {"", "sed -i s/old/box/ a", "rm a", "a", "test ! -e a; cat a.glassroom-*", "box"},
		"link":               {"ln -sfn d l", "ln -sfn box l", "", "", "readlink l", "box"},
		"link after":         {"", "ln -sfn box l", "ln -sfn user l", "l", "readlink l", "user"},
		"delete, touch":      {"", "rm -r d", "touch d/b", "", "test -e d || echo gone", "gone"},
		"delete, made first": {"mkdir n; echo user > d/n", "rm -r d n", "", "", "ls", "a\nl\nnode_modules"},
		"delete, edit":       {"", "rm -r d", "echo user > d/b", "d/b", "ls d", "b"},
		"delete, add":        {"", "rm -r d", "mkdir d/sub; echo user > d/new", "", "ls d", "new\nsub"},
		"delete, move in":    {"", "rm -r d", "mv node_modules d/", "", "find d -type f", "d/node_modules/m"},
		"delete, to folder":  {"", "rm a", "rm a; mv d a", "", "ls a", "b\nc"},
		"same, edit":         {"", recreate, "echo user > d/b; rm d/c; : > d/new", "", "ls d; cat d/b", "b\nnew\nuser"},
		"same, delete":       {"", recreate, "rm -r d", "", "ls", "a\nl\nnode_modules"},
		"folder's mode":      {"", "echo box > d/b", "chmod 700 d", "", "stat -c %a d; cat d/b", "700\nbox"},
		"both modes":         {"", "chmod 750 d", "chmod 700 d", "d", "stat -c %a d", "700"},
		"mode, entry":        {"", "chmod 750 d", ": > d/new", "", "stat -c %a d", "750"},
		"empty holder":       {"", ": > d/x; rm d/x", "rm -r d", "", "ls", "a\nl\nnode_modules"},
		"moved, removed":     {"", "mv d e", "rm -r d", "", "cat e/b e/c", "old\nold"},
		"stamp":              {"touch node_modules/m", "rm node_modules/m", "", "", "ls node_modules", ""},
		"stamp, touched":     {"", "rm node_modules/m", "touch -d 2001-01-01 node_modules/m", "node_modules/m", "ls node_modules", "m"},
	} {
		// The host acts during the run, after it, or between two that share a layer.
		for _, when := range []string{"during", "after", "continued", "rewritten"} {
			t.Run(name+" "+when, func(t *testing.T) {
				f := newFixture(t, plainProject)
				w := f.start()
				f.host(c.before)
				f.step(w, c.inside+"; : > other")
				w = f.finishAround(w, when, c.after)
				before := f.snapshot(true)
				for range 2 {
					f.expectPaths("conflicts", f.apply(w, ApplyOptions{}).Conflicts, c.conflicts)
					f.expect("rm other; "+c.check, c.want)
					f.host(": > other")
					f.undo(w)
					f.snapshot(true).Expect(t, "after undo", before)
				}
			})
		}
	}
}

func TestAChangeHasItsBase(t *testing.T) {
	f := newFixture(t, plainProject)
	w := f.runWithBases("echo box > a; rm l node_modules/m; : > new")
	f.host("echo user > a")
	got := map[string]string{}
	for _, c := range f.review(w).Changes {
		if c.Base == nil {
			got[c.Path] = "none"
		} else if data, err := c.Base.Read(100); errors.Is(err, ErrBaseNotKept) {
			got[c.Path] = "stamp"
		} else {
			got[c.Path] = string(c.Base.Kind) + " " + string(data)
		}
	}
	if want := (map[string]string{"a": "file old\n", "l": "link a", "new": "none", "node_modules/m": "stamp"}); !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAnImpliedFolderIsNoChange(t *testing.T) {
	f := newFixture(t, "mkdir gone kept")
	w := f.start()
	for _, name := range []string{"gone", "kept"} {
		f.must(os.Mkdir(w.root(0).Upper+"/"+name, 0o755))
		f.must(unix.Setxattr(w.root(0).Upper+"/"+name, layer.XattrImplied, []byte("y"), 0))
	}
	f.host("rmdir gone; chmod 700 kept")
	f.expectState(f.finish(w), store.NoChanges)
}

// basePaths lists the records in the base file, repeated ones included.
func (f *fixture) basePaths(w *Workspace) string {
	f.Helper()
	data, err := os.ReadFile(w.root(0).basePath())
	if errors.Is(err, os.ErrNotExist) {
		return "no file"
	}
	f.must(err)
	var paths []string
	_, err = layer.ReadBases(strings.NewReader(string(data)), int64(len(data)), func(b layer.Base) { paths = append(paths, b.Path) })
	f.must(err)
	slices.Sort(paths)
	return strings.Join(paths, " ")
}

func TestBasesGoWithTheirChanges(t *testing.T) {
	f := newFixture(t, plainProject)
	expect := func(w *Workspace, want string) {
		t.Helper()
		if got := f.basePaths(w); got != want {
			t.Fatalf("the bases are %q, want %q", got, want)
		}
	}
	expect(f.runWithBases(": >> a"), "no file")

	w := f.runWithBases(": >> a; rm -r d l")
	expect(w, "a d d/b d/c l")
	w = f.finish(f.resume(w))
	expect(w, "d d/b d/c l")
	f.apply(w, only("d"))
	w = f.finish(f.resume(w))
	expect(w, "l")
	f.must(w.Discard())
	expect(w, "no file")
}

func TestALayerOfVersion1IsUpgraded(t *testing.T) {
	f := newFixture(t, plainProject)
	first := f.asVersion1(f.start())
	f.inside(first, "echo box >> a; echo box >> node_modules/m")
	f.redirect(first, "d", "e")
	f.finish(first)
	f.host("echo user > node_modules/m")
	second, err := Open(f.finish(f.resume(first)).run)
	if err != nil || second.meta.V != 2 {
		t.Fatalf("%+v, %v", second, err)
	}
	f.host("touch a; rm -r d")
	f.expectPaths("conflicts", f.apply(second, ApplyOptions{}).Conflicts, "node_modules/m")
	f.expect("cat a e/b", "old\nbox\nold")
}

func TestARedirectIsFlattenedByTheFirstReview(t *testing.T) {
	f := newFixture(t, plainProject)
	w := f.asVersion1(f.start())
	f.redirect(w, "d", "e")
	f.review(f.finish(w))
	f.host("rm -r d")
	f.expectPaths("refused", f.apply(w, ApplyOptions{}).Refused, "")
	f.expect("cat e/b e/c", "old\nold")
}

func TestARedirectToNothingIsRefused(t *testing.T) {
	for _, remove := range []string{"mv d ../d", "mkdir ../d; mv d/* ../d"} {
		f := newFixture(t, plainProject+"; mkdir x; : > x/y")
		w := f.asVersion1(f.start())
		f.redirect(w, "d", "e")
		f.redirect(w, "x", "z")
		f.must(os.WriteFile(w.root(0).Upper+"/e/new", []byte("box\n"), 0o644))
		f.finish(w)
		f.host(remove)
		run, o := f.newRun()
		if _, err := Continue(run, w.run, o); err == nil || !strings.Contains(err.Error(), "put them back") {
			t.Fatalf("continuing gave %v", err)
		}
		f.expectPaths("refused", f.apply(w, ApplyOptions{}).Refused, "e")
		f.expect("test ! -e e; ls z; mv ../d .", "y")
		f.expectPaths("refused", f.apply(w, ApplyOptions{}).Refused, "")
		f.expect("cat e/b e/new", "old\nbox")
	}
}

// finishAround ends a run, and has the host run a script at the moment that when names.
func (f *fixture) finishAround(w *Workspace, when, script string) *Workspace {
	f.Helper()
	if when != "during" {
		f.finish(w)
	}
	f.host(script)
	switch when {
	case "during":
		f.finish(w)
	case "rewritten":
		f.show = []string{"**"}
		fallthrough
	case "continued":
		w = f.finish(f.resume(w))
	}
	return w
}
