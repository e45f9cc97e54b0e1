//go:build integration

package workspace

import (
	"os"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/workspacetest"
)

const (
	history = `for n in 1 2 3; do seq ${n}00 > a; echo $n > b; git add .; git commit -qm "c$n"; done
git branch side HEAD~1; git tag -am v v1; git pack-refs --all; git branch loose; seq 400 > a; git commit -qam c4
`
	repository = "git init -qb main\n" + history
	// gitState prints all that git knows, and fails if anything is damaged.
	gitState = `git fsck --strict --no-dangling 2>&1; git log --all --format='%s %T %d' | sort; git status -sb; git ls-files -s; git stash list`
	commit   = "echo box >> a; git commit -qam box"
)

func TestGitWorkArrives(t *testing.T) {
	for name, script := range map[string]string{
		"commit":          commit,
		"branch":          "git checkout -qb topic/x; " + commit,
		"detach":          "git checkout -q --detach; " + commit,
		"stage":           "echo new > n; git add n; git rm -q b; : > later; git add -N later",
		"amend":           "git commit -q --amend -m other",
		"delete refs":     "git branch -qD side loose; git tag -d v1",
		"ref to folder":   "git branch -qD loose; git branch loose/x",
		"tag":             "git tag -am v v2",
		"stash":           "echo wip >> a; git stash -q",
		"gc":              commit + "; git gc -q --aggressive --prune=now",
		"merge conflict":  "git checkout -q side; echo s > b; git commit -qam s; git merge -q main || true",
		"index version 4": "git update-index --index-version 4; mkdir d; : > d/long-one; : > d/long-two; git add d",
		"clone":           "git clone -q --no-local . sub; git -C sub remote set-url origin https://example.com/x",
	} {
		test := func(t *testing.T, bases bool) {
			t.Parallel()
			f := newFixture(t, repository)
			state := gitState + "; test ! -d sub || (cd sub; " + gitState + ")"
			before := f.snapshot(true)
			w := f.start()
			if bases {
				f.step(w, script)
			} else {
				f.inside(w, "set -e; "+script)
			}
			want := f.inside(w, state)
			if result := f.apply(f.finish(w), ApplyOptions{}); result.troubled() || !result.Left.Empty() {
				t.Fatalf("%+v", result)
			}
			f.undo(w)
			f.snapshot(true).Expect(t, "after undo", before)
			f.expectPaths("conflicts", f.apply(w, ApplyOptions{}).Conflicts, "")
			f.expect(state, want)
		}
		t.Run(name+" by times", func(t *testing.T) { test(t, false) })
		t.Run(name+" by bases", func(t *testing.T) { test(t, true) })
	}
}

func TestSHA256Repository(t *testing.T) {
	f := newFixture(t, "git init -qb main --object-format=sha256\n"+history)
	f.apply(f.run(commit+"; git repack -q; "+commit), ApplyOptions{})
	f.expect("git fsck; git status -s; git log -2 --format=%s", "box\nbox")
}

func TestGitHousekeepingIsNoChange(t *testing.T) {
	for _, script := range []string{"touch a; git status", "git gc -q", "echo x >> a; git stash -q; git stash drop -q"} {
		f := newFixture(t, repository)
		w := f.run(script)
		f.expectState(w, store.NoChanges)
		// Nor does it become one when the user moves on.
		f.host("echo user > b; git commit -qam user; git branch new; git pack-refs --all")
		if summary, err := w.Summary(); err != nil || summary.Repos > 0 {
			t.Errorf("%s: %+v, %v", script, summary, err)
		}
	}
}

func TestCommitsAreListed(t *testing.T) {
	f := newFixture(t, repository)
	r := f.review(f.run(commit + "; git commit -q --allow-empty -m second; git branch -f side main~5"))
	if len(r.Changes) != 1 || len(r.Repos) != 1 || len(r.Repos[0].Refs) != 2 {
		t.Fatalf("%+v", r)
	}
	if main, side := r.Repos[0].Refs[0], r.Repos[0].Refs[1]; main.Count != 2 || main.Commits[0].Subject != "second" || main.Rewritten || !side.Rewritten {
		t.Errorf("%+v\n%+v", main, side)
	}
}

func TestGitOnTheHostDuringARun(t *testing.T) {
	for name, c := range map[string]struct{ host, conflicts, want string }{
		"status": {"touch b; git status", "", "box"},
		"gc":     {"git gc -q --prune=now", "", "box"},
		"add":    {"echo user > b; git add b", "", "box\nM  b"},
		"commit": {"echo user > b; git commit -qam user", "", "box"},
		"packed": {"echo user > b; git commit -qam user; git gc -q", "", "box"},
		"rewind": {"git reset -q --soft HEAD~1", ".git refs/heads/main", "c3\nM  a\nbox"},
	} {
		for _, dir := range []string{".", "nested"} {
			t.Run(name+" in "+dir, func(t *testing.T) {
				t.Parallel()
				cd := "mkdir -p " + dir + "; cd " + dir + "; "
				f := newFixture(t, cd+repository)
				w := f.run(cd + commit)
				f.host(cd + c.host)
				conflicts := c.conflicts
				if dir != "." && conflicts != "" {
					conflicts = dir + "/" + conflicts
				}
				f.expectPaths("conflicts", f.apply(w, ApplyOptions{}).Conflicts, conflicts)
				f.undo(w)
				f.apply(w, ApplyOptions{})
				f.expect(cd+"git fsck --no-dangling; git log -1 --format=%s; git status -s; git for-each-ref --format='%(subject)' 'refs/heads/glassroom-*/main'", c.want)
			})
		}
	}
}

