package e2e

import (
	"encoding/json"
	"flag"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"pgregory.net/rapid"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/workspacetest"
)

func reviewSnapshot(h *sandboxtest.Host, exact bool) workspacetest.Snapshot {
	return workspacetest.Take(h.T, h.Project, exact)
}

func reviewExpect(h *sandboxtest.Host, script, want string) {
	h.T.Helper()
	if got := strings.TrimSpace(h.HostSh(script)); got != want {
		h.T.Fatalf("%s printed\n%s\nwant\n%s", script, got, want)
	}
}

func reviewState(h *sandboxtest.Host, run string, want store.ChangeState) {
	h.T.Helper()
	var info store.Info
	h.Must(json.Unmarshal([]byte(h.Glassroom(strings.Fields("inspect --json "+run)...).OK().Stdout), &info))
	if got := info.Changes.State; got != want {
		h.T.Fatalf("the changes of run %q are %q, want %q", run, got, want)
	}
}

func TestReviewEditApplyAndConflict(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write("f", "0\n")
		for _, n := range []string{"1", "2"} {
			h.Sh("echo " + n + " >> f; mkdir -p d; echo " + n + " > d/new").OK().Says("2 files, not yet applied")
			h.Glassroom("diff").OK().Says("\n+" + n + "\n")
			h.Glassroom("apply").OK()
			reviewState(h, "", store.Applied)
		}
		reviewExpect(h, `cat f; find . ! -user $(id -u) -o ! -group $(id -g)`, "0\n1\n2")

		h.Sh("echo box >> f").OK()
		h.HostSh("echo user >> f")
		h.Glassroom("diff").OK().Says("# conflict: f")
		h.Glassroom("apply").Exits(1).Says("conflict", "f.glassroom-")
		reviewExpect(h, "tail -qn1 f f.glassroom-*", "user\nbox")
	})
}

func TestReviewEqualsDirect(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "5", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			_ = f.Value.Set(value)
		}
	}
	sandboxtest.EachKind(t, func(outer *sandboxtest.Host) {
		rapid.Check(outer.T, func(t *rapid.T) {
			h, direct := sandboxtest.New(outer.T, outer.Kind, false), sandboxtest.New(outer.T, outer.Kind, false)
			script := workspacetest.Script(t)
			h.HostSh(workspacetest.Seed)
			direct.HostSh(workspacetest.Seed + "set +e\n" + script)
			original := reviewSnapshot(h, true)
			h.Sh(script).OK()
			reviewSnapshot(h, true).Expect(t, "after the run", original)
			applied := h.Glassroom("apply").OK()
			reviewSnapshot(h, false).Expect(t, "after apply", reviewSnapshot(direct, false))
			if strings.Contains(applied.Stdout, "applied run") {
				h.Glassroom("undo").OK()
			}
			reviewSnapshot(h, true).Expect(t, "after undo", original)
		})
	})
}

func TestReviewApplyFlagAndContinue(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write("old/f", "old\n")
		h.Sh("echo 1 > a; mv old new; echo kept > ~/note; exit 3", "--apply", "--name=first").Exits(3).Says("not yet applied")
		h.Sh("ls", "--name=aside").OK().Prints("old").Says("has unapplied changes")
		h.Glassroom("diff").OK().Says("changed nothing", "has unapplied changes")
		h.Sh("true", "--continue=first", "--workspace=readonly").Exits(125).Says("has unapplied changes")
		h.Sh("no-such-command", "--continue=first").Exits(127)
		reviewState(h, "first", store.Continued)
		h.Glassroom("apply", "first").Exits(1).Says("took over")

		// The other kind of isolation reads the same layer.
		h.Kind = map[string]string{"gvisor": "container", "container": "gvisor"}[h.Kind]
		h.Sh("echo 2 >> a; cat a new/f ~/note", "--continue", "--apply").OK().Prints("1\n2\nold\nkept").Says("applied run").Omits("not yet")
		reviewExpect(h, "cat a; find . -type f | sort", "1\n2\n./a\n./new/f")
		h.Sh("true", "--apply", "--workspace=readonly").Exits(125).Says("--workspace review")
	})
}

func TestReviewChoosing(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Cwd = h.Mkdir("sub")
	h.Mkdir(".git")
	h.Write(".git/HEAD", "ref: refs/heads/main\n")
	h.Write("sub/package.json", "{}")
	h.Sh("touch a b c d; mkdir -p .vscode node_modules/p; touch .vscode/tasks.json node_modules/p/x; printf '\\033[2Jhi' > \"$(printf 'e\\033[1m')\"", "--name=job").OK().Says("1 held back")

	h.Glassroom("diff", "--color=always").OK().Says(`\x1b[2Jhi`, "# ignored: sub/node_modules/: 1 added", "held back: sub/.vscode/tasks.json").Omits("\x1b[2J")
	h.Glassroom("diff", "--stat", "a").OK().Prints("added    sub/a")
	var report struct {
		Changes []struct{ Path, Held string }
	}
	h.Must(json.Unmarshal([]byte(h.Glassroom("diff", "--json").OK().Stdout), &report))
	if len(report.Changes) != 6 || report.Changes[0].Held == "" {
		t.Fatalf("%+v", report)
	}

	h.Glassroom("apply", "job", "typo").Exits(1).Says("no unapplied change to")
	h.Glassroom("apply", "a").OK()
	ask := func(answers string) sandboxtest.Result {
		cmd := h.CLI("apply", "-i")
		cmd.Stdin = strings.NewReader(answers)
		return h.Start(cmd).Wait()
	}
	ask("y\n").Exits(1).Says("nothing is applied")
	ask("y\nn\nwhat\ny\nq\n").OK()
	reviewExpect(h, "ls -A", "a\nc\nnode_modules\npackage.json")
	h.Glassroom("apply").OK().Says("held back", "--risky")
	reviewState(h, "", store.Unapplied)
	h.Glassroom("apply", "--risky").OK()
	reviewState(h, "", store.Applied)

	h.HostSh("echo mine > b")
	h.Glassroom("undo").Exits(1).Says("sub/b", "--keep-edits")
	h.Glassroom("undo", "--keep-edits").OK()
	reviewExpect(h, "ls -A", "b\npackage.json")
	h.Glassroom("discard").OK()
	reviewState(h, "", store.Discarded)
	h.Glassroom("apply").OK().Says("has been discarded")
}

