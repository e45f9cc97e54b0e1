//go:build integration

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// mergeRepository adds a file of 40 lines to reviewRepository, and puts glassroom on the PATH for the commands that it prints.
func mergeRepository(h *sandboxtest.Host) {
	h.Env = append(h.Env, "PATH=/usr/bin:/bin:"+filepath.Dir(sandboxtest.Binary(h.T)))
	h.HostSh("seq 40 > long")
	reviewRepository(h)
}

// finishCommand returns the command that apply has printed.
func finishCommand(h *sandboxtest.Host, applied sandboxtest.Result) string {
	h.T.Helper()
	_, rest, _ := strings.Cut(applied.Says("To finish").Stdout, "To finish")
	return strings.Split(rest, "`")[1]
}

func TestReviewMergesEditsAndShowsOnlyTheRuns(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.HostSh("seq 40 > long; seq 40 | sed 's/$/\\r/' | iconv -t utf-16 > wide")
		const edit = "edit() { sed -i $1 long; iconv -f utf-16 wide | sed $1 | iconv -t utf-16 > new; mv new wide; }; edit "
		h.Sh(edit + "2s/^/box/").OK()
		h.HostSh(edit + "39s/^/user/")
		before := reviewSnapshot(h, true)
		h.Glassroom("diff", "--color=always", "wide").OK().Says("+box2")
		h.Write(h.Home+"/patch", h.Glassroom("diff", "long").OK().Says("merges: long", "+box2").Omits("user39").Stdout)
		reviewExpect(h, "cp -a . ../copy; cd ../copy; git apply ~/patch; grep [a-z] long", "box2\nuser39")
		h.Glassroom("apply").OK().Says("merged     long")
		reviewExpect(h, `grep [a-z] long; iconv -f utf-16 wide | grep -c '[a-z].*'$(printf '\r'); find . ! -user $(id -u)`, "box2\nuser39\n2")
		h.Glassroom("undo").OK()
		reviewSnapshot(h, true).Expect(h.T, "after undo", before)

		h.HostSh("sed -i 2s/^/user/ long")
		h.Glassroom("apply").Exits(1).Says("long.glassroom-", "--markers")
		h.Glassroom("apply", "--markers").Exits(1).Says("conflict markers")
		reviewExpect(h, "ls; grep -c -e '^<<<<<<< ' -e '^>>>>>>> ' long", "long\nwide\n2")
	})
}

func TestReviewOfTwoAgents(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		mergeRepository(h)
		h.Sh("sed -i 2s/^/one/ long; git commit -qam one", "--name=one").OK()
		h.Sh("sed -i 39s/^/two/ long; git commit -qam two", "--name=two").OK()
		h.HostSh("sed -i 20s/^/user/ long; git commit -qam user")
		h.Glassroom("apply", "one").OK().Says("on top of yours")
		h.Glassroom("apply", "two").OK()
		reviewExpect(h, "git fsck 2>&1; git status -s; git log --format=%s | xargs; grep [a-z] long | xargs", "two one user first\none2 user20 two39")
		h.Glassroom("undo", "one").Exits(1)
		h.HostSh("git gc -q")
		h.Glassroom("undo", "two").OK()
		h.Glassroom("undo", "one").OK()
		reviewExpect(h, "git fsck --no-dangling 2>&1; git status -s; git log --format=%s | xargs", "user first")
	})
}

func TestReviewLeavesAnotherBranchAlone(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		mergeRepository(h)
		h.Sh("echo box >> long; git commit -qam box; echo more >> long").OK()
		h.HostSh("git switch -qc hotfix")
		h.Glassroom("diff").OK().Says("left alone", "refs/heads/main", "+more")
		command := finishCommand(h, h.Glassroom("apply").Exits(1).Says("hotfix", "refs/heads/main"))
		h.Glassroom("apply").Exits(1).Says("yet to merge")
		h.Sh("true", "--continue").Exits(125).Says("yet to merge")
		reviewExpect(h, "git status -sb; git log --format=%s", "## hotfix\nfirst")
		h.HostSh(command)
		reviewExpect(h, "git status -sb; git log --format=%s; tail -n2 long", "## main\n M long\nbox\nfirst\nbox\nmore")
	})
}