func TestUndoAndLaterGitWork(t *testing.T) {
	f := newFixture(t, repository)
	w := f.run(commit)
	f.apply(w, ApplyOptions{})
	f.host("touch b; git status; git branch keep")
	f.undo(w)
	f.expect("git fsck --no-dangling; git status -s; git log -1 --format=%s; git log -1 --format=%s keep", "c4\nbox")

	f.apply(w, ApplyOptions{})
	f.host("git commit -q --allow-empty -m user; git pack-refs --all")
	if _, err := w.Undo(false); err == nil {
		t.Fatal("undo dropped a later commit")
	}
	_, err := w.Undo(true)
	f.must(err)
	f.expect("git fsck --no-dangling; git log -2 --format=%s", "user\nbox")
}

func TestUndoAfterGitStatusLeavesNoObjects(t *testing.T) {
	f := newFixture(t, repository)
	f.host("git count-objects > ../objects")
	w := f.run(commit + "; git clone -q --no-local . copy")
	f.apply(w, ApplyOptions{})
	f.host("git status; git -C copy status")
	f.undo(w)
	f.expect("git count-objects | diff - ../objects; test -e copy || echo gone", "gone")
}

func TestForgedRepositoriesAreRefused(t *testing.T) {
	const object = `path() { echo .git/objects/$(echo $1 | cut -c1-2)/$(echo $1 | cut -c3-); }; `
	for name, c := range map[string]struct{ script, why string }{
		"loose object":   {commit + `; p=$(path $(git rev-parse :a)); rm $p; cp $(path $(git rev-parse :b)) $p`, "forged"},
		"missing object": {commit + `; rm $(path $(git rev-parse :a))`, "missing"},
		"ref to nothing": {"echo 1111111111111111111111111111111111111111 > .git/refs/heads/main", "missing"},
		"ref to a blob":  {"git rev-parse :a > .git/refs/heads/main", "does not name a commit"},
		"ref to a path":  {"echo 'ref: refs/../../x' > .git/HEAD", "not a valid ref"},
		"packed refs":    {"echo junk >> .git/packed-refs", "damaged"},
		"pack": {commit + `; git repack -qd; f=$(ls .git/objects/pack/*.idx); chmod u+w $f
			printf X | dd of=$f bs=1 seek=1045 conv=notrunc`, "forged"},
		"tree":  {`t=$(printf '040000 tree %s\t.GIT\n' $(git rev-parse HEAD^{tree}) | git mktree); git update-ref HEAD $(git commit-tree -m x $t)`, ".GIT"},
		"index": {"mkdir zz; : > zz/x; git add zz; sed -i 's|zz/x|../x|' .git/index", "../x"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, repository)
			before := workspacetest.Take(t, f.project+"/.git", true)
			result := f.apply(f.run(object+c.script), ApplyOptions{Risky: true})
			if len(result.Refused) != 1 || !strings.Contains(result.Refused[0].Why, c.why) {
				t.Fatalf("%+v", result)
			}
			workspacetest.Take(t, f.project+"/.git", true).Expect(t, "the repository", before)
		})
	}
}

func TestExistingObjectsAreNeverChanged(t *testing.T) {
	f := newFixture(t, repository)
	f.apply(f.run(commit+`; for o in $(git rev-parse main~2:a main~3:b | sed 's|..|&/|'); do rm .git/objects/$o; done; echo junk > .git/objects/$o`), ApplyOptions{Risky: true})
	f.expect("git fsck; git log -1 --format=%s", "box")
}

func TestRepositoriesThatWouldMisleadAreHeld(t *testing.T) {
	for _, script := range []string{"git replace HEAD~1 HEAD~2", "git rev-parse HEAD > .git/shallow", "git update-index --assume-unchanged a; echo sly >> a"} {
		f := newFixture(t, repository)
		f.expectPaths(script, f.apply(f.run(script), ApplyOptions{}).Held, ".git")
	}
}

func TestWorktreesAndSubmodules(t *testing.T) {
	for name, setUp := range map[string]string{
		"worktree":  "git worktree add -q ../wt; cd ../wt",
		"submodule": "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib sub; cd sub",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, repository)
			f.project = f.host(setUp + "; pwd")
			before := workspacetest.Take(t, f.dir, true).Without("state")
			w := f.run(commit + `; h=$(git rev-parse --git-path hooks); echo "touch ran" > $h/pre-commit; chmod +x $h/pre-commit`)
			workspacetest.Take(t, f.dir, true).Without("state").Expect(t, "after the run", before)
			f.host("touch b; git status")
			if result := f.apply(w, ApplyOptions{}); result.troubled() || len(result.Held) != 1 || result.Commits != 1 {
				t.Fatalf("%+v", result)
			}
			f.expect("git fsck; git log -1 --format=%s; git commit -q --allow-empty -m user; git status -s", "box")
		})
	}
}

