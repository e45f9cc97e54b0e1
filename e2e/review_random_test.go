//go:build integration

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/workspacetest"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
)

var (
	mergeSeed   = flag.Uint64("merge.seed", 1, "the first seed of the tests of random work")
	mergeRounds = flag.Uint64("merge.rounds", 4, "how many seeds they try for each git, isolation and user")
)

// randomProject has a second branch, a stash, and the user's own untracked file.
const randomProject = `mkdir d
	for f in a b c d/e d/f; do seq 30 | sed "s|^|$f line |" > $f; done
	git add .; git commit -qm first; git branch side
	echo stashed >> c; git stash -qm old; seq 30 | sed 's/^/own /' > own`

// What a person or an agent might do. The words in capitals are filled in for each step.
var (
	committedWork = []string{"EDIT; COMMIT", "EDIT; COMMIT", "EDIT; COMMIT", "COMMIT", "git gc -q"}
	workOnMain    = append([]string{
		"EDIT", "EDIT", "EDIT", "EDIT; git add FILE", "git add -A; COMMIT", "echo MARK > OWN", "chmod +x FILE", "EDIT; git stash -qm SUBJECT",
	}, committedWork...)
	anyWork = append([]string{
		"rm FILE", "git rm -q FILE", "test -e z || mv FILE z", "git mv FILE z; COMMIT",
		"git switch -qc WHO", "git switch -q side", "git switch -q main", "git branch bOWN", "git tag tOWN",
	}, workOnMain...)
)

// randomWork draws some steps. Each line that they write has a mark of its own, and so has each commit.
func randomWork(r *rand.Rand, who string, forms []string) string {
	file := func() string { return []string{"a", "a", "b", "c", "d/e", "d/f", "own", "z"}[r.IntN(8)] }
	var steps []string
	for n := range 2 + r.IntN(6) {
		edit := fmt.Sprintf("sed -i '%d%s' FILE", 1+r.IntN(30), []string{"s/$/ MARK/", "a MARK"}[r.IntN(2)])
		step := strings.NewReplacer("EDIT", edit, "COMMIT", "echo OWN > OWN; git add OWN; git commit -qam SUBJECT").Replace(forms[r.IntN(len(forms))])
		steps = append(steps, strings.NewReplacer("FILE", file(), "WHO", who, "OWN", fmt.Sprint(who, n),
			"MARK", fmt.Sprintf("%s-%d.", who, n), "SUBJECT", fmt.Sprintf("%s-%d.", who, n+10)).Replace(step))
	}
	return "exec 2>/dev/null\n" + strings.Join(steps, "\n") + "\ntrue"
}

// eachRandomProject calls test with a new project for each seed, git, kind of isolation and user.
func eachRandomProject(t *testing.T, test func(h *sandboxtest.Host, r *rand.Rand)) {
	for name, path := range gitSettingsPaths(t) {
		formats := []string{"", "--object-format=sha256"}
		if name == "conda" {
			formats = append(formats, "--ref-format=reftable", "--ref-format=reftable --object-format=sha256")
		}
		t.Run(name, func(t *testing.T) {
			sandboxtest.Each(t, func(h *sandboxtest.Host) {
				h.Env = append(h.Env, "PATH="+path+":"+filepath.Dir(sandboxtest.Binary(t)))
				h.Write(h.Home+"/.gitconfig", gitSettingsUser)
				for seed := *mergeSeed; seed < *mergeSeed+*mergeRounds; seed++ {
					h.T.Logf("seed %d", seed)
					h.Project = h.Mkdir(fmt.Sprintf("%s/%d/project", h.Home, seed))
					h.Cwd = h.Project
					h.HostSh("git init -qb main " + formats[seed%uint64(len(formats))] + "\n" + randomProject)
					test(h, rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(h.T.Name()))))))
				}
			})
		})
	}
}

func TestReviewMergesRandomWork(t *testing.T) {
	t.Parallel()
	eachRandomProject(t, func(h *sandboxtest.Host, r *rand.Rand) {
		checkRandomWork(h, randomWork(r, "run", anyWork), randomWork(r, "user", anyWork))
	})
}

