//go:build integration

package workspace

import (
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const (
	userTop   = "sed -i 1s/$/user/ a; git commit -qam user"
	userClash = "echo user >> a; git commit -qam user"
	// sinceSetUp prints the branch, its commits since the set-up, and the status.
	sinceSetUp = "git fsck --no-dangling; git branch --show-current; git log --topo-order --no-merges --format=%s | grep -v '^c[0-9]' | sort | xargs; git status -s"
)

func TestCommitsAreReplayed(t *testing.T) {
	for name, c := range map[string]struct{ inside, host, check, want string }{
		"one file":     {commit + "; " + commit, userTop, "grep -c -e user -e box a", "3"},
		"user renames": {commit, "git mv a z; sed -i 1s/$/user/ z; git commit -qam user", "grep -c -e user -e box z; ls", "2\nb\nz"},
		"run renames":  {"mkdir d; git mv a d/z; echo box >> d/z; git commit -qam box", userTop, "grep -c -e user -e box d/z; ls", "2\nb\nd"},
		"user amends":  {commit, "sed -i 1s/$/user/ a; git commit -qa --amend -m user", "git log --format=%s | xargs", "box user c3 c2 c1"},
		"same change":  {commit + "; : > n; git add n; git commit -qm n", "echo box >> a; git commit -qam user", "git log -3 --format=%s | xargs", "n user c4"},
		"merged topic": {"git switch -qc t; " + commit + "; git switch -q main; git merge -q --no-ff t", userTop, "git log -1 --format=%p | wc -w", "2"},
		"same new branch": {"git switch -qc t; " + commit, "git switch -qc t; " + userTop,
			"git branch --show-current; git log -2 --format=%s", "t\nbox\nuser"},
		"modes": {"chmod +x a; git commit -qam box", userTop, "git ls-files -s a | cut -c1-6; test -x a", "100755"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, repository)
			w := f.runWithBases(c.inside)
			f.host(c.host)
			before := f.snapshot(true)
			if result := f.apply(w, ApplyOptions{}); result.troubled() || !result.Left.Empty() {
				t.Fatalf("%+v", result)
			}
			f.expect("git fsck --strict 2>&1; git --no-optional-locks status -s; "+c.check, c.want)
			f.undo(w)
			f.snapshot(true).Expect(t, "after undo", before)
		})
	}
}

func TestWorkThatIsNotCommittedStaysSo(t *testing.T) {
	f := newFixture(t, repository)
	w := f.runWithBases(commit + "; sed -i 100s/$/run-staged/ a; git add a; sed -i 150s/$/run-edit/ a")
	f.host(userTop + "; sed -i 200s/$/user-staged/ a; git add a; sed -i 250s/$/user-edit/ a")
	f.expectPaths("conflicts", f.apply(w, ApplyOptions{}).Conflicts, "")
	f.expect("for how in '--cached' '' HEAD~2..HEAD; do git diff $how | grep '^[-+][^-+]*[a-z]' | xargs; done",
		"+100run-staged +200user-staged\n+150run-edit +250user-edit\n+1user +box")
}

// The sandbox has the user's newer file under its older HEAD.
func TestACommitThatBuildsOnTheUsersIsReplayed(t *testing.T) {
	f := newFixture(t, repository)
	w := f.start()
	f.step(w, "git status")
	f.host("printf 'line\\nuser\\n' | tee -a a n; git add n; git commit -qam user")
	f.step(w, "sed -i 's/user/user, and box/' a n; git add -A; git commit -qm box")
	f.expectPaths("conflicts", f.apply(f.finish(w), ApplyOptions{}).Conflicts, "")
	f.expect(sinceSetUp+"; tail -qn1 a n", "main\nbox user\nuser, and box\nuser, and box")
}

// The run's copy of the file is older than the HEAD that it then commits on.
func TestACommitOfAnOlderCopyDoesNotUndoTheUsers(t *testing.T) {
	const first = ": > n; git add n; git commit -qm n; "
	for name, c := range map[string]struct{ host, inside, later, want string }{
		"committed":    {userTop, first + "git commit -qam box", "", "main\nbox n user\n1user box"},
		"on a branch":  {userTop, "git switch -qc t; git commit -qam box", "", "t\nbox user\n1user box"},
		"user goes on": {userTop + "; sed -i 9s/$/more/ a", "git commit -qam box", "git commit -qam more", "main\nbox more user\n1user 9more box"},
		"staged":       {userTop, "git add a", "", "main\nuser\nM  a\n1user box"},
		"not clean":    {userClash, first + "git commit -qam box", "", "main\nn user\nUU a\nuser box"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, repository)
			w := f.start()
			f.step(w, "echo box >> a")
			f.host(c.host)
			f.step(w, c.inside)
			f.host(c.later)
			for _, finish := range f.apply(f.finish(w), ApplyOptions{}).Finish {
				f.host(finish.Command + " || true")
			}
			f.expect(sinceSetUp+"; grep '^[0-9]*[a-z]' a | xargs", c.want)
		})
	}
}