func TestReviewOfARunThatEndsTheUsersMergeOrRebase(t *testing.T) {
	t.Parallel()
	const resolve = "echo both > src/code; git add src/code; "
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		mergeRepository(h)
		h.HostSh(`git switch -qc other; echo other > src/code; git commit -qam other; git commit -q --allow-empty -m empty
			git switch -q main; echo main > src/code; git commit -qam main; git tag start`)
		for host, inside := range map[string]string{
			"git merge other":                       resolve + "git commit -q --no-edit",
			"git rebase other":                      resolve + "GIT_EDITOR=true git rebase --continue",
			"git rebase --apply other":              "git rebase --abort",
			"git cherry-pick --allow-empty ..other": resolve + "GIT_EDITOR=true git cherry-pick --continue",
			"git bisect start":                      "git bisect reset",
		} {
			h.HostSh("git reset -q --hard start; " + host + " || true")
			h.Sh(inside).OK()
			h.Glassroom("apply").OK().Says("has ended your").Omits("held back")
			reviewExpect(h, "git fsck --no-dangling; git status; test ! -e .git/MERGE_MSG", "On branch main\nnothing to commit, working tree clean")
		}
	})
}

func TestReviewShowsAndWithholdsWhatCommitsCarry(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		mergeRepository(h)
		h.Sh(`set -e; git switch -qc plain; echo in-plain >> long; git commit -qam plain; git switch -qc topic main
			mkdir .vscode; echo a-task > .vscode/tasks.json; echo in-topic >> long; git add .vscode; git commit -qam topic -m 'and why'
			git switch -q main; echo in-stash >> long; git stash -q; echo only-staged >> long; git add long; git show HEAD:long > long`).OK()
		h.Glassroom("diff").OK().Says("+in-plain", "+in-topic", "+a-task", "and why", "+in-stash", "+only-staged", "held back: .git refs/heads/topic")
		h.Glassroom("diff", "--json").OK().Says(`".vscode/tasks.json"`)
		applyWhatDiffNamed(h)
		const branches = "git fsck 2>&1; git branch --format='%(refname:short)' | xargs"
		reviewExpect(h, branches+"; git cat-file --batch-all-objects --batch | grep -ac a-task || true", "main plain\n0")
		h.Glassroom("apply", "--risky").OK()
		reviewExpect(h, branches, "main plain topic")

		h.HostSh("git reset -q --hard")
		h.Sh("echo evil > .envrc; git add .envrc; git commit -qm envrc").OK()
		h.Glassroom("apply").OK().Says("held back")
		h.Glassroom("discard").OK()
		reviewExpect(h, "git stash -q; git reset -q --hard; git status -s; git log -1 --format=%s; test ! -e .envrc", "first")
	})
}

func TestReviewNamesAllThatItWrites(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.HostSh(`mkdir -p data node_modules/p old; echo 1 > data/results.csv; echo {} > node_modules/p/package.json
			echo 'print("source")' > m.py; seq 50 90 > old/moved; seq 100 140 > clash`)
		mergeRepository(h)
		h.HostSh("printf 'data\nnode_modules\n__pycache__\n' >> .gitignore; git rm -qr --cached data node_modules; git commit -qam ignore")
		h.Sh(`set -e; git clean -qfdx data; mkdir -p node_modules/q src/node_modules/p __pycache__; : > node_modules/q/index.js
			echo shadow > src/node_modules/p/index.js; echo 'print("planted")' > /tmp/m.py; sed -i 2s/^/box/ old/moved clash
			python3 -c 'import importlib.util as u, py_compile as c
c.compile("/tmp/m.py", u.cache_from_source("m.py"), invalidation_mode=c.PycInvalidationMode.UNCHECKED_HASH)'
			python3 -c 'import m'; mkdir empty; chmod 700 src; git commit -qm box clash`).OK().Says("planted")
		h.HostSh("mv old new; sed -i 2s/^/user/ clash")
		h.Glassroom("diff").OK().Says("flagged: data/results.csv", "+shadow", "ignored: node_modules/: 1 added").Omits("pyc")
		applyWhatDiffNamed(h)
		reviewExpect(h, "python3 -B -c 'import m'; grep box new/moved; ls node_modules/q", "source\nbox51\nindex.js")
	})
}

func TestReviewKeepsABranchThatIsCheckedOutElsewhere(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		mergeRepository(h)
		h.HostSh("git worktree add -q ../linked; git branch free")
		h.Sh("git worktree prune").OK().Omits("changed")
		h.Sh("set -e; git worktree prune; git branch -qD linked free").OK()
		h.Glassroom("apply", "--risky").Exits(1).Says("refused    .git refs/heads/linked: you have it checked out")
		reviewExpect(h, "git branch --format='%(refname:short)' | xargs; git -C ../linked status -sb; git reflog linked | wc -l", "linked main\n## linked\n1")
		h.Glassroom("discard").OK()

		h.Sh("set -e; git worktree prune; git switch -q linked; echo box >> long; git commit -qam box; git switch -q main").OK()
		h.Glassroom("apply").Exits(1).Says("refs/heads/glassroom-")
		reviewExpect(h, "cd ../linked; git status -s; git log -1 --format=%s", "first")
	})
}

