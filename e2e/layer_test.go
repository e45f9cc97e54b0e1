//go:build integration

package e2e

import (
	"io"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// layerInTurns runs first in a sandbox, then a script on the host, and then second in the same sandbox.
func layerInTurns(h *sandboxtest.Host, first, host, second string) sandboxtest.Result {
	h.T.Helper()
	cmd := h.CLI("run", "--", "sh", "-ec", first+"\necho waiting; read line\n"+second)
	input, err := cmd.StdinPipe()
	h.Must(err)
	job := h.Start(cmd).Await("waiting")
	h.HostSh(host)
	_, err = io.WriteString(input, "\n")
	h.Must(err)
	return job.Wait().OK()
}

func TestLayerKeepsARenamedFolder(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		for _, during := range []string{"rm -r data", ""} {
			h.Write("data/sub/f", "text\n")
			layerInTurns(h, "mv data archive", during, "cat archive/sub/f").Says("text")
			h.HostSh("rm -rf data")
			h.Glassroom("apply").OK()
			reviewExpect(h, "ls; cat archive/sub/f; rm -r archive", "archive\ntext")
		}
	})
}

func TestLayerJudgesByContent(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.HostSh("mkdir d gone; for f in before touched same both d/old gone/f; do echo old > $f; done")
		layerInTurns(h, "echo box | tee -a touched both; cp same copy; mv copy same; rm -r d; : > gone/x; rm gone/x",
			"echo user | tee -a before same both d/new; touch touched d/old; rm -r gone", "echo box >> before")
		h.Sh("true", "--continue").OK()
		h.Glassroom("diff").OK().Says("conflict: both").Omits("a/same").Omits("d/new").Omits("gone")
		h.Glassroom("apply").Exits(1)
		reviewExpect(h, "cat before touched same both both.glassroom-* | xargs; ls d; test ! -e gone",
			"old user box old box old user old user old box\nnew")
	})
}

func TestLayerIsEncryptedWithItsBases(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	identity, err := age.GenerateX25519Identity()
	h.Must(err)
	key := h.Write(h.Home+"/key", identity.String())
	h.Write("f", "CANARY\n")
	h.Sh("echo box > f", h.Policy("audit: {encrypt_to: ["+identity.Recipient().String()+"]}")).OK()
	reviewExpect(h, "touch f; grep -rl CANARY "+h.State+" || echo none", "none")
	h.Glassroom("apply", "--identity", key).OK()
	reviewExpect(h, "cat f", "box")
}

func TestLayerAndTheHostsGit(t *testing.T) {
	t.Parallel()
	const (
		box     = "echo box >> src/code; git commit -qm box src/code"
		look    = "git status; git log; ls -R .git src"
		user    = "echo user > notes; git add notes; git commit -qm user"
		outcome = `git fsck --no-dangling; git branch --show-current; git log --format=%s | xargs; git status -s | sed 's/glassroom-.*//'
			git for-each-ref --format='aside %(subject)' 'refs/heads/glassroom-*/*'`
	)
	for name, c := range map[string]struct {
		first, host, second, want string
		status                    int
	}{
		"commit first": {look, user, box, "main\nbox user first", 0},
		"switch first": {look, "git switch -qc fix; " + user, box, "fix\nbox user first", 0},
		"rebase first": {look, "git switch -q side; " + user + "; git switch -q main; git rebase -q side", box,
			"main\nbox user first", 0},
		"gc":         {"git log -p", "git gc -q --prune=now", "git log -p; " + box, "main\nbox first", 0},
		"gc between": {box, "git gc -q --prune=now", box + "; git gc -q", "main\nbox box first", 0},
		"fetch": {box, "git clone -q . ../o; (cd ../o; " + user + "); git fetch -q ../o main:refs/remotes/o/main", box,
			"main\nbox box first", 0},
		"branches":    {box, "git branch -qD side; git switch -qc new; git switch -q main", box, "main\nbox box first", 0},
		"both commit": {box, user, box, "main\nbox box user first", 0},
		"reset": {"git tag t", "echo user >> src/code; git commit -qam user", "git reset -q --hard",
			"main\nuser first\n?? src/code.", 1},
	} {
		t.Run(name, func(t *testing.T) {
			sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
				reviewRepository(h)
				h.HostSh("git branch side")
				first := c.first
				if first == look && h.Kind == "container" {
					first = "ls -R src" // reading git's state would make it the run's own
				}
				layerInTurns(h, first, c.host, c.second)
				refs := h.HostSh("git for-each-ref --format='%(refname)'")
				h.Glassroom("apply").Exits(c.status)
				reviewExpect(h, outcome, c.want)
				reviewExpect(h, "git for-each-ref --format='%(refname)' | grep -v -e glassroom- -e tags/", strings.TrimSpace(refs))
			})
		})
	}
}

func TestLayerHasNoChangeWhenOnlyTheHostUsesGit(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		h.HostSh("git branch side; git worktree add -q ../linked")
		layerInTurns(h, "touch src/code; git status; git tag t; git tag -d t",
			"echo user >> src/code; git commit -qam user; git branch -qD side; git worktree remove ../linked; git gc -q", "git status")
		reviewState(h, "", store.NoChanges)
		reviewExpect(h, "find "+h.State+"/runs -name base -o -name HEAD", "")
	})
}