func TestReviewPagesOnATerminal(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Write("bin/cat", "#!/bin/sh\necho the project ran\n")
	h.Sh(`printf '\033]0;title\007\n' > f`).OK()
	h.Env = append(h.Env, "TERM=xterm", "NO_COLOR=", "PAGER=echo paged; cat", "PATH="+h.Path("bin")+":/usr/bin:/bin")
	terminal, inner, err := pty.Open()
	h.Must(err)
	defer terminal.Close()
	cmd := h.CLI("diff")
	cmd.Stdout = inner
	h.Start(cmd).Wait().OK()
	inner.Close()
	out, _ := io.ReadAll(terminal) // a closed terminal reads as an error
	if text := string(out); !strings.HasPrefix(text, "paged") || !strings.Contains(text, "\x1b[32m+\\x1b]0;title\\a") {
		t.Errorf("the terminal got %q", text)
	}
}

func TestReviewApplySurvivesAKill(t *testing.T) {
	h := sandboxtest.New(t, "container", false)
	h.HostSh("mkdir old; cd old; seq 300 | xargs touch")
	original := reviewSnapshot(h, true)
	h.Sh("rm -r old; mkdir new; cd new; seq 1500 | xargs touch").OK()
	kill := func() {
		job := h.Start(h.CLI("apply"))
		for !h.Exists("new") {
			if job.Stdout.String()+job.Stderr.String() != "" {
				t.Fatal(job.Wait())
			}
		}
		h.Must(job.Cmd.Process.Signal(syscall.SIGKILL))
		job.Wait()
	}
	kill()
	h.Glassroom("undo").OK()
	reviewSnapshot(h, true).Expect(t, "after undo", original)
	kill()
	h.Glassroom("apply").OK()
	reviewExpect(h, "ls -A; ls -A new | wc -l", "new\n1500")
}

func TestReviewThroughLinks(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write(h.Home+"/hooks/pre-commit", "SECRET")
		h.Write(".git/HEAD", "ref: refs/heads/main\n")
		h.HostSh("ln -s ~/hooks .git/hooks; ln -s nowhere dangling; ln -s $PWD ~/door")
		h.Cwd = h.Home + "/door"
		h.Env = append(h.Env, "PWD="+h.Cwd)
		h.Sh("cat .git/hooks/pre-commit; readlink dangling; echo x > made").OK().Prints("nowhere").Omits("SECRET")
		h.Glassroom("apply", "made").OK()
		reviewExpect(h, "cat made", "x")
	})
}

func TestReviewKeepsTheGroupOfAFile(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a test's user a second group")
	}
	// A rootless kernel overlay cannot copy a file of an unmapped group.
	h := sandboxtest.New(t, "gvisor", false)
	h.Must(os.Chown(h.Write("team/f", "a\n"), h.UID, sandboxtest.OtherGroup))
	h.Must(os.Chown(h.Path("team"), h.UID, sandboxtest.OtherGroup))
	h.HostSh("chmod g+s team")
	h.Sh("echo b >> team/f; echo c > team/new", "--apply").OK()
	reviewExpect(h, "cat team/f; stat -c '%g %a' team team/f team/new", "a\nb\n54322 2755\n54322 644\n54322 644")
}

func TestReviewLeavesHiddenFiles(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write("app/.env", "SECRET")
		h.Write("app/plain", "visible")
		h.Write("gone/.env", "SECRET")
		h.Write("gone/plain", "visible")
		h.Sh("cat app/.env; ln app/.env hard; ln -s app/.env soft; cat hard soft; mv app moved; rm -rf gone; cat moved/.env; cat */plain").
			Says("visible").Omits("SECRET")
		h.Glassroom("diff").OK().Omits("SECRET")
		h.Glassroom("apply", "--risky").OK()
		reviewExpect(h, "grep -rl SECRET . | sort; test ! -e gone/plain", "./app/.env\n./gone/.env")
	})
}

func TestReviewDirectMode(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write(".git/HEAD", "ref: refs/heads/main\n")
		h.Write(".git/config", "")
		h.Mkdir(".git/hooks")
		h.Write("sub/.vscode/tasks.json", "{}")
		h.Sh(`echo x > .git/hooks/pre-commit; echo x > .git/config; echo x > sub/.vscode/tasks.json; mv .git aside
			mkdir -p new/.git/hooks; echo x > new/.git/hooks/post-checkout; echo x > .mcp.json; echo x > plain`, "--workspace=direct").
			OK().Says("check " + h.Path("new/.git/hooks/post-checkout"))
		reviewExpect(h, "cat plain .git/config sub/.vscode/tasks.json; ls .git/hooks; test ! -e aside", "x\n{}")
		// Only a file server can refuse a name that does not exist yet.
		if h.Exists(".mcp.json") != (h.Kind == "container") {
			h.T.Errorf(".mcp.json exists: %v", h.Exists(".mcp.json"))
		}
	})
}
