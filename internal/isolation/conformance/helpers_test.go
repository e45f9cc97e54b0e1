package conformance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// ownHelpers has the host unpack its own, and returns their folder.
func ownHelpers(h *host) string {
	folder := h.State + "/helpers"
	h.Must(os.Remove(folder))
	return folder
}

// describeHelpers gives what changes when one of them is written, or unpacked again.
func describeHelpers(h *host) (paths []string, description string) {
	h.T.Helper()
	paths, _ = filepath.Glob(h.State + "/helpers/*/*")
	for _, path := range paths {
		var stat unix.Stat_t
		h.Must(unix.Stat(path, &stat))
		description += fmt.Sprintln(path, stat.Ino, stat.Mode, stat.Size, stat.Mtim)
	}
	if len(paths) == 0 {
		h.T.Fatal("no helper was unpacked")
	}
	return paths, description
}

func TestHelpersAreOutOfReach(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		folder := ownHelpers(h)
		h.Sh("true").OK()
		paths, before := describeHelpers(h)
		if h.Kind == "container" { // where it would be the host's very file
			h.Glassroom("run", "-q", "--", "/proc/self/exe", "--help").Exits(126)
		}
		h.Sh("true", "--rw", folder).Exits(125).Says("state folder")
		h.Sh("true", "--rw", h.Dir).Exits(125).Says("state folder")
		h.Sh("for f in own /proc/1/exe "+strings.Join(paths, " ")+"; do $A write $f; $A chmod $f; done", withAttempt(h, "--ro", h.Dir)...).
			Prints("ok\nok\nEACCES\nEACCES\n" + strings.Repeat(stateRefusal(h)+"\n", 2*len(paths)))
		if _, after := describeHelpers(h); after != before {
			h.T.Fatalf("they were\n%sand are\n%s", before, after)
		}
	})
}

// A kernel that has been taken over has the id of the file's owner.
func TestTheKernelCannotChangeTheGuestInit(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	ownHelpers(h)
	job := h.StartSh("echo ready; sleep 600").Await("ready")
	paths, _ := describeHelpers(h)
	found := 0
	for _, path := range paths {
		program, err := os.Stat(path)
		if h.Must(err); filepath.Base(path) != "glassroom-guest" {
			continue
		}
		h.Must(os.Chmod(path, program.Mode()))
		for _, pid := range jail.Descendants(job.Cmd.Process.Pid) {
			descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
			for _, descriptor := range descriptors {
				if info, err := os.Stat(descriptor); err != nil || !os.SameFile(info, program) {
					continue
				}
				if found++; !errors.Is(os.Chmod(descriptor, program.Mode()), unix.EROFS) {
					t.Errorf("%s is not on a read-only mount", descriptor)
				}
			}
		}
	}
	if found == 0 {
		t.Fatal("no process has the guest init open")
	}
}

func TestHelpersAreUnpackedAgainIfDamaged(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	folder := ownHelpers(h)
	// Runs that race all unpack them.
	for _, job := range []*sandboxtest.Job{h.StartSh("echo a"), h.StartSh("echo a"), h.StartSh("echo a")} {
		job.Wait().OK().Prints("a")
	}
	paths, _ := describeHelpers(h)
	h.Must(errors.Join(os.Chmod(paths[0], 0o755), os.Truncate(paths[0], 100), os.Chmod(paths[0], 0o555), os.Chmod(paths[1], 0o444), os.Remove(paths[2])))
	old, recent := h.Mkdir(folder+"/old"), h.Mkdir(folder+"/recent")
	h.Must(os.Chtimes(old, time.Time{}, time.Now().AddDate(0, 0, -2)))
	h.Sh("echo b").OK().Prints("b")
	if h.Exists(old) || !h.Exists(recent) {
		t.Errorf("another version's folder is left: after two days %v, on the same day %v", h.Exists(old), h.Exists(recent))
	}
}

func TestAStateFolderWhereNothingMayRun(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	ownHelpers(h)
	const script = `mount -t tmpfs -o noexec,mode=700 none "$GLASSROOM_HOME" && "$0" run -q -- echo ran && test ! -e "$GLASSROOM_HOME/helpers"`
	h.Start(h.Command("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, sandboxtest.Binary(t))).Wait().OK().Prints("ran")
}
