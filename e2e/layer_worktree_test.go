//go:build integration

package e2e

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const layerAddWorktree = "set -e; git worktree add -q ../sib; cd ../sib; git commit -q --allow-empty -m box; echo work > draft"

var layerKeptIn = regexp.MustCompile(`its files are kept in (\S+)`)

// layerKept returns the folder that a command names as a worktree's.
func layerKept(h *sandboxtest.Host, r sandboxtest.Result) string {
	h.T.Helper()
	return layerKeptIn.FindStringSubmatch(r.Says("/sib is outside the project", "its files are kept in /").Stderr)[1]
}

// layerInHomeAndTmp runs a test for a project in the home folder, and for one in /tmp.
func layerInHomeAndTmp(t *testing.T, test func(*sandboxtest.Host)) {
	for _, place := range []string{"home", "tmp"} {
		t.Run(place, func(t *testing.T) {
			sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
				if place == "tmp" {
					project, err := os.MkdirTemp("/tmp", "glassroom-project")
					h.Must(err)
					h.T.Cleanup(func() { h.Must(store.RemoveTree(project)) })
					h.Own(project)
					h.Project, h.Cwd = project, project
				}
				reviewRepository(h)
				test(h)
			})
		})
	}
}

func TestLayerKeepsAWorktreeOutsideTheProject(t *testing.T) {
	t.Parallel()
	layerInHomeAndTmp(t, func(h *sandboxtest.Host) {
		layerKept(h, h.Sh(layerAddWorktree).OK().Omits("blocked"))
		kept := layerKept(h, h.Sh("true", "--continue", "--name", "second").OK())
		for _, command := range []string{"diff", "apply", "discard"} {
			if got := layerKept(h, h.Glassroom(command).OK()); got != kept {
				h.T.Errorf("%s names %s, and the run named %s", command, got, kept)
			}
		}
		h.Sh("true").OK()
		h.Glassroom("prune").OK().Says("with the files of a git worktree")
		h.Glassroom("rm", "second").Exits(1).Says("git worktree")
		reviewExpect(h, "git log -1 --format=%s sib; cat "+kept+"/draft", "box\nwork")
		h.Glassroom("rm", "--force", "second").OK()
		reviewExpect(h, "test -e "+kept+" || echo gone", "gone")
	})
}

func TestLayerSaysNothingOfScratchWorktrees(t *testing.T) {
	t.Parallel()
	layerInHomeAndTmp(t, func(h *sandboxtest.Host) {
		h.Sh("set -e; git worktree add -q --detach ../sib; : > ../sib/x; git worktree remove -f ../sib").OK().Omits("worktree").Omits("changed")
		h.Sh("set -e; git worktree add -q --detach ../sib; rm -r ../sib; git worktree add -q --detach inner").OK().Omits("worktree")
	})
}

func TestLayerOfAKilledRunWithAWorktree(t *testing.T) {
	t.Parallel()
	layerInHomeAndTmp(t, func(h *sandboxtest.Host) {
		job := h.StartSh(layerAddWorktree+"; echo up; sleep 600", "--name", "first").Await("up")
		if !strings.HasPrefix(h.Project, h.Home) {
			h.Glassroom("kill", "first").OK()
			job.Wait().Says("what was not committed there is lost")
			h.Glassroom("apply").OK().Says("what was not committed there is lost")
			return
		}
		h.Must(job.Cmd.Process.Signal(syscall.SIGKILL))
		job.Wait()
		reviewExpect(h, "cat "+layerKept(h, h.Glassroom("apply", "--risky").OK())+"/draft", "work")
	})
}