func TestTheCheckoutIsLeftAlone(t *testing.T) {
	const resolve = "test -e .git/MERGE_HEAD; git checkout -q --theirs a; git commit -qa --no-edit"
	for name, c := range map[string]struct{ setUp, inside, host, first, resolve, want string }{
		"not clean":          {"", commit, userClash, "", resolve, "main\nbox user"},
		"other branch":       {"", commit, "git switch -qc hotfix; " + userCommit, "", "", "main\nbox"},
		"left, and on":       {"", commit, userTop + "; git switch -q side", "", "", "main\nbox user"},
		"left, clash":        {"", commit, userClash + "; git switch -q side", "", resolve, "main\nbox user"},
		"run's branch":       {"", "git switch -qc 't$x;'; " + commit, userCommit, "", "", "t$x;\nbox"},
		"renamed":            {"", commit, "git branch -m trunk", "", "", "trunk\nbox"},
		"tagged":             {"", commit + "; git tag v2", userTop, "", "", "main\nbox user"},
		"run amends":         {"", "echo box > n; git add n; git commit -q --amend -m box", "echo user > b; git commit -qam user", "", "", "main\nbox user"},
		"only fast-forwards": {"git config merge.ff only", commit + "; git tag v2", userTop, "", "", "main\nbox user"},
		"built on an edit":   {"echo own >> a", "git switch -qc t; " + commit, "echo user > b; git commit -qm user b", "", "", "t\nbox"},
		"edit, and tag":      {"echo own >> a", commit + "; git tag v2", "echo user > b; git commit -qm user b", "", "", "main\nbox user"},
		"staged clash":       {"", commit, "echo user >> a; git add a", "git reset -q --hard", "", "main\nbox"},
		"user's own":         {"echo own > notes; echo own >> b", "echo box >> a; git add -A; git commit -qm box", "git switch -qc hotfix", "", "", "main\nbox"},
		"own, and tag":       {"echo own > notes", "git add -A; git commit -qm box; git tag v2", userTop, "", "", "main\nbox user"},
		"middle, merge":      {"", commit, "git switch -q side; " + userCommit + "; git switch -q main; git merge -q side || true", "git commit -qa --no-edit", "", "main\nbox user"},
		"middle, rebase": {"", commit, userCommit + "; GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~2 2>/dev/null",
			"git commit -q --amend -m c5; git rebase --continue", "", "main\nbox user"},
	} {
		for _, more := range []string{"", "; sed -i 9s/$/more/ a; echo more > new"} {
			t.Run(name+more, func(t *testing.T) {
				t.Parallel()
				f := newFixture(t, repository+c.setUp)
				w := f.runWithBases(c.inside + more)
				f.host(c.host)
				const checkout = "git --no-optional-locks status -sb; git rev-parse HEAD; git ls-files -s"
				before, state := f.snapshot(true), f.host(checkout)
				result := f.apply(w, ApplyOptions{})
				if len(result.Finish) != 1 || len(result.Conflicts) != 1 || result.Commits != 1 {
					t.Fatalf("%+v", result)
				}
				f.apply(w, ApplyOptions{})
				f.snapshot(true).Without(".git").Expect(t, "after apply", before.Without(".git"))
				f.expect(checkout, state)
				f.undo(w)
				f.snapshot(true).Expect(t, "after undo", before)

				f.apply(w, ApplyOptions{})
				command, again := strings.CutSuffix(result.Finish[0].Command, " && glassroom apply "+w.run.ID)
				if f.host(c.first); c.resolve != "" {
					command += " || { " + c.resolve + "; }"
				}
				f.host(command)
				if f.expect(sinceSetUp, c.want); again != (more != "") {
					t.Fatalf("the command is %s", result.Finish[0].Command)
				}
				if again {
					f.expectPaths("conflicts", f.apply(w, ApplyOptions{}).Conflicts, "")
					f.expect("git status -s; git diff | grep '^[-+][^-+]'", " M a\n?? new\n-9\n+9more")
				}
				f.expectState(w, store.Applied)
			})
		}
	}
}

