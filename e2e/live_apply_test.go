package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// liveRepository has the files a and b, of twenty numbered lines each, and the folder d.
func liveRepository(h *sandboxtest.Host) {
	h.Write(h.Home+"/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
	h.HostSh("git init -qb main; mkdir d; for f in a b d/e; do seq 20 > $f; done; git add .; git commit -qm first")
}

func TestApplyTwiceBesideALiveRun(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		liveRepository(h)
		run := h.StartLive("day")
		h.Glassroom("apply").OK().Says("has changed nothing so far")
		run.Sh("sed -i 1s/$/-agent/ a; echo one > new; echo gone > brief; rm b").OK()
		h.Sh("true").OK() // a short run since is not the one meant
		h.HostSh("sed -i 10s/$/-user/ a")
		h.Glassroom("apply").OK().Says("3 files, 1 deleted", "merged")
		reviewExpect(h, "grep -h -- - a; cat new; ls | xargs", "1-agent\n10-user\none\na brief d new")
		h.Glassroom("diff").OK().Prints("").Says("nothing since it was last applied")

		// What the user does to applied files is no change of the run's, and on gvisor the run sees it.
		h.HostSh("sed -i 15s/$/-user/ a; echo mine > b")
		h.Glassroom("diff").OK().Prints("")
		if run.Sh("cat b").OK().Prints("mine"); h.Kind == "gvisor" {
			run.Sh("grep -- - a").OK().Prints("1-agent\n10-user\n15-user")
		}
		run.Sh("sed -i 1s/$/-again/ a; echo two >> new; rm brief").OK()
		h.Glassroom("diff").OK().Says("+1-agent-again", "+two").Omits("user\n-").Omits("+one")
		h.Glassroom("apply").OK().Says("2 files, 1 deleted", "--last` reverses it")
		reviewExpect(h, "grep -h -- - a; cat new b; ls | xargs", "1-agent-again\n10-user\n15-user\none\ntwo\nmine\na b d new")

		h.Glassroom("undo", "--last").OK()
		reviewExpect(h, "grep -h -- - a; cat new brief", "1-agent\n10-user\n15-user\none\ngone")
		run.Sh("head -1 a; cat new; test ! -e brief").OK().Prints("1-agent-again\none\ntwo")
		run.End().OK().Says("2 files, 1 deleted, not yet applied")
		h.Glassroom("apply", "day").OK()
		reviewExpect(h, "grep -h -- - a; cat new", "1-agent-again\n10-user\n15-user\none\ntwo")
		if got := steerings(h, "day"); len(got) != 3 || !strings.HasPrefix(got[0], "apply ") || !strings.HasPrefix(got[2], "undo ") {
			h.T.Errorf("the record has %q", got)
		}
	})
}

func TestUndoAfterTheEndGivesBackWhatWasAppliedLive(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		liveRepository(h)
		run := h.StartLive("day")
		run.Sh("echo one > new; mv d moved; git add -A; git commit -qm agent").OK()
		h.Glassroom("apply").OK().Says("1 commit")
		run.Sh("echo two >> new").OK()
		h.Glassroom("apply").OK()
		run.End().OK().Omits("not yet applied")
		h.Glassroom("ls").OK().Says("applied").Omits("unapplied")
		h.Glassroom("undo").OK()
		reviewExpect(h, "git log --format=%s; git status -s; ls | xargs", "first\na b d")
		h.Glassroom("apply").OK().Says("1 commit").Omits("conflict")
		reviewExpect(h, "git fsck --strict; git log --format=%s; git status -s; cat new; ls | xargs", "agent\nfirst\n M new\none\ntwo\na b moved new")
	})
}

func TestLiveApplyPutsEachCommitOnTopOnce(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		liveRepository(h)
		run := h.StartLive("day")
		run.Sh("sed -i 1s/$/-agent/ a; git commit -qam agent1").OK()
		h.HostSh("sed -i 1s/$/-user/ b; git commit -qam user1")
		h.Glassroom("apply").OK().Says("on top of yours")
		h.HostSh("sed -i 9s/$/-user/ a; git commit -qam user2")
		if h.Kind == "gvisor" {
			run.Sh("git status -s; git log --format=%s | xargs").OK().Prints("user2 agent1 user1 first")
		}
		run.Sh("sed -i 20s/$/-agent/ a; git commit -qm agent2 a").OK()
		h.Glassroom("apply").OK().Says("1 commit")
		const state = "git fsck --strict --no-dangling; git status -s; git log --format=%s | xargs; grep -h -- - a b | xargs"
		const both = "agent2 user2 agent1 user1 first\n1-agent 9-user 20-agent 1-user"
		reviewExpect(h, state, both)
		h.Glassroom("undo", "--last").OK()
		reviewExpect(h, state, "user2 agent1 user1 first\n1-agent 9-user 1-user")
		run.Sh("git fsck --no-dangling; git log -1 --format=%s; tail -1 a").OK().Prints("agent2\n20-agent")
		h.Glassroom("apply").OK()
		reviewExpect(h, state, both)
		run.End().OK().Omits("not yet applied")
	})
}