// Here the run sees the user's files, under a HEAD that may be older. No plain copy behaves so, and git cannot say what is right.
func TestReviewKeepsWhatTheUserCommitsDuringRandomWork(t *testing.T) {
	t.Parallel()
	eachRandomProject(t, func(h *sandboxtest.Host, r *rand.Rand) {
		early, host := randomWork(r, "early", workOnMain), randomWork(r, "user", committedWork)
		late := randomWork(r, "run", append([]string{"git reset -q --hard", "git checkout -q FILE"}, workOnMain...))
		defer logOnFailure(h, early, host, late)
		h.HostSh("git add own; git commit -qm own")
		ran := layerInTurns(h, "set +e\n"+early, "set +e\n"+host, late+"\n"+everything)
		users, before := marksIn(h.HostSh("git grep -h user- HEAD || true")), strings.TrimSpace(h.HostSh(gitView))
		result := applyWhatDiffNamed(h)
		expectNoLoss(h, marksIn(ran.Stdout), h.HostSh(everything)+h.Glassroom("diff").OK().Stdout, result)
		expectNoLoss(h, users, h.HostSh("git grep -h user- HEAD || true"), result)
		expectNoLoss(h, users, h.HostSh("git grep -h user- || true"), result)
		if h.HostSh("git fsck --strict"); !result.Applied.Empty() {
			h.Glassroom("undo").OK()
			reviewExpect(h, gitView, before)
		}
	})
}

func logOnFailure(h *sandboxtest.Host, scripts ...string) {
	if h.T.Failed() {
		h.T.Logf("the scripts were:\n%s", strings.Join(scripts, "\n\n"))
	}
}

func expectNoLoss(h *sandboxtest.Host, marks []string, kept string, result workspace.Result) {
	h.T.Helper()
	if lost := slices.DeleteFunc(slices.Clone(marks), func(mark string) bool { return strings.Contains(kept, mark) }); len(lost) > 0 {
		h.T.Fatalf("%q is lost; %+v", lost, result)
	}
}

const (
	// gitView prints all that git knows.
	gitView = "git fsck --strict --no-dangling 2>&1; git for-each-ref; git stash list; git --no-optional-locks status -sb; git ls-files -s"
	// everything prints each file, and each commit on any ref or in any stash.
	everything = "find . -name .git -prune -o -type f -exec cat {} +; git log -p -m --all $(git stash list --format=%H)"
	// filesAsCommit prints a commit that has the files as they are, on top of any that $1 names.
	filesAsCommit = `files() { rm -f ../i; GIT_INDEX_FILE=../i git add -A; git commit-tree -m files $1 $(GIT_INDEX_FILE=../i git write-tree); }; `
)

func checkRandomWork(h *sandboxtest.Host, inside, host string) {
	defer logOnFailure(h, inside, host)
	sh := func(script string) string { return strings.TrimSpace(h.HostSh(script)) }
	// Git does the same in two plain copies, and then says what their merge is.
	sh("cp -a . ../run; cd ../run; " + filesAsCommit + "git update-ref refs/start $(files); set +e\n" + inside)
	h.Sh(inside).OK()
	sh("set +e\n" + host)
	want := gitsOwnMerge(h)
	marks := marksIn(sh(everything + "; cd ../run; " + everything))
	before, files := sh(gitView), workspacetest.Take(h.T, h.Project, true).Without(".git")

	result := applyWhatDiffNamed(h)
	if len(result.Held)+len(result.Refused) > 0 {
		h.T.Fatalf("%+v", result)
	}
	reviewExpect(h, "git fsck --strict --no-dangling 2>&1", "")
	expectNoLoss(h, marks, sh(everything)+h.Glassroom("diff").OK().Stdout, result)
	diverted := len(result.Finish) > 0
	if diverted {
		workspacetest.Take(h.T, h.Project, true).Without(".git").Expect(h.T, "with the checkout left alone", files)
	}
	if want.rebased != "" && want.clean && diverted {
		h.T.Fatalf("git rebases it cleanly, but %+v", result)
	}
	if tree := sh("git rev-parse HEAD^{tree}"); want.rebased != "" && !diverted && tree != want.rebased {
		h.T.Fatalf("HEAD has the tree %s, and git's rebase %s", tree, want.rebased)
	}
	if want.rebased != "" && want.clean {
		reviewExpect(h, "git --no-optional-locks status -s -uno", "")
	}
	if want.files != "" && !diverted {
		if slices.ContainsFunc(result.Conflicts, func(n workspace.Notice) bool { return !strings.HasPrefix(n.Path, ".git ") }) {
			h.T.Fatalf("git merges the files cleanly, but %+v", result)
		}
		reviewExpect(h, "cp -a . ../after; cd ../after; git fetch -q ../user refs/merged; "+filesAsCommit+"git diff FETCH_HEAD $(files)", "")
	}
	if h.Glassroom("undo").Status != 0 && !result.Applied.Empty() {
		h.Glassroom("undo").OK()
	}
	reviewExpect(h, gitView, before)
	workspacetest.Take(h.T, h.Project, true).Without(".git").Expect(h.T, "after undo", files)

	if diverted {
		h.Glassroom("apply").Exits(1)
		// It ends the job, or stops where a person has to decide.
		if finish := h.Start(h.Command("sh", "-c", result.Finish[0].Command)).Wait(); finish.Status != 0 {
			if result.Finish[0].After == "" && !strings.Contains(strings.ToLower(finish.Stdout+finish.Stderr), "conflict") {
				h.T.Fatal(finish)
			}
		}
	}
}

