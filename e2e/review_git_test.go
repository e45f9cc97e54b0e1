//go:build integration

package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/workspacetest"
)

func reviewRepository(h *sandboxtest.Host) {
	h.Write(h.Home+"/.gitconfig", "[user]\nname = Tester\nemail = tester@example.test\n[protocol \"file\"]\nallow = always\n")
	h.Write("src/code", "a\n")
	h.Write(".gitignore", ".env\n")
	h.Write("src/.env", "SECRET")
	h.HostSh("git init -qb main; git add -A; git commit -qm first")
}

// cp skips a file whose inode changes between its stat and its open. Each script is its run's first use of git's state.
func TestReviewGitStateCanBeCopied(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		h.HostSh("mkdir .git/modules; git init -q --bare .git/modules/lib; git init -q --bare store")
		const keepsItsInode = `inode() { find $dir -maxdepth 1 -name 'HEA[D]' -printf %i; }
			before=$(inode); read -r _ < $dir/HEAD; test "$before" = "$(inode)"`
		for _, script := range []string{
			"cp .git/HEAD /tmp", "cp .git/refs/heads/main /tmp", "cd .git; cp index /tmp", "cp -r . /tmp/copy",
			"dir=.git/modules/lib; " + keepsItsInode, "dir=store; " + keepsItsInode,
		} {
			h.Sh("set -e; " + script).OK()
		}
	})
}

func TestReviewHostSeesNothingOfARun(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		const status = "git status --ignored --porcelain"
		reviewExpect(h, status, "!! src/.env")
		job := h.StartSh("echo b >> src/code; mkdir .vscode; git commit -qam box; echo up; exec sleep infinity").Await("up")
		reviewExpect(h, status, "!! src/.env")
		h.Glassroom("discard").Exits(1).Says("still running")
		h.Must(job.Cmd.Process.Signal(syscall.SIGKILL))
		job.Wait()
		reviewExpect(h, status, "!! src/.env")

		h.Glassroom("diff").OK().Says("refs/heads/main", "1 commit", " box\n", "+b")
		h.Glassroom("apply").OK().Says("1 commit")
		reviewExpect(h, status+"; git fsck; git log -1 --format=%s", "!! src/.env\nbox")
	})
}

func TestReviewOfRemovingARepository(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		h.HostSh("rm src/.env; git gc -q")
		before := reviewSnapshot(h, true)
		h.Sh("rm -rf ./* .git*; ls -A").OK().Prints("")
		reviewSnapshot(h, true).Expect(h.T, "after the run", before)
		h.Glassroom("apply").OK().Says("held back")
		reviewExpect(h, "git fsck; ls", "")
		h.Glassroom("apply", "--risky").OK()
		reviewExpect(h, "ls -A", "")
		h.Glassroom("undo").OK()
		reviewSnapshot(h, true).Expect(h.T, "after undo", before)
	})
}

func TestReviewCommitsFromAnywhere(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]string{
		"subfolder": "cd src",
		"worktree":  "git worktree add -q ../linked; cd ../linked/src",
		"submodule": "git clone -q . ../lib; git submodule -q add ../lib sub; cd sub/src",
	} {
		t.Run(name, func(t *testing.T) {
			sandboxtest.Each(t, func(h *sandboxtest.Host) {
				reviewRepository(h)
				h.Cwd = strings.TrimSpace(h.HostSh(setUp + "; pwd"))
				before := reviewSnapshot(h, true)
				h.Sh("git status -s").OK().Prints("").Omits("changed")
				h.Sh("echo b >> code; git commit -qam box").OK().Says("1 file, git changes")
				reviewSnapshot(h, true).Expect(h.T, "after the run", before)
				h.Glassroom("apply").OK()
				reviewExpect(h, "git fsck; git status -s; git log -1 --format='%s %an %ae'", "box Tester tester@example.test")
			})
		})
	}
}

func TestReviewDoesNotShareAnothersRepository(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.HostSh("git init -q ../other; echo SECRET > ../other/.git/description; echo 'gitdir: ../other/.git' > .git")
		h.Sh("cat ../other/.git/description .git").Says("is not shared", "gitdir:").Omits("SECRET")
	})
}

func TestReviewNeverRunsWhatWasPlanted(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		h.Sh(`set -e; printf '#!/bin/sh\ntouch ` + h.Home + `/ran\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
			for key in core.fsmonitor core.pager diff.external filter.x.clean; do git config $key $PWD/.git/hooks/pre-commit; done
			echo '* filter=x' > .gitattributes; echo b >> src/code`).OK().Says("3 held back")
		h.Glassroom("diff").OK().Says("held back: .git/hooks/pre-commit", "held back: .git/config")
		h.Glassroom("apply").OK()
		reviewExpect(h, "git diff --name-only; git commit -qam user; test ! -e ~/ran", "src/code")
		h.Glassroom("apply", "--risky", ".git/hooks").OK()
		h.HostSh("git commit -q --allow-empty -m again; test -e ~/ran")
	})
}

func TestReviewOfARenamedFolder(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write("old/sub/f", "text\n")
		run := h.Glassroom("run", "--", "python3", "-c", "import os; os.rename('old', 'new')")
		if h.Kind == "container" {
			run.Exits(1).Says("Invalid cross-device link")
			return
		}
		run.OK()
		h.Glassroom("diff").OK().Says("rename from old/sub/f\nrename to new/sub/f")
		h.Glassroom("apply").OK()
		reviewExpect(h, "find . | sort", ".\n./new\n./new/sub\n./new/sub/f")
	})
}

func TestReviewDiffIsAPatch(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	h.HostSh(workspacetest.Seed + `seq 3000 > long; head -c 3000 /dev/urandom > blob; printf 'a\r\nb\r\n' > dos; seq 50 > moved; git init -q`)
	h.Sh(`set -e; sed -i '/[05]$/s/$/ changed/' long; head -c 99 /dev/urandom >> blob; cp blob blob2; printf 'c\r' >> dos
		mv moved 'new name'; echo more >> 'new name'; mv a/a z; rm -r b; echo file > b; rm c/b; echo was a link > c/b; chmod +x c/a
		rm 'd e'; ln -s long 'd e'; rm c/c; : > empty; printf '\377 no end' > "$(printf 'odd"\t\377')"; rm a/c; mkdir a/c; echo x > a/c/f
		echo hook > .git/hooks/x; echo '--- a/not-a-header' > dashes; : > 'trailing '`).OK()
	patch := h.Glassroom("diff").OK().Says("rename from moved", "GIT binary patch", "new mode 100755", "# +hook").Stdout
	if n := strings.Count(patch, "\n-"); n > 750 {
		t.Errorf("%d removed lines for some 600 edits", n)
	}
	h.Write(h.Home+"/patch", patch)
	h.HostSh("cp -a . ../copy; cd ../copy; git apply --whitespace=nowarn ~/patch")
	h.Glassroom("apply").OK()
	workspacetest.Take(t, h.Project+"/../copy", false).Expect(t, "after git apply", reviewSnapshot(h, false))
}

func TestReviewApplyOnAFullDisk(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	h.Write("first", "old\n")
	h.Mkdir("small")
	h.Sh("echo new > first; head -c 1000000 /dev/urandom > small/big").OK()
	h.Start(h.Command("unshare", "-rm", "sh", "-c", `mount -t tmpfs -o size=64k,mode=755 none small; "$0" apply; echo $?; cat first; ls -A small`, sandboxtest.Binary(t))).
		Wait().Prints("1\nold").Says("no space left", "the project is as it was")
	h.Glassroom("apply").OK()
	reviewExpect(h, "cat first; ls -A small", "new\nbig")
}