func TestALockedRefStopsTheApply(t *testing.T) {
	t.Parallel()
	f := newFixture(t, repository)
	w := f.run(commit)
	f.host(": > .git/refs/heads/main.lock")
	before := f.snapshot(true)
	if _, err := w.Apply(ApplyOptions{}); err == nil || !strings.Contains(err.Error(), "main.lock") {
		t.Fatalf("got %v", err)
	}
	f.snapshot(true).Expect(t, "after the failure", before)
	f.must(os.Remove(f.project + "/.git/refs/heads/main.lock"))
	f.expectPaths("conflicts", f.apply(w, ApplyOptions{}).Conflicts, "")
}

func TestCrashAtEachStepOfACommit(t *testing.T) {
	t.Parallel()
	f := newFixture(t, repository)
	checkCrashes(t, f, f.run(commit+"; git branch -qD side; git branch topic/x"), f.gitSnapshot, func() workspacetest.Snapshot { return f.snapshot(true) })
}

// gitSnapshot has the refs and stashes in place of the files that store them with the time of the apply.
func (f *fixture) gitSnapshot() workspacetest.Snapshot {
	snapshot := f.snapshot(false).Without(".git/logs", ".git/reftable")
	snapshot["refs"] = f.host("git for-each-ref; git stash list")
	return snapshot
}

func TestCrashAtEachStepOfAMerge(t *testing.T) {
	t.Parallel()
	f := newFixture(t, repository+"mkdir d; seq 30 > d/old; seq 40 70 > moved; git add .; git commit -qm more; echo s >> b; git stash -q")
	w := f.runWithBases(commit + "; mv d e; echo box >> moved; git stash drop -q; echo s2 >> b; git stash -q -- b")
	f.host("sed -i 1s/^/user/ a; git commit -qam user; sed -i 9s/^/user/ a d/old; mv moved there")
	checkCrashes(t, f, w, f.gitSnapshot, func() workspacetest.Snapshot { return f.snapshot(true) })
	f.apply(w, ApplyOptions{})
	f.expect("grep -c -e user -e box a e/old there; ls; git log -2 --format=%s", "a:3\ne/old:1\nthere:1\na\nb\ne\nthere\nbox\nuser")
}

func TestUndoAfterGitHasPackedTheRefs(t *testing.T) {
	const state = "git fsck --no-dangling; git for-each-ref; git stash list; git status -sb"
	for name, script := range map[string]string{
		"commit":        commit,
		"branches":      "git switch -qc topic/x; " + commit + "; git branch -qD side; git tag -am v v2",
		"ref to folder": "git branch -qD loose; git branch loose/x",
		"stashes":       "git stash drop -q 'stash@{1}'; echo 3 >> b; git stash -q",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, repository+"for n in 1 2; do echo $n >> b; git stash -q; done")
			before, w := f.host(state), f.runWithBases(script)
			for step := 0; ; step += 2 {
				f.apply(w, ApplyOptions{})
				f.host("git gc -q")
				crashed := crashAt(w, step, func() { f.undo(w) })
				if crashed {
					f.undo(w)
				}
				if f.expect(state, before); !crashed {
					return
				}
			}
		})
	}
}

func TestUndoDoesNotMoveABranchUnderAnotherCheckout(t *testing.T) {
	for inside, there := range map[string]string{"git switch -qc t; " + commit + "; git switch -q main": "t", commit: "-c other"} {
		f := newFixture(t, repository)
		w := f.runWithBases(inside)
		f.apply(w, ApplyOptions{})
		f.host("git switch -q " + there)
		if _, err := w.Undo(false); err == nil {
			t.Errorf("undone on %s", there)
		}
		f.host("git switch -q main")
		f.undo(w)
		f.expect("git status -s; git log -1 --format=%s", "c4")
	}
}

func TestUndoDoesNotBringBackAPrunedBranch(t *testing.T) {
	f := newFixture(t, repository+"git switch -qc gone; "+commit+"; git switch -q main")
	w := f.runWithBases("git branch -qD gone")
	f.apply(w, ApplyOptions{})
	f.host("git reflog expire --expire=now --all; git gc -q --prune=now")
	if _, err := w.Undo(false); err == nil {
		t.Error("undo made a ref to nothing")
	}
	f.host("git fsck")
}

func TestTrackedFoldersNeverFold(t *testing.T) {
	f := newFixture(t, "mkdir dist; : > dist/f; "+repository+"echo dist > .gitignore")
	if c := f.review(f.run("echo x > dist/f")).Changes[0]; c.Folded != "" {
		t.Errorf("%+v", c)
	}
}