func TestTheCommandThatFinishesKeepsWhatTheRunMeant(t *testing.T) {
	for name, c := range map[string]struct{ setUp, inside, host, check, want string }{
		"amended": {": > key; git add key; git commit -qm key", "git rm -q key; " + commit + " --amend", userTop,
			"git log --format=%s | xargs; ls", "user box c4 c3 c2 c1\na\nb"},
		"reset":     {"", "git reset -q --hard HEAD~1", userCommit, "git log --format=%s | xargs", "user c3 c2 c1"},
		"untracked": {"", "git rm -q --cached b; git commit -qm box", "git switch -qc hotfix", "git status -s; cat b", "?? b\n3"},
		"deleted":   {"", "git rm -q b; git commit -qm box", "git switch -qc hotfix", "git status -s; ls", "a"},
		"split index": {"git config core.splitIndex true; git update-index --split-index", commit, "",
			"git status -s; git log -1 --format=%s", "box"},
		"checked out later": {"", "git switch -q loose; " + commit + "; git switch -q main", "git switch -q loose",
			"git status -sb; git log -1 --format=%s", "## loose\nbox"},
		"in another worktree": {"", commit, "git switch -qc other; git worktree add -q ../w main",
			"git log -1 --format=%s; git -C ../w log -1 --format=%s", "c4\nbox"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, repository+c.setUp)
			w := f.runWithBases(c.inside)
			f.host(c.host)
			result := f.apply(w, ApplyOptions{})
			if len(result.Finish) != 1 {
				t.Fatalf("%+v", result)
			}
			f.host("cd " + result.Finish[0].Dir + "; " + result.Finish[0].Command)
			f.expect(c.check, c.want)
		})
	}
}

// The sandbox's git takes the user's later commits for edits, and `git commit -a` sweeps them up.
func TestTheUsersLaterCommitsStayOutOfTheRuns(t *testing.T) {
	const bad = "echo bad >> b; git commit -qam bad"
	for name, c := range map[string]struct{ during, inside, after, want string }{
		"taken back":      {bad, commit, "git reset -q --hard HEAD~1", "main\nbox\n3"},
		"on a branch":     {"git switch -qc other; " + bad, commit, "git switch -q main", "main\nbox\n3"},
		"changed again":   {bad, commit, "sed -i s/bad/good/ b; git commit -qam good", "main\nbad box good\n3\ngood"},
		"nothing else":    {bad, "git commit -qam box", "git reset -q --hard HEAD~1", "main\n\n3"},
		"only staged":     {bad, "git add b", "git reset -q --hard HEAD~1", "main\n\n3"},
		"never committed": {"echo own >> b", commit, "", "main\nbox\n3\nown"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, repository)
			w := f.start()
			f.step(w, "git status")
			f.host(c.during)
			f.step(w, c.inside)
			f.host(c.after)
			f.expectPaths("conflicts", f.apply(f.finish(w), ApplyOptions{}).Conflicts, "")
			f.expect(sinceSetUp+"; git show HEAD:b", c.want)
		})
	}
}

func TestABranchIsNotDeletedAheadOfTheOneThatKeepsItsCommits(t *testing.T) {
	f := newFixture(t, repository+"git switch -qc f; "+userCommit+"; git switch -q main")
	w := f.runWithBases("git merge -q f; git branch -qd f; git branch -qD side; : > .bashrc; git add -A; git commit -qm box")
	f.host("git tag -d v1; git branch -qD loose")
	f.apply(w, ApplyOptions{})
	f.expect("git log -1 --format=%s f", "user")
	f.apply(w, ApplyOptions{Risky: true})
	f.expect("git branch --format='%(refname:short)'", "main")
}

func TestARepositoryThatTheUserHasUsedIsNotHalfRemoved(t *testing.T) {
	for host, want := range map[string]string{"cd n; " + userCommit + "; git log -1 --format=%s": "user", "": "gone"} {
		f := newFixture(t, "mkdir n; cd n; "+repository)
		w := f.runWithBases("rm -rf n")
		f.host(host)
		f.apply(w, ApplyOptions{Risky: true})
		f.expect("if cd n 2>/dev/null; then git fsck --no-dangling; git log -1 --format=%s; else echo gone; fi", want)
	}
}

func TestAnUnfinishedRebaseArrivesWholeOrNotAtAll(t *testing.T) {
	f := newFixture(t, repository+"git switch -q side; "+userCommit+"; git switch -q main")
	w := f.runWithBases("git rebase side >/dev/null 2>&1 || true")
	f.apply(w, ApplyOptions{})
	f.expect("git status -sb", "## main")
	f.apply(w, ApplyOptions{Risky: true})
	f.expect("git status -s; git rebase --abort; git fsck --no-dangling; git status -sb", "M  a\nUU b\n## main")
}