func marksIn(text string) (marks []string) {
	for _, who := range []string{"run", "user", "early"} {
		for n := range 20 {
			if mark := fmt.Sprintf("%s-%d.", who, n); strings.Contains(text, mark) {
				marks = append(marks, mark)
			}
		}
	}
	return marks
}

// gitsMerge is what git makes of the two sides. A tree is empty where that is not clean.
type gitsMerge struct {
	// files is the merge of the two folders, and rebased the run's commits on the user's, if both are on one branch.
	files, rebased string
	// clean says that neither side has uncommitted changes to tracked files.
	clean bool
}

func gitsOwnMerge(h *sandboxtest.Host) (m gitsMerge) {
	out := h.HostSh(filesAsCommit + `cp -a . ../user; cd ../run
		dirt() { git status -s | grep -v -e '^?? own' -e '^?? run' -e '^?? user' || true; git ls-files own | grep -q . || git diff refs/start $(files) -- own; }
		git update-ref refs/files $(files '-p refs/start'); branch=$(git branch --show-current); dirty=$(dirt)
		tagged=$(git tag --points-at HEAD; git log --format=%D | grep tag: || true)
		cd ../user
		git fetch -q --no-tags ../run refs/files:refs/theirs refs/start:refs/start HEAD:refs/tip
		dirty=$dirty$(dirt)
		if tree=$(git -c merge.directoryRenames=false merge-tree --write-tree $(files '-p refs/start') refs/theirs); then
			git update-ref refs/merged $(git commit-tree -m merged $tree); echo files $tree
		fi
		if test "$branch" = "$(git branch --show-current)" -a -z "$tagged"; then
			onto=$(git rev-parse HEAD); git reset -q --hard; git clean -qfd; git switch -q --detach refs/tip
			if git rebase -q $onto >/dev/null 2>&1; then echo rebased $(git rev-parse HEAD^{tree}); fi
		fi
		test -n "$dirty" || echo clean yes`)
	for line := range strings.Lines(out) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), " "); key {
		case "files":
			m.files = value
		case "rebased":
			m.rebased = value
		case "clean":
			m.clean = true
		}
	}
	return m
}

// applyWhatDiffNamed applies the last run, and fails if that writes a path which diff has not named.
func applyWhatDiffNamed(h *sandboxtest.Host, flags ...string) (result workspace.Result) {
	h.T.Helper()
	var names, folders []string
	for _, word := range strings.Fields(h.Glassroom("diff").OK().Stdout) {
		word = strings.TrimRight(word, ":,;")
		names = append(names, word, strings.TrimPrefix(word, "a/"), strings.TrimPrefix(word, "b/"))
		if strings.HasSuffix(word, "/") || filepath.Base(word) == ".git" {
			folders = append(folders, strings.TrimSuffix(word, "/")+"/")
		}
	}
	before := workspacetest.Take(h.T, h.Project, true)
	applied := h.Glassroom(append([]string{"apply", "--json"}, flags...)...)
	if err := json.Unmarshal([]byte(applied.Stdout), &result); err != nil {
		h.T.Fatal(applied)
	}
	after := workspacetest.Take(h.T, h.Project, true)
	for _, snapshot := range []workspacetest.Snapshot{before, after} {
		for path, entry := range snapshot {
			// A folder comes and goes with the files in it.
			isFolder := strings.HasPrefix(entry, "folder") && (before[path] == "" || after[path] == "")
			named := slices.ContainsFunc(names, func(name string) bool { return name == path || isFolder && strings.HasPrefix(name, path+"/") }) ||
				slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path+"/", folder) })
			if before[path] != after[path] && !named {
				h.T.Fatalf("apply wrote %s, which diff had not named among %q", path, slices.Compact(names))
			}
		}
	}
	return result
}
