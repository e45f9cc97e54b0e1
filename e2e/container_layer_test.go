package e2e

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// containerBases returns what the only run's layer says that each path started from.
func containerBases(h *sandboxtest.Host) map[string]string {
	h.T.Helper()
	files, _ := filepath.Glob(h.State + "/runs/*/layer/" + layer.BaseFile)
	if len(files) != 1 {
		h.T.Fatalf("found the base files %q", files)
	}
	data, err := os.ReadFile(files[0])
	h.Must(err)
	bases := map[string]string{}
	_, err = layer.ReadBases(strings.NewReader(string(data)), int64(len(data)), func(b layer.Base) {
		switch {
		case b.Mode&unix.S_IFMT == unix.S_IFDIR:
			bases[b.Path] = "a folder"
		case b.Content == nil:
			bases[b.Path] = "not kept"
		default:
			content, err := io.ReadAll(b.Content)
			h.Must(err)
			bases[b.Path] = strings.TrimSpace(string(content))
		}
	})
	h.Must(err)
	return bases
}

func TestContainerKeepsWhatChangesStartedFrom(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		want := map[string]string{}
		for _, name := range strings.Fields("appended emptied deleted moved replaced mode timed linked d/target d/outside saved open") {
			h.Write(name, name+"\n")
			want[name] = name
		}
		h.HostSh(`mkdir -p node_modules/p; for f in node_modules/p/deleted node_modules/p/edited read .env; do echo text > $f; done
			ln -s d/target link; ln -s read old-link`)
		inside := startContainerShell(h)
		inside.expect("cat saved read; exec 3< open", "saved\ntext")
		h.HostSh("for f in saved open; do echo host > new; mv new $f; done; echo SECRET > later.pem")
		inside.expect(`echo 1 >> saved; echo 1 >> open; echo 1 >> appended; echo 2 >> appended; : > emptied; rm deleted old-link
			mv moved replaced; chmod 755 mode; touch -h timed; ln linked second; echo 1 >> link; echo 1 > made; echo 2 >> made
			ln -s $PWD/d /tmp/way; echo 1 >> /tmp/way/outside; rm node_modules/p/deleted; echo 1 >> node_modules/p/edited
			rm -f .env later.pem 2>/dev/null; cat saved open`, "host\n1\nopen\n1")

		// The overlay copies the file that the host saved, unless the old one is still open.
		maps.Copy(want, map[string]string{
			"saved": "host", "old-link": "read", "d": "a folder", "node_modules": "a folder", "node_modules/p": "a folder",
			"node_modules/p/deleted": "not kept", "node_modules/p/edited": "text",
		})
		if got := containerBases(h); !maps.Equal(got, want) {
			h.T.Errorf("the layer keeps\n%q, not\n%q", got, want)
		}
		inside.end()
	})
}

func TestContainerLosesNoWorkToAStaleFile(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		h.Write("a", "first\n")
		inside := startContainerShell(h)
		inside.expect("exec 3< a", "")
		h.HostSh("echo the user wrote this > new; mv new a")
		inside.expect("echo the run wrote this >> a", "")
		inside.end()
		h.Glassroom("diff").Says("the run wrote this")
		if result := h.Glassroom("apply"); result.Status == 0 || !strings.Contains(h.Read("a"), "the user wrote this") {
			h.T.Errorf("the host has %q after %s", h.Read("a"), result)
		}
	})
}

// containerRepository makes a repository with one commit, of the files a and b.
func containerRepository(h *sandboxtest.Host, dir string) {
	h.T.Helper()
	h.HostSh("git init -qb main " + dir + "; cd " + dir + `; git config user.name T; git config user.email t@example.com
		echo 1 > a; echo 1 > b; git add .; git commit -qm first`)
}

// containerCommit changes the file b, and prints the subject of the parent and what the commit changes.
const containerCommit = "echo run >> b; git commit -qm run b && git log -1 --format=%s HEAD^ && git diff --name-only HEAD^ HEAD"

func TestContainerCommitNeverRevertsTheUsers(t *testing.T) {
	// Unlike containerCommit, this commits the whole index.
	const commit = "echo run >> b; git add b; git commit -qm run; git log --format=%s; git diff --name-only HEAD^ HEAD"
	for name, prepare := range map[string]func(h *sandboxtest.Host) (dir string){
		"plain":  func(h *sandboxtest.Host) string { containerRepository(h, "."); return "." },
		"packed": func(h *sandboxtest.Host) string { containerRepository(h, "."); h.HostSh("git gc -q"); return "." },
		"nested": func(h *sandboxtest.Host) string { containerRepository(h, "deep/in"); return "deep/in" },
		"worktree": func(h *sandboxtest.Host) string {
			containerRepository(h, "../main")
			h.HostSh("git -C ../main worktree add -q ../project")
			return "."
		},
		"submodule": func(h *sandboxtest.Host) string {
			containerRepository(h, "../sub")
			containerRepository(h, ".")
			h.HostSh("git -c protocol.file.allow=always submodule -q add ../sub; cd sub; git config user.name T; git config user.email t@t")
			return "sub"
		},
		"hidden branch": func(h *sandboxtest.Host) string {
			containerRepository(h, ".")
			h.HostSh("git branch topic.pem")
			return "."
		},
	} {
		t.Run(name, func(t *testing.T) {
			sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
				cd := "cd " + prepare(h) + "; "
				inside := startContainerShell(h)
				inside.expect(cd+"touch a; git status -s", "")
				h.HostSh(cd + "echo user > c; git add c; git commit -qm user")
				inside.expect(commit, "run\nfirst\nb")
				inside.end()
			})
		})
	}
}