func TestWhatGitWouldWriteLaterIsHeld(t *testing.T) {
	const envrc = "echo evil > .envrc; git add .envrc; "
	for name, c := range map[string]struct{ setUp, inside, held string }{
		"commit":       {"", envrc + commit, ".git refs/heads/main .envrc"},
		"on a branch":  {"", "git switch -qc t; " + envrc + commit + "; git switch -q main", ".git refs/heads/t"},
		"taken back":   {"", envrc + commit + "; git rm -q .envrc; " + commit, ".git refs/heads/main"},
		"switched":     {"", "git switch -qc t; " + envrc + commit, ".git HEAD .git refs/heads/t .envrc"},
		"tag":          {"", envrc + "git tag -am t t $(git commit-tree -m t $(git write-tree)); git rm -qf .envrc", ".git refs/tags/t"},
		"tree":         {"", envrc + "git tag t $(git write-tree); git rm -qf .envrc", ".git refs/tags/t"},
		"stash":        {"", "echo evil > .envrc; git stash -qu; echo x >> a; git stash -q", ".git refs/stash"},
		"staged":       {"", envrc + "rm .envrc", ".git index"},
		"merge head":   {"", envrc + "git commit-tree -p HEAD -m t $(git write-tree) > .git/MERGE_HEAD; git rm -qf .envrc", ".git MERGE_HEAD"},
		"cache":        {"", "mkdir __pycache__; echo evil > __pycache__/a.pyc; git add -A; " + commit, ".git refs/heads/main __pycache__/a.pyc"},
		"dangling":     {envrc + "git commit-tree -p HEAD -m t $(git write-tree) > id; git rm -qf .envrc", "git branch t $(cat id)", ".git refs/heads/t"},
		"HEAD alone":   {"git switch -qc fetched; " + envrc + commit + "; git switch -q main", "git symbolic-ref HEAD refs/heads/fetched", ".git HEAD"},
		"only in logs": {"", "git switch -q --detach; " + envrc + commit + "; git switch -q main; git update-ref ORIG_HEAD HEAD@{1}", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, repository+c.setUp)
			w := f.start()
			f.step(w, "git branch plain $(git commit-tree -p HEAD -m plain HEAD^{tree}); "+c.inside)
			const evil = `git fsck --no-dangling; { set +e; git log -p -m --exclude=refs/heads/fetched --all; test -e .git/refs/heads/fetched || git log -p --reflog; git show HEAD:.envrc; git diff --cached; git show ORIG_HEAD; git show MERGE_HEAD; git grep evil t; } 2>&1 | grep -q evil`
			want := f.inside(w, "git for-each-ref; git status -sb; git stash list")
			f.finish(w)
			for range 2 {
				f.expectPaths("held", f.apply(w, ApplyOptions{}).Held, c.held)
				f.expect("git log -1 --format=%s plain; "+evil+" || test -e .envrc || echo safe", "plain\nsafe")
			}
			if result := f.apply(w, ApplyOptions{Risky: true}); result.troubled() || !result.Left.Empty() {
				t.Fatalf("%+v", result)
			}
			f.expect("git fsck --no-dangling; git for-each-ref; git status -sb; git stash list", want)
			if c.held != "" {
				f.host(evil)
			}
		})
	}
}

func TestACommitOfTheUsersOwnSettingsIsNotHeld(t *testing.T) {
	f := newFixture(t, repository+"mkdir .vscode; echo own > .vscode/settings.json")
	f.expectPaths("held", f.apply(f.runWithBases("git add -A; "+commit), ApplyOptions{}).Held, "")
}

func TestStashesOfBothSides(t *testing.T) {
	const stash = "stash() { echo $1 >> b; git stash -qm $1; }; "
	f := newFixture(t, stash+repository+"stash one; stash two; stash three")
	w := f.runWithBases(stash + "git stash drop -q 'stash@{1}'")
	f.expectState(w, store.Unapplied)
	w = f.resume(w)
	f.step(w, stash+"stash box")
	f.host(stash + "git stash drop -q; stash user")
	f.apply(f.finish(w), ApplyOptions{})
	f.expect("git fsck --no-dangling; git stash list --format=%gs | cut -d' ' -f3 | xargs; git stash pop -q; tail -n1 b", "box user one\nbox")
}

func TestSettingsThatBothSidesAddMerge(t *testing.T) {
	f := newFixture(t, repository)
	w := f.runWithBases("git branch -q --track box main")
	f.host("git remote add origin https://example.com/x")
	if result := f.apply(w, ApplyOptions{}); result.troubled() || !result.Left.Empty() {
		t.Fatalf("%+v", result)
	}
	f.expect("git config branch.box.merge; git config remote.origin.url", "refs/heads/main\nhttps://example.com/x")
}
