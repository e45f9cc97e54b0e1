package fileserver

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// git runs real git on the source, or on another folder.
func git(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a", "EMAIL=a@example.test", "GIT_CONFIG_NOSYSTEM=1",
		sandboxtest.ForegroundGit,
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

const commit = "echo more >> file; git commit -qam next"

func newRepo(t *testing.T, then string) (site, *kernel) {
	s := newSite(t, "file=x")
	git(t, s.source, "git init -q -b main; git add file; git commit -qm first; "+then)
	return s, s.serve(t, layered)
}

// checkedOut is the branch's commit and the index's entries, as the sandbox has them.
func (k *kernel) checkedOut() string {
	entries, err := parseIndex([]byte(k.read(".git/index")))
	must(k.t, err)
	if _, err := k.walk(".git/refs/heads/main"); err != nil {
		return k.read(".git/packed-refs") + entries.Sum()
	}
	return k.read(".git/refs/heads/main") + entries.Sum()
}

func (s site) checkedOut(t *testing.T) string { return s.serve(t, Share{Mode: ReadOnly}).checkedOut() }

func TestGitStateIsTakenAsOne(t *testing.T) {
	s, k := newRepo(t, "git branch other")
	git(t, s.source, commit)
	before := s.checkedOut(t)
	equal(t, k.checkedOut(), before)
	must(t, k.write(".git/refs/heads/ours.lock", "x"))
	git(t, s.source, commit+"; git branch -D other; git branch theirs; git gc -q; git rev-parse HEAD > .git/MERGE_HEAD")
	for _, k := range []*kernel{k, s.serve(t, layered)} {
		equal(t, k.checkedOut(), before)
		equal(t, k.list(".git/refs/heads"), "main other ours.lock")
		refuses(t, unix.ENOENT, failure(k.walk(".git/MERGE_HEAD")))
		refuses(t, unix.ENOENT, failure(k.walk(".git/packed-refs")))
		equal(t, strings.Contains(k.list(".git/objects/pack"), ".pack"), true)
	}
	equal(t, strings.Contains(s.bases(t), ".git/refs/heads/main="+before[:40]), true)
}

func TestIndexLockPinsUntilItIsDropped(t *testing.T) {
	for _, packing := range []string{"", "git pack-refs --all"} {
		s, k := newRepo(t, packing)
		before := s.checkedOut(t)
		must(t, k.write(".git/index.lock", ""))
		git(t, s.source, commit)
		equal(t, k.checkedOut(), before)
		must(t, k.remove(".git/index.lock", 0))
		equal(t, k.checkedOut(), s.checkedOut(t))
		equal(t, strings.Contains(s.bases(t), "="), false)
	}
}

func TestRefreshedIndexStillFollowsTheHost(t *testing.T) {
	s, k := newRepo(t, "cp -a .git ../copy; touch -d @1 file; GIT_DIR=../copy git update-index --refresh")
	refreshed := git(t, s.source, "cat ../copy/index")
	must(t, k.write(".git/index.lock", refreshed))
	must(t, k.rename(".git/index.lock", ".git/index", 0))
	equal(t, k.read(".git/index"), refreshed)
	git(t, s.source, commit)
	equal(t, k.checkedOut(), s.checkedOut(t))
}

func TestNewIndexGoesWithTheHeadThatItWasMadeFrom(t *testing.T) {
	const stage = "cp -a .git ../copy; touch new; GIT_DIR=../copy git add new"
	s, k := newRepo(t, stage)
	staged, head := git(t, s.source, "cat ../copy/index"), k.read(".git/refs/heads/main")
	must(t, k.write(".git/index.lock", staged))
	git(t, s.source, commit)
	must(t, k.rename(".git/index.lock", ".git/index", 0))
	equal(t, k.read(".git/refs/heads/main")+k.read(".git/index"), head+staged)

	// `git commit` reads the index before it locks it.
	s, k = newRepo(t, stage)
	k.read(".git/index")
	git(t, s.source, commit)
	must(t, k.write(".git/index.lock", git(t, s.source, "cat ../copy/index")))
	refuses(t, unix.ESTALE, k.rename(".git/index.lock", ".git/index", 0))
	must(t, k.remove(".git/index.lock", 0))
	equal(t, k.checkedOut(), s.checkedOut(t))
}

func TestHostsLockDoesNotStopTheSandbox(t *testing.T) {
	s, k := newRepo(t, "cp .git/index .git/index.lock")
	refuses(t, unix.ENOENT, failure(k.walk(".git/index.lock")))
	must(t, failure(k.create(".git/index.lock", 0o644)))
	refuses(t, unix.EEXIST, failure(s.serve(t, Share{Mode: WriteThrough}).create(".git/index.lock", 0o644)))
}
