//go:build integration

package workspace

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/workspacetest"
)

const (
	userCommit = "echo user > b; git commit -qam user"
	// outcome prints the branch, its last two commits, the status, and the commits on side branches.
	outcome = `git fsck --no-dangling; git branch --show-current; git log -2 --format=%s; git status -s | sed 's/glassroom-.*/aside/'
		git for-each-ref --format='aside %(subject)' 'refs/heads/glassroom-*/*'`
)

func TestGitByThreeValues(t *testing.T) {
	const branches = "; git for-each-ref --format='%(refname:short) %(subject)' refs/heads refs/remotes | grep -v glassroom | xargs"
	for name, c := range map[string]struct{ before, inside, after, conflicts, check, want string }{
		"on top":         {userCommit, commit, "", "", outcome, "main\nbox\nuser"},
		"on top, packed": {userCommit + "; git gc -q", commit, "git gc -q --prune=now", "", outcome, "main\nbox\nuser"},
		"both":           {"", commit, userCommit, "", outcome, "main\nbox\nuser"},
		"same line":      {"", commit, "echo user >> a; git commit -qam user", ".git refs/heads/main", outcome, "main\nuser\nc4\naside box"},
		"both, packed":   {"", commit + "; git gc -q", userCommit + "; git gc -q", "", outcome, "main\nbox\nuser"},
		"away and back":  {"", commit, "git switch -q side; git switch -q main", "", outcome, "main\nbox\nc4"},
		"user stages":    {"", commit, "echo user > b; git add b", "", outcome, "main\nbox\nc4\nM  b"},
		"run stages":     {"", ": > n; git add n", userCommit, "", outcome, "main\nuser\nc4\nA  n"},
		"run unstages":   {"echo user > b; git add b", "git reset -q", "git commit -qm user", "", outcome, "main\nuser\nc4"},
		"rebase": {"", "git tag t; : > n", "git rebase -q -X theirs --onto HEAD~2 HEAD~1", "",
			outcome + "; git tag", "main\nc4\nc2\n?? n\nt\nv1"},
		"user switches": {"", commit, "git switch -qc fix", ".git HEAD", outcome + "; git log -1 --format=%s main", "fix\nc4\nc3\nbox"},
		"run switches": {"", "git switch -qc t; " + commit, userCommit, ".git HEAD",
			outcome + "; git log -1 --format=%s t", "main\nuser\nc4\nbox"},
		"to a moved one": {"", "git switch -q loose", "git branch -f loose side", ".git HEAD", outcome, "main\nc4\nc3"},
		"checked out": {"", "git branch -f side main", "git switch -q side", ".git refs/heads/side",
			outcome, "side\nc2\nc1\naside c4"},
		"user's branches": {"", commit + "; git pack-refs --all", "git branch -qD side loose; git branch new", "",
			"test ! -e .git/logs/refs/heads/side" + branches, "main box new c4"},
		"run deletes": {"", "git branch -qD loose side", "git pack-refs --all", "", "true" + branches, "main c4"},
		"deleted, moved": {"", "git branch -qD side", "git branch -f side main", ".git refs/heads/side",
			"true" + branches, "loose c3 main c4 side c4"},
		"moved, deleted": {"", "git branch -f side main", "git branch -qD side", ".git refs/heads/side",
			outcome, "main\nc4\nc3\naside c4"},
		"both fetch": {"", "git fetch -q . side:refs/remotes/o/m", "git fetch -q . main:refs/remotes/o/m", "",
			"git log -1 --format=%s o/m", "c4"},
		"run fetches more": {"", commit + "; git fetch -q . main:refs/remotes/o/m", "git fetch -q . side:refs/remotes/o/m", "",
			"git log -1 --format=%s o/m", "box"},
		"user merges": {"", "git tag t", "git rev-parse side > .git/MERGE_HEAD", "", "ls .git/MERGE_HEAD", ".git/MERGE_HEAD"},
	} {
		for _, when := range []string{"during", "after", "continued", "rewritten"} {
			t.Run(name+" "+when, func(t *testing.T) {
				t.Parallel()
				f := newFixture(t, repository)
				w := f.start()
				f.host(c.before)
				f.step(w, c.inside)
				w = f.finishAround(w, when, c.after)
				result := f.apply(w, ApplyOptions{})
				if f.expectPaths("conflicts", result.Conflicts, c.conflicts); !result.Left.Empty() {
					t.Fatalf("%+v", result)
				}
				f.expect(c.check, c.want)
				if again := f.apply(w, ApplyOptions{}); again.troubled() || !again.Applied.Empty() {
					t.Fatalf("a second apply gave %+v", again)
				}
			})
		}
	}
}