func TestLiveApplyLeavesAnotherCheckoutAlone(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		liveRepository(h)
		run := h.StartLive("day")
		run.Sh("echo one > new; git add new; git commit -qm agent1").OK()
		h.HostSh("git switch -qc hotfix")
		h.Glassroom("apply").Exits(1).Says("git switch main")
		run.Sh("echo two >> new; git status -sb").OK().Prints("## main\n M new")
		h.Glassroom("apply").Exits(1).Says("you have yet to merge")
		reviewExpect(h, "git status -sb; git log --format=%s main", "## hotfix\nagent1\nfirst")
		h.HostSh("git switch -q main")
		h.Glassroom("apply").OK()
		reviewExpect(h, "cat new; git status -sb", "one\ntwo\n## main\n M new")
		run.End().OK().Omits("not yet applied")
	})
}

func TestLiveApplyReportsAConflictOnce(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		liveRepository(h)
		run := h.StartLive("day")
		run.Sh("sed -i 1s/$/-agent/ a; echo KEY=own > .env; mkdir .vscode; echo {} > .vscode/tasks.json").OK()
		h.HostSh("sed -i 1s/$/-user/ a")
		h.Glassroom("apply").Exits(1).Says("conflict", "held back")
		run.Sh("head -1 a; echo new > new").OK().Prints("1-agent")
		h.Glassroom("apply").OK().Says("1 file", "held back").Omits("conflict")
		h.Glassroom("apply", "--markers", "--risky").Exits(1).Says("it has conflict markers now")
		reviewExpect(h, "grep -c '^<<<' a; ls -A | xargs", "1\n.env .git .vscode a b d new")
		// Its own file is one that the project hides now.
		run.Sh("cat .env; echo newer > new").OK().Prints("KEY=own")
		h.Glassroom("apply").OK().Says("1 file").Omits("refused")
		run.End().OK()
	})
}

func TestLiveApplyTakesOneMomentAndKeepsOpenFiles(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		run := h.StartLive("day")
		// A line reaches first before last, and log is never closed.
		writer := run.StartSh(`exec 3> log; mkdir between; for n in $(seq 50); do echo $n > between/$n; done; n=0
			while test ! -e /tmp/stop; do n=$((n+1)); echo $n >> first; echo $n >&3; echo $n >> last; test $n != 1 || echo going; done
			echo end >&3`).Await("going")
		h.Glassroom("apply").OK()
		var first, log, last int
		if _, err := fmt.Sscan(h.HostSh("wc -l < first; wc -l < log; wc -l < last"), &first, &log, &last); err != nil ||
			first < log || log < last || first > last+1 {
			h.T.Errorf("first has %d lines, log %d and last %d (%v)", first, log, last, err)
		}
		run.Sh("touch /tmp/stop").OK()
		writer.Wait().OK()
		h.Glassroom("apply").OK()
		reviewExpect(h, "cmp first last; echo end | cat first - | cmp - log; tail -1 log", "end")

		// A file that is open but quiet must not leave the layer either.
		holder := run.StartSh("exec 3> held; echo one >&3; echo open; until test -e /tmp/go; do sleep 0.05; done; echo two >&3").Await("open")
		h.Glassroom("apply").OK()
		run.Sh("touch /tmp/go").OK()
		holder.Wait().OK()
		run.Sh("cat held").OK().Prints("one\ntwo")
		run.End().OK()
	})
}

// awaitCheckpoint waits for one of the run named day that is newer than after and names a path, and returns its number.
func awaitCheckpoint(h *sandboxtest.Host, after int, path string) (number int) {
	h.T.Helper()
	var list []glassroom.Checkpoint
	if !sandboxtest.Eventually(func() bool {
		h.Must(json.Unmarshal([]byte(h.Glassroom("checkpoints", "day", "--json").OK().Stdout), &list))
		at := slices.IndexFunc(list, func(c glassroom.Checkpoint) bool { return c.Number > after && slices.Contains(c.Paths, path) })
		if at >= 0 {
			number = list[at].Number
		}
		return at >= 0
	}) {
		h.T.Fatalf("no checkpoint after %d has %s: %+v", after, path, list)
	}
	return number
}

