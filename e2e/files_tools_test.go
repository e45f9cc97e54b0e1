//go:build integration

package e2e

import (
	"os"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestFilesGitWithHiddenFiles(t *testing.T) {
	filesInEachMode(t, func(h *sandboxtest.Host, mode string) {
		h.Write(h.Home+"/.gitconfig", "[user]\nname = Tester\nemail = tester@example.test\n")
		h.Write("test/tracked.pem", "SECRET")
		h.Write("code", "a\n")
		h.HostSh("git init -q; git add -A; git commit -qm first")
		h.Write(".env", "SECRET")
		h.Sh(`set -e; ls -R > /dev/null; git status --porcelain
			echo b >> code; git commit -qam second
			echo c > new; git add -A; git commit -qm third
			git gc -q; git fsck; git ls-tree -r --name-only HEAD`, mode).OK().Prints("code\nnew\ntest/tracked.pem")
	})
}

func TestFilesMappingsAgreeWithCalls(t *testing.T) {
	filesInEachMode(t, func(h *sandboxtest.Host, mode string) {
		script, err := os.ReadFile("testdata/mapped.py")
		h.Must(err)
		h.Write("mapped.py", string(script))
		h.Write("old", "the host's")
		h.Sh("python3 mapped.py", mode).OK().Prints("the same")
	})
}

func TestFilesMappedAndLocked(t *testing.T) {
	filesInEachMode(t, func(h *sandboxtest.Host, mode string) {
		h.Write("mapped", "before")
		h.Write("work.py", `
import mmap, multiprocessing, os, sqlite3

def insert(_):
    with sqlite3.connect("data.db", timeout=60) as db:
        for i in range(20):
            db.execute("insert into t values (?)", (i,))
            db.commit()

if __name__ == "__main__":
    db = sqlite3.connect("data.db")
    db.executescript("pragma journal_mode=wal; create table t (n)")
    db.close()
    with multiprocessing.Pool(3) as pool:
        pool.map(insert, range(3))
    early = open("mapped", "rb")
    view = mmap.mmap(early.fileno(), 0, prot=mmap.PROT_READ)
    late = open("mapped", "r+b")
    pages = mmap.mmap(late.fileno(), 0)
    pages[:] = b"after!"
    print(view[:].decode(), early.read().decode(), flush=True)
    os._exit(0)
`)
		h.Sh("python3 work.py", mode).OK().Prints("after! after!")
		if mode == "--workspace=review" {
			h.Glassroom("apply").OK()
		}
		const count = `python3 -c 'import sqlite3; print(*sqlite3.connect("data.db").execute("select count(*) from t").fetchone(), end="")'`
		if got := h.HostSh("cat mapped; " + count); got != "after!60" {
			h.T.Fatalf("the host has %q", got)
		}
	})
}

// diff-files goes by the index's cached metadata alone.
func TestFilesGitNeedNotRehash(t *testing.T) {
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		h.Write("a", "a")
		h.Write("sub/b", "b")
		for _, version := range []string{"2", "4"} {
			h.HostSh("touch -d @1000000000 a sub/b; git init -q; git add -A; git update-index --index-version " + version)
			h.Sh("git diff-files --name-only; git fsck", "--workspace=readonly").OK().Prints("")
			h.Sh("git diff-files --name-only; echo c > a; git diff-files --name-only").OK().Prints("a")
		}
	})
}
