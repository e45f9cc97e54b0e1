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

	"github.com/glassroom-sandbox/glassroom/internal/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/workspacetest"
)

var (
	mergeSeed   = flag.Uint64("merge.seed", 1, "the first seed of TestReviewMergesRandomWork")
	mergeRounds = flag.Uint64("merge.rounds", 5, "how many seeds it tries for each git, isolation and user")
)

// randomProject has a second branch, a stash, and the user's own untracked file.
const randomProject = `mkdir d
	for f in a b c d/e d/f; do seq 30 | sed "s|^|$f line |" > $f; done
	git add .; git commit -qm first; git branch side
	echo stashed >> c; git stash -qm old; seq 30 | sed 's/^/own /' > own`

// randomWork draws what a person or an agent might do. Each line that it writes has a mark of its own, and so has each commit.
func randomWork(r *rand.Rand, who string) string {
	file := func() string { return []string{"a", "a", "b", "c", "d/e", "d/f", "own", "z"}[r.IntN(8)] }
	var steps []string
	for n := range 2 + r.IntN(6) {
		mark, f := fmt.Sprintf("%s-%d.", who, n), file()
		edit := fmt.Sprintf("sed -i '%d%s' %s", 1+r.IntN(30), []string{"s/$/ " + mark + "/", "a " + mark}[r.IntN(2)], f)
		subject, own := fmt.Sprintf("%s-%d.", who, n+10), fmt.Sprint(who, n)
		commit := "echo " + own + " > " + own + "; git add " + own + "; git commit -qam " + subject
		forms := []string{
			edit, edit, edit, edit + "; " + commit, edit + "; " + commit, edit + "; " + commit, commit, edit + "; git add " + f,
			"git add -A; " + commit, "echo " + mark + " > " + own, "chmod +x " + f, "rm " + f, "git rm -q " + f,
			"test -e z || mv " + f + " z", "git mv " + f + " z; " + commit, edit + "; git stash -qm " + subject, "git gc -q",
			"git switch -qc " + who, "git switch -q side", "git switch -q main", "git branch b" + own, "git tag t" + own,
		}
		steps = append(steps, forms[r.IntN(len(forms))])
	}
	return "exec 2>/dev/null\n" + strings.Join(steps, "\n") + "\ntrue"
}

func TestReviewMergesRandomWork(t *testing.T) {
	for name, path := range gitSettingsPaths(t) {
		t.Run(name, func(t *testing.T) {
			sandboxtest.Each(t, func(h *sandboxtest.Host) {
				h.Env = append(h.Env, "PATH="+path+":"+filepath.Dir(sandboxtest.Binary(t)))
				h.Write(h.Home+"/.gitconfig", gitSettingsUser)
				formats := []string{"", "--object-format=sha256"}
				if name == "conda" {
					formats = append(formats, "--ref-format=reftable", "--ref-format=reftable --object-format=sha256")
				}
				for seed := *mergeSeed; seed < *mergeSeed+*mergeRounds; seed++ {
					r := rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(h.T.Name())))))
					h.Project = h.Mkdir(fmt.Sprintf("%s/%d/project", h.Home, seed))
					h.Cwd = h.Project
					h.HostSh("git init -qb main " + formats[seed%uint64(len(formats))] + "\n" + randomProject)
					checkRandomWork(h, seed, randomWork(r, "run"), randomWork(r, "user"))
				}
			})
		})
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

func checkRandomWork(h *sandboxtest.Host, seed uint64, inside, host string) {
	defer func() {
		if h.T.Failed() {
			h.T.Logf("seed %d\nrun:\n%s\nhost:\n%s", seed, inside, host)
		}
	}()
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
	got := sh("git fsck --strict --no-dangling 2>&1; "+everything) + h.Glassroom("diff").OK().Stdout
	if strings.Contains(got, "error") || strings.Contains(got, "missing") {
		h.T.Fatalf("fsck: %s", sh("git fsck 2>&1"))
	}
	if lost := slices.DeleteFunc(marks, func(mark string) bool { return strings.Contains(got, mark) }); len(lost) > 0 {
		h.T.Fatalf("%q is lost; %+v", lost, result)
	}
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
		if result.Troubled() && slices.ContainsFunc(result.Conflicts, func(n workspace.Notice) bool { return !strings.HasPrefix(n.Path, ".git ") }) {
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
			if !strings.Contains(strings.ToLower(finish.Stdout+finish.Stderr), "conflict") {
				h.T.Fatal(finish)
			}
		}
	}
}

func marksIn(text string) (marks []string) {
	for _, who := range []string{"run", "user"} {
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
