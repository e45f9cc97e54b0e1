package supervisor

import (
	"errors"
	"fmt"
	"path"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type workspacePart struct {
	layer *workspace.Workspace // nil unless the mode is review
	// changes is what the layer had at the end, for finishRun to note.
	changes store.Changes
	// worktrees are those that the workload left outside every share.
	worktrees []store.Worktree
	// aboutCommits are the notices for a run that makes commits.
	aboutCommits []string
}

// openWorkspace adds the workspace to s.spec.Shares, with the git folder that
// it needs from outside itself.
func (s *Sandbox) openWorkspace() error {
	settings := s.policy.Workspace
	var roots []string
	if s.project() != "" {
		if err := s.refuseCredentialsFolder(); err != nil {
			return err
		}
		found, warning, err := workspace.Roots(s.project())
		if err != nil {
			return err
		}
		if roots = found; warning != "" {
			s.notice(plain.Line(warning))
		}
	}
	options := workspace.Options{Hide: settings.Hide, Show: settings.Show, Home: s.spec.Root.Home}
	if settings.Mode == policy.WorkspaceReview {
		options.Roots = roots
	}
	if err := s.openLayer(options); err != nil {
		return err
	}
	for i, root := range roots {
		share := wall.Share{Source: root, Target: root}
		if i == 0 {
			share.Target = s.project()
		}
		switch settings.Mode {
		case policy.WorkspaceDirect:
			share.Mode, share.Guard = wall.WriteThrough, new(workspace.DirectGuard(root))
			s.onClose(func() error { s.reportDirect(root); return nil })
		case policy.WorkspaceReview:
			share.Mode, share.Layer = wall.CopyOnWrite, path.Dir(s.workspace.layer.Roots()[i].Upper)
		}
		s.spec.Shares = append(s.spec.Shares, share)
	}
	if len(roots) > 0 {
		s.noticeUnapplied()
	}
	return nil
}

// openLayer makes the layer, if there are roots, or takes over that of the run
// to continue.
func (s *Sandbox) openLayer(options workspace.Options) (err error) {
	switch {
	case s.config.Continue != "":
		err = s.continueRun(options)
	case len(options.Roots) > 0:
		s.workspace.layer, err = workspace.Create(s.run, options)
	}
	if s.workspace.layer != nil {
		s.onClose(s.closeLayer)
		s.onClose(s.reportWorktrees)
		err = errors.Join(err, s.trackProject())
	}
	return err
}

func (s *Sandbox) continueRun(options workspace.Options) error {
	earlier, err := s.store.Resolve(s.config.Continue, s.config.Dir)
	if err == nil {
		err = s.checkProjectOf(earlier)
	}
	if err == nil && s.config.Checkpoint != nil {
		s.workspace.layer, err = workspace.Branch(s.run, earlier, *s.config.Checkpoint, options)
	} else if err == nil {
		s.workspace.layer, err = workspace.Continue(s.run, earlier, options)
	}
	if err != nil {
		return fmt.Errorf("--continue: %w", err)
	}
	return s.run.Update(func(info *store.Info) { info.Continues = earlier.ID })
}

func (s *Sandbox) closeLayer() error {
	summary, err := s.workspace.layer.Finish()
	if err != nil {
		// With no state noted, whatever is in the layer counts as unapplied.
		s.notice(plain.Line(err.Error()))
		return nil
	}
	s.result.Changed, s.result.Deleted, s.result.HeldBack, s.result.Repos = summary.Changed, summary.Deleted, summary.Held, summary.Repos
	if summary.Repos > 0 {
		s.reportCommits()
	}
	if s.workspace.changes, err = s.workspace.layer.Changes(summary); err != nil {
		s.workspace.changes = store.Changes{} // as above
		s.notice(plain.Line(err.Error()))
	}
	return nil
}

// reportDirect names what the run wrote that could run on the host later.
func (s *Sandbox) reportDirect(root string) {
	const most = 10
	written, err := workspace.DirectReport(root, s.run.Info().Started)
	s.warn(err)
	for _, n := range written[:min(len(written), most)] {
		s.notice(plain.Line(fmt.Sprintf("check %s, which changed during the run: %s", path.Join(root, n.Path), n.Why)))
	}
	if len(written) > most {
		s.notice(fmt.Sprintf("%d more files that could run on this machine changed during the run", len(written)-most))
	}
}