func TestRewindABadStep(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		liveRepository(h)
		run := h.StartLive("day")
		const view = "git log --format=%s | xargs; git status -s; ls . d | xargs; head -1 a"
		const good = "good first\n.: a b d new d: e\n1-good"
		run.Sh("sed -i 1s/$/-good/ a; git commit -qam good; echo new > new; echo new >> .git/info/exclude").OK()
		number := fmt.Sprint(awaitCheckpoint(h, 0, "new"))
		// This one keeps a file open and its working folder while both change.
		waiter := run.StartSh("cd d; exec 3< ../a; echo waiting; until test -e /tmp/go; do sleep 0.05; done; head -1 ../a; echo x > x; ls").
			Await("waiting")
		run.Sh("echo bad > a; rm new d/e b; mkdir junk; echo junk > junk/f; git add -A; git commit -qm bad").OK()
		h.Glassroom("diff", "--from", number, "--stat").OK().Says("changed  a  +1 -20", "deleted  d/e", "added    junk/f", "# git: refs/heads/main")
		h.Glassroom("diff", "--to", number).OK().Says("+1-good").Omits("+bad")

		h.Glassroom("rewind", number).OK()
		run.Sh(view).OK().Prints(good)
		run.Sh("touch /tmp/go").OK()
		waiter.Wait().OK().Prints("waiting\n1-good\ne\nx")

		// A second attempt from there leaves the first alone.
		h.Sh(view+"; echo second > a", "--continue=day@"+number, "--name=second").OK().Prints(good)
		run.Sh("rm d/x; " + view).OK().Prints(good)
		h.Glassroom("apply", "day").OK()
		reviewExpect(h, view, good)
		h.Glassroom("rewind", "day", number).Exits(1).Says("--last` takes that back first")
		h.Glassroom("undo", "day").OK()
		h.Glassroom("rewind", "day", "0").OK()
		run.Sh(view).OK().Prints("first\n.: a b d d: e\n1")
		run.End().OK().Omits("not yet applied")

		h.Glassroom("rewind", "day", "99").Exits(1).Says("has no checkpoint 99")
		h.Glassroom("rewind", "day", number).OK()
		h.Glassroom("apply", "day").OK()
		reviewExpect(h, view, good)
		h.Glassroom("log", "day", "--verify").OK()
	})
}

func TestRewindReachesWatchersAndFreesTheQuota(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Write("page", "old")
	run := h.StartLive("day", h.Policy("limits: {disk: 4MiB}"))
	run.Sh("echo changed > page; head -c 3M /dev/zero > big").OK()
	watcher := run.StartSh(`exec python3 -c '
import ctypes, os
fd = ctypes.CDLL(None).inotify_init()
ctypes.CDLL(None).inotify_add_watch(fd, b".", 0x2 | 0x80 | 0x100)
print("watching", flush=True)
while b"page" not in os.read(fd, 4096): pass
print(open("page").read())'`).Await("watching")
	h.Glassroom("rewind", "0").OK()
	watcher.Wait().OK().Prints("watching\nold")
	run.Sh("head -c 3M /dev/zero > again").OK()
	run.Sh("head -c 3M /dev/zero > more").Exits(1).Says("No space left")
	run.End().OK()
}

func TestOldestCheckpointsGiveWayToTheDiskLimit(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	run := h.StartLive("day", h.Policy("limits: {disk: 4MiB}"))
	last := 0
	for range 4 {
		run.Sh("head -c 1200K /dev/urandom > big").OK()
		last = awaitCheckpoint(h, last, "big")
	}
	h.Glassroom("rewind", "1").Exits(1).Says("has no checkpoint 1")
	var kib int
	if _, err := fmt.Sscan(h.HostSh("du -skc "+h.State+"/runs/*/layer "+h.State+"/runs/*/checkpoints | tail -1"), &kib); err != nil || kib > 4<<10 {
		t.Errorf("the layer and its checkpoints take %d KiB (%v)", kib, err)
	}
	h.Glassroom("rewind", fmt.Sprint(last-1)).OK()
	run.End().OK()
	h.Glassroom("discard").OK()
	h.Glassroom("checkpoints").OK().Says("has no checkpoints")
}

func TestLiveApplySurvivesAKill(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.HostSh("mkdir old; cd old; seq 100 | xargs touch")
		original := reviewSnapshot(h, true)
		run := h.StartLive("day")
		run.Sh("rm -r old; mkdir new; cd new; seq 1500 | xargs touch").OK()
		kill := func(victim *sandboxtest.Job) {
			job := h.Start(h.CLI("apply"))
			for !h.Exists("new") {
				if job.Stdout.String()+job.Stderr.String() != "" {
					h.T.Fatal(job.Wait())
				}
			}
			h.Must(cmp.Or(victim, job).Cmd.Process.Kill())
			job.Wait()
		}
		kill(nil)
		run.Sh("echo later > later").OK()
		h.Glassroom("undo").OK()
		reviewSnapshot(h, true).Expect(h.T, "after undo", original)
		kill(nil)
		h.Glassroom("apply").OK()
		reviewExpect(h, "ls -A; ls -A new | wc -l", "later\nnew\n1500")
		run.Sh("ls -A; ls -A new | wc -l").OK().Prints("later\nnew\n1500")

		h.Glassroom("undo").OK()
		kill(run.Job)
		run.Wait()
		h.Glassroom("apply").OK()
		reviewExpect(h, "ls -A; ls -A new | wc -l", "later\nnew\n1500")
		h.Glassroom("undo").OK()
		reviewSnapshot(h, true).Expect(h.T, "after the last undo", original)
	})
}