func TestContainerGitFollowsTheHostUntilItIsUsed(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		containerRepository(h, ".")
		inside := startContainerShell(h)
		inside.expect("cat a; [ -e .git/index ] && [ -e .git/refs/heads/main ] && cd .git", "1")
		h.HostSh("echo user > new; mv new a; git commit -qam user")
		inside.expect("git log --format=%s; cd ..; git status -s", "user\nfirst")
		inside.expect(containerCommit, "user\nb")
		inside.end()
		h.Glassroom("apply").OK()
		if got := h.HostSh("git log --format=%s; git status -s; git fsck --no-dangling"); got != "run\nuser\nfirst\n" {
			h.T.Errorf("the host has %q", got)
		}
	})
}

func TestContainerGitWorksWhileTheHostUsesIt(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		containerRepository(h, ".")
		h.HostSh("git clone -q . ../remote; git -C ../remote -c user.name=T -c user.email=t@t commit -q --allow-empty -m far")
		inside := startContainerShell(h)
		// The run makes and removes these names, which uses up their whiteouts.
		inside.expect(`git switch -qc side; git commit -q --allow-empty -m side; git switch -q main
			git merge -q --no-ff --no-commit side >/dev/null 2>&1; git merge --abort; git branch -qD side`, "")
		parent := "first"
		for _, work := range []string{
			"git gc -q",
			"git switch -qc topic; echo 1 > c; git add c; git commit -qm topic; git switch -q main",
			"git fetch -q ../remote main:far; git rebase -q far topic; git switch -q main",
			"git gc -q; git merge -q --no-ff --no-commit topic",
			"touch .git/index.lock .git/HEAD.lock .git/refs/heads/main.lock",
		} {
			h.HostSh(work)
			inside.expect("git log -p >/dev/null; git branch --format='%(refname)'; "+containerCommit, "refs/heads/main\n"+parent+"\nb")
			parent = "run"
		}
		inside.expect("git fsck --no-dangling; git rev-list --count HEAD", "6")
		inside.end()
	})
}

func TestContainerCopiesGitAtOneMoment(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		containerRepository(h, ".")
		busy := h.Start(h.Command("sh", "-ec", `until [ -e ../stop ]; do echo more >> a; git commit -qam user; echo committed; done`))
		busy.Await("committed")
		// A commit with -a moves the branch and the index under one lock, so they never differ.
		h.Sh("git diff --cached --name-only; git log -1 --format=%s").OK().Prints("user")
		h.Write("../stop", "")
		busy.Wait().OK()
	})
}

func TestContainerGitOutlastsALockThatWasLeft(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		containerRepository(h, ".")
		h.Write(".git/index.lock", "")
		h.Sh(containerCommit).OK().Prints("first\nb")
		if !h.Exists(".git/index.lock") {
			h.T.Error("the host's lock is gone")
		}
	})
}

func TestContainerContinuesWithItsOwnGit(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		containerRepository(h, ".")
		h.Sh("git status -s; git log --format=%s").OK().Prints("first").Omits("changed")
		h.Sh(containerCommit).OK().Prints("first\nb")
		h.HostSh("echo user > c; git add c; git commit -qm user")
		h.Sh(containerCommit, "--continue").OK().Prints("run\nb")
	})
}

func TestContainerRefusesCommitsIfGitCannotBeCopied(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		containerRepository(h, ".")
		h.Must(os.Truncate(h.Write(".git/logs/long", ""), 32<<20))
		result := h.Sh("git log --format=%s; "+containerCommit, h.Policy("limits: {disk: 16MiB}"))
		result.Exits(128).Prints("first").Says("No space left on device")
		h.Sh(containerCommit, h.Policy("limits: {disk: 256MiB}")).OK().Prints("first\nb")
	})
}

func TestContainerCopiesNoGitStateThatItCannotRead(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		containerRepository(h, ".")
		theirs := h.Write(h.Path(".git/logs/theirs"), "SECRET")
		h.Must(os.Chown(theirs, h.UID+7, h.GID+7))
		h.Sh("cat .git/logs/theirs").OK().Prints("SECRET")
		h.Must(os.Chmod(theirs, 0o600))
		h.Sh("cat .git/logs/theirs").Exits(1).Omits("SECRET").Says("Permission denied")
	})
}