// The sandbox's git takes the user's later commit for uncommitted edits.
func TestTheUsersCommitIsNeverReverted(t *testing.T) {
	const user = "echo user >> a; mkdir d; echo user > d/n; git add d; git rm -q b; git commit -qam user"
	for name, c := range map[string]struct{ inside, conflicts, want string }{
		"reset":            {"git reset -q --hard; git clean -qfd", "a b d d/n", "user"},
		"reset, edit":      {"git checkout -q a; echo box >> a", "a", "user"},
		"edit":             {"sed -i '$a box' a", "", "box"},
		"commit all of it": {"git add -A; git commit -qm box", "", "user"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, repository)
			w := f.start()
			f.step(w, "git status")
			f.host(user)
			f.step(w, c.inside)
			w = f.finish(f.resume(f.finish(w)))
			f.expectPaths("conflicts", f.apply(w, ApplyOptions{}).Conflicts, c.conflicts)
			f.expect("git diff --cached; test ! -e b; grep -q user a d/n; git log -1 --format=%s; tail -n1 a", "user\n"+c.want)
		})
	}
}

func TestACommitAfterTheRunCannotHaveMisledIt(t *testing.T) {
	f := newFixture(t, repository+"seq 9 > own")
	w := f.runWithBases("git tag t; mv own moved")
	f.host("git add own; git commit -qm user")
	f.expectPaths("conflicts", f.apply(w, ApplyOptions{}).Conflicts, "")
	f.expect("git status -s", " D own\n?? moved")
}

func TestGitStateThatIsNoChangeFollowsTheProjectAgain(t *testing.T) {
	for _, script := range []string{"touch a; git status", "git gc -q", "git switch -q side; git switch -q main"} {
		f := newFixture(t, repository)
		f.expectState(f.runWithBases(script), store.NoChanges)
		w := f.runWithBases(script + "; : > n")
		f.host(userCommit + "; git branch -qD loose")
		w = f.resume(w)
		if bases := f.basePaths(w); strings.Contains(bases, "refs") || strings.Contains(bases, "index") {
			t.Errorf("%s: the bases are %s", script, bases)
		}
		if got := f.step(w, "git status -s; git log -1 --format=%s; git fsck; "+commit); got != "?? n\nuser" {
			t.Errorf("%s: the second run saw %q", script, got)
		}
		f.expectPaths("conflicts", f.apply(f.finish(w), ApplyOptions{}).Conflicts, "")
		f.expect(outcome, "main\nbox\nuser\n?? n")
	}
}

func TestGitStateIsKeptWhole(t *testing.T) {
	f := newFixture(t, repository)
	w := f.runWithBases(commit + "; : > n")
	f.apply(w, only("n"))
	f.host("git branch new; git branch -qD side")
	w = f.resume(w)
	if got := f.step(w, "git branch --format='%(refname:short)' | xargs; "+commit); got != "loose main side" {
		t.Errorf("the second run saw %q", got)
	}
	f.expectPaths("conflicts", f.apply(f.finish(w), ApplyOptions{}).Conflicts, "")
	f.expect(outcome+"; git branch --format='%(refname:short)' | xargs", "main\nbox\nbox\n?? n\nloose main new")
}

