package workspace

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const (
	mergeProject = "mkdir d; seq 40 > d/a; seq 100 140 > b; echo 'log merge=union' > .gitattributes; echo 1 > log"
	runEdit      = "sed -i 2s/$/box/ "
	userEdit     = "sed -i 39s/$/user/ "
	// marks lists the files, and the lines that either side has edited.
	marks = "find . -mindepth 1 ! -name .gitattributes ! -name log ! -name b | sed 's/glassroom-.*/aside/' | sort | xargs; grep -rh -e box -e user . | sort | xargs"
)

func TestBothSidesEdit(t *testing.T) {
	for name, c := range map[string]struct{ inside, host, conflicts, want string }{
		"apart":           {runEdit + "d/a", userEdit + "d/a", "", "./d ./d/a\n2box 39user"},
		"same line":       {runEdit + "d/a", "sed -i 2s/$/user/ d/a", "d/a", "./d ./d/a ./d/a.aside\n2box 2user"},
		"run renames":     {"mv d e; " + runEdit + "e/a", userEdit + "d/a", "", "./e ./e/a\n2box 39user"},
		"run only moves":  {"mv d/a z", userEdit + "d/a", "", "./d ./z\n39user"},
		"user renames":    {runEdit + "d/a", "mv d/a d/z; " + userEdit + "d/z", "", "./d ./d/z\n2box 39user"},
		"user moves":      {runEdit + "d/a", "mkdir far; mv d far/e", "", "./far ./far/e ./far/e/a\n2box"},
		"both rename":     {"mv d/a z; " + runEdit + "z", "mv d/a z; " + userEdit + "z", "", "./d ./z\n2box 39user"},
		"renamed, clash":  {"mv d/a z; " + runEdit + "z", "sed -i 2s/$/user/ d/a", "z", "./d ./z ./z.aside\n2box 2user"},
		"moved, clash":    {runEdit + "d/a", "mv d/a z; sed -i 2s/$/user/ z", "d/a", "./d ./z ./z.aside\n2box 2user"},
		"user deletes":    {runEdit + "d/a", "rm d/a; seq 500 540 > new", "d/a", "./d ./d/a.aside ./new\n2box"},
		"merge attribute": {"echo box >> log", "echo user >> log", "", "./d ./d/a\nbox user"},
		"binary":          {`printf '\0\1' >> b; ` + runEdit + "b", userEdit + "b", "b", "./b.aside ./d ./d/a\n138user"},
	} {
		for _, when := range []string{"during", "after", "continued"} {
			t.Run(name+" "+when, func(t *testing.T) {
				t.Parallel()
				f := newFixture(t, mergeProject)
				w := f.start()
				f.step(w, c.inside)
				w = f.finishAround(w, when, c.host)
				before := f.snapshot(true)
				f.expectPaths("conflicts", f.apply(w, ApplyOptions{}).Conflicts, c.conflicts)
				f.expect("exec 2>/dev/null; "+marks, c.want)
				if again := f.apply(w, ApplyOptions{}); again.troubled() || !again.Applied.Empty() {
					t.Fatalf("a second apply gave %+v", again)
				}
				f.undo(w)
				f.snapshot(true).Expect(t, "after undo", before)
			})
		}
	}
}

func TestMarkers(t *testing.T) {
	const clash = "sed -i -e 2s/$/user/ -e 39s/$/user/ "
	for name, c := range map[string]struct{ inside, host, path string }{
		"edited":       {runEdit + "d/a", clash + "d/a", "d/a"},
		"run renames":  {"mv d/a z; " + runEdit + "z", clash + "d/a", "z"},
		"user renames": {runEdit + "d/a", "mv d/a z; " + clash + "z", "z"},
	} {
		for _, first := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				f := newFixture(t, mergeProject)
				w := f.runWithBases(c.inside)
				f.host(c.host)
				before := f.snapshot(true)
				if first {
					f.apply(w, ApplyOptions{})
				}
				f.expectPaths("conflicts", f.apply(w, ApplyOptions{Markers: true}).Conflicts, c.path)
				f.expect("grep '[a-z=]' "+c.path+"; find . -name '*glassroom*'", "<<<<<<< yours\n2user\n=======\n2box\n>>>>>>> run "+w.run.ID+"\n39user")
				f.expectPaths("conflicts", f.apply(w, ApplyOptions{Markers: true}).Conflicts, "")
				f.undo(w)
				f.snapshot(true).Expect(t, "after undo", before)
			})
		}
	}
}

func TestAnApplyOfNothingButConflictsSaysSo(t *testing.T) {
	for script, want := range map[string]store.ChangeState{"rm b": store.Conflicted, "rm b log": store.Applied} {
		f := newFixture(t, mergeProject)
		w := f.runWithBases(script)
		f.host(userEdit + "b")
		f.apply(w, ApplyOptions{})
		f.expectState(w, want)
	}
}

func TestAMergeIsJudgedWhereItLands(t *testing.T) {
	for target, held := range map[string]string{".bashrc": "b", "plain": ""} {
		f := newFixture(t, mergeProject)
		w := f.runWithBases(runEdit + "b")
		f.host("mv b " + target)
		f.expectPaths("held", f.apply(w, ApplyOptions{}).Held, held)
	}
}

func TestMergingRunsNoProgramOfTheProjects(t *testing.T) {
	f := newFixture(t, mergeProject+`; mkdir bin; printf '#!/bin/sh\ntouch ran' > bin/git; chmod +x bin/git`)
	t.Setenv("PATH", f.project+"/bin:bin:/usr/bin:/bin")
	for _, folder := range f.start().newMerger().Folders {
		if folder != "/usr/bin" && folder != "/bin" {
			t.Errorf("git is looked for in %s", folder)
		}
	}
}
