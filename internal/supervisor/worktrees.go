package supervisor

import (
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

const (
	// copyWorktree copies $1 to $2 in the sandbox, or exits with statusNoWorktree.
	copyWorktree     = `test -e "$1/.git" || exit 3; exec cp -a "$1" "$2"`
	statusNoWorktree = 3
	// copyTimeout bounds the copying of all of a run's worktrees.
	copyTimeout = time.Minute
)

// saveWorktrees deals with the git worktrees that the workload has left where
// nothing outlives the sandbox, as in /tmp. If the sandbox can still run a
// command, they are copied to its home. The rest are noted as lost.
func (s *Sandbox) saveWorktrees(canRun bool) {
	if s.workspace.layer == nil {
		return
	}
	home := s.shareAt(s.spec.Root.Home)
	// A command that the policy refuses would be reported as the workload's.
	canRun = canRun && home >= 0 && s.spec.Shares[home].Private && !s.policy.Commands.Restricted()
	deadline := time.Now().Add(copyTimeout)
	for i, dir := range s.workspace.layer.OutsideWorktrees() {
		if slices.ContainsFunc(s.spec.Shares, func(share wall.Share) bool { return subpath.Within(dir, share.Target) }) {
			continue
		}
		worktree := store.Worktree{Path: dir}
		if canRun {
			name := fmt.Sprintf("worktree-%s-%d", s.run.ID, i+1)
			status, err := s.runQuietly(deadline, "sh", "-c", copyWorktree, "sh", dir, path.Join(s.spec.Root.Home, name))
			if err == nil && status == statusNoWorktree {
				continue
			}
			if err == nil && status == 0 {
				worktree.Kept, worktree.Home = name, s.policy.Home
			}
		}
		s.workspace.worktrees = append(s.workspace.worktrees, worktree)
	}
}

// runQuietly runs a command of the supervisor's own in a sandbox whose run has ended.
func (s *Sandbox) runQuietly(deadline time.Time, args ...string) (status int, err error) {
	stream, err := s.session.OpenStream()
	if err != nil {
		return 0, err
	}
	if err := stream.SetDeadline(deadline); err != nil {
		stream.Close()
		return 0, err
	}
	cmd := control.Command{Args: args, Env: s.spec.Root.Env, Dir: "/"}
	process, err := control.Start(stream, cmd, control.Streams{Stdout: io.Discard, Stderr: io.Discard})
	if err != nil {
		return 0, err
	}
	return process.Wait()
}

// reportWorktrees says where the worktrees outside the project now are.
func (s *Sandbox) reportWorktrees() error {
	err := s.workspace.layer.NoteWorktrees(s.workspace.worktrees)
	for _, note := range s.run.WorktreeNotes() {
		s.notice(plain.Line(note))
	}
	return err
}