func TestContinuingFromAnAppliedRepository(t *testing.T) {
	for _, held := range []string{".envrc", ".git/sequencer/todo"} {
		f := newFixture(t, repository)
		w := f.runWithBases(commit + "; git branch -qD loose; mkdir -p $(dirname " + held + "); : > " + held)
		f.expectPaths("held", f.apply(w, ApplyOptions{}).Held, held)
		w = f.resume(w)
		f.step(w, "rm "+held+"; git branch loose; "+commit)
		f.expectPaths("conflicts", f.apply(f.finish(w), ApplyOptions{}).Conflicts, "")
		f.expect(outcome+"; git log -1 --format=%s loose", "main\nbox\nbox\nbox")
	}
}

func TestCommitsInALayerOfVersion1AreContinued(t *testing.T) {
	for name, c := range map[string]struct{ before, host, conflicts, want string }{
		"alone":        {"", "", "", "main\nbox\nbox"},
		"packed":       {"git pack-refs --all", "", "", "main\nbox\nbox"},
		"user stages":  {"", "echo user > b; git add b", "", "main\nbox\nbox\nM  b"},
		"user commits": {"", userCommit, "", "main\nbox\nbox"},
		"and packs":    {"", userCommit + "; git gc -q", "", "main\nbox\nbox"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, repository+c.before)
			w := f.asVersion1(f.start())
			f.inside(w, commit)
			f.finish(w)
			f.host(c.host)
			w = f.resume(w)
			f.step(w, "echo box >> a; git commit -qm box a")
			f.expectPaths("conflicts", f.apply(f.finish(w), ApplyOptions{}).Conflicts, c.conflicts)
			f.expect(outcome, c.want)
		})
	}
}

// useGitWithReftables puts first on PATH a git that has them. Debian's is too old.
func useGitWithReftables(t *testing.T) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if exec.Command(dir+"/git", "init", "--ref-format=reftable", t.TempDir()).Run() == nil {
			t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
			return
		}
	}
	t.Fatal("no git on PATH has reftables, which came with 2.45; `make integration` installs one")
}

func TestReftables(t *testing.T) {
	useGitWithReftables(t)
	for _, format := range []string{"sha1", "sha256"} {
		f := newFixture(t, "git init -qb main --ref-format=reftable --object-format="+format)
		// Enough refs and log entries for several blocks, and an index of them.
		f.host(history + `seq 2000 | sed 's|.*|create refs/heads/many/& HEAD|' | git update-ref --stdin
			for n in 1 2 3; do echo $n >> a; git stash -qm "stash $n"; done`)
		w := f.runWithBases(commit + `; git branch -qD side; git tag -am v v2 HEAD~1; git switch -qc topic; git switch -q main
			git stash drop -q 'stash@{1}'; echo 4 >> a; git stash -qm 'stash 4'`)
		f.host(userCommit + "; git branch -qD loose; git gc -q")
		const state = "git refs verify; git for-each-ref; git stash list; git status -s; git ls-files -s"
		before := f.host(state)
		for _, later := range []string{"", "git gc -q", "git branch later; git branch -qD later"} {
			if result := f.apply(w, ApplyOptions{}); result.troubled() || result.Commits != 1 {
				t.Fatalf("%+v", result)
			}
			f.expect(outcome+`; git refs verify; git branch --format='%(refname:short)' | grep -v many | xargs; git stash list --format=%gs
				git show-ref -d v2 | wc -l; git reflog -1 --format=%gs | cut -d: -f1`,
				"main\nbox\nuser\nmain topic\nOn main: stash 4\nOn main: stash 3\nOn main: stash 1\n2\nglassroom apply")
			f.host(later)
			f.undo(w)
			f.expect("git fsck --no-dangling; "+state, before)
		}
	}
}

func TestCrashAtEachStepOfAReftable(t *testing.T) {
	useGitWithReftables(t)
	f := newFixture(t, "git init -qb main --ref-format=reftable\n"+history)
	w := f.runWithBases(commit + "; git branch -qD side; git branch topic/x")
	f.host(userCommit)
	checkCrashes(t, f, w, f.gitSnapshot, func() workspacetest.Snapshot { return f.snapshot(true) })
}