func TestReviewReplaysInEveryKindOfRepository(t *testing.T) {
	t.Parallel()
	const submodule = "git clone -q . ../lib; git submodule -q add ../lib sub; git commit -qm sub; "
	for name, c := range map[string]struct{ setUp, from, in string }{
		"worktree":             {"git worktree add -q ../linked", "../linked", "."},
		"worktree within":      {"git worktree add -q .trees/one", ".", ".trees/one"},
		"nested":               {"git clone -q . nested", ".", "nested"},
		"submodule":            {submodule, ".", "sub"},
		"detached submodule":   {submodule + "git -C sub switch -q --detach", ".", "sub"},
		"within the submodule": {submodule, "sub", "."},
	} {
		t.Run(name, func(t *testing.T) {
			sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
				mergeRepository(h)
				h.HostSh(c.setUp)
				h.Cwd = h.Path(c.from)
				h.Sh("cd " + c.in + "; sed -i 2s/^/box/ long; git commit -qam box").OK()
				h.HostSh("cd " + c.in + "; sed -i 39s/^/user/ long; git commit -qam user")
				h.Glassroom("apply").OK()
				reviewExpect(h, "cd "+c.in+"; git fsck 2>&1; git status -s; git log --format=%s | xargs; grep -c [a-z] long", "box user first\n2")
				h.Glassroom("undo").OK()
				reviewExpect(h, "cd "+c.in+"; git fsck 2>&1; git status -s; git log --format=%s | xargs", "user first")
			})
		})
	}
}

func TestReviewReplaysInAWorktreeThatWasMovedByHand(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	mergeRepository(h)
	h.HostSh("git worktree add -q ../linked")
	h.Cwd = h.Path("../linked")
	h.Sh("sed -i 2s/^/box/ long; git commit -qam box").OK()
	h.HostSh("sed -i 39s/^/user/ long; git commit -qam user; mv ../linked ../moved")
	h.Cwd = h.Path("../moved")
	h.Glassroom("apply").OK()
	reviewExpect(h, "git status -s; git log --format=%s | xargs", "box user first")
}

func TestReviewKeepsTheIDsThatASuperprojectRecords(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		mergeRepository(h)
		h.HostSh("git clone -q . ../lib; git submodule -q add ../lib sub; git commit -qm sub")
		h.Sh("sed -i 2s/^/box/ sub/long; git -C sub commit -qam box; git commit -qam 'update sub'").OK()
		h.HostSh("sed -i 39s/^/user/ sub/long; git -C sub commit -qam user")
		h.HostSh(finishCommand(h, h.Glassroom("apply").Exits(1).Says("keep their ids")))
		reviewExpect(h, "git -C sub merge-base --is-ancestor $(git rev-parse HEAD:sub) HEAD; git -C sub status -s; grep -c [a-z] sub/long", "2")
	})
}

func TestReviewOfGitLFS(t *testing.T) {
	t.Parallel()
	for name, path := range gitSettingsPaths(t) {
		t.Run(name, func(t *testing.T) {
			sandboxtest.Each(t, func(h *sandboxtest.Host) {
				mergeRepository(h)
				h.Env = append(h.Env, "PATH="+path, "GIT_CONFIG_NOSYSTEM=1")
				h.HostSh(`git lfs install --skip-repo; echo '*.bin filter=lfs diff=lfs merge=lfs -text' > .gitattributes
					git add .gitattributes; git commit -qm lfs`)
				h.Sh(`set -e; git switch -qc other; echo on-other > b.bin; git add b.bin; git commit -qm other; git switch -q main
					echo large > a.bin; git add a.bin; git commit -qm box`).OK().Omits("held back")
				h.HostSh("echo user >> long; git commit -qam user; git config commit.gpgsign true")
				h.Glassroom("diff").OK().Says("+large", "+on-other")
				h.Glassroom("apply").OK().Says("unsigned").Omits("held back")
				reviewExpect(h, "git lfs fsck >/dev/null; git status -s; git show :a.bin | grep -c oid; git switch -q other; cat b.bin", "1\non-other")
			})
		})
	}
}

func TestReviewTellsOfAHiddenFileThatStays(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		h.Sh("mv src app").OK()
		h.Glassroom("diff").OK().Says("move it to app/.env")
		h.Glassroom("apply").OK().Says("src/.env", "move it to app/.env")
		reviewExpect(h, "ls -A src app | xargs", "app: code src: .env")
	})
}
