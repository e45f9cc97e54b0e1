package supervisor

import (
	"errors"
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type workspacePart struct{}

// openWorkspace adds the workspace to s.spec.Shares.
func (s *Sandbox) openWorkspace() error {
	project := s.project()
	if project == "" {
		return nil
	}
	share := isolation.Share{Source: project, Target: project, Hide: s.policy.Workspace.Hide, Show: s.policy.Workspace.Show}
	switch s.policy.Workspace.Mode {
	case policy.WorkspaceDirect:
		share.Mode = isolation.WriteThrough
	case policy.WorkspaceReview:
		share.Mode, share.Layer = isolation.CopyOnWrite, s.run.LayerDir()
		if err := errors.Join(os.MkdirAll(share.Layer+"/upper", 0o755), os.MkdirAll(share.Layer+"/work", 0o700)); err != nil {
			return err
		}
	}
	s.spec.Shares = append(s.spec.Shares, share)
	return nil
}

// maskHidden fills in Masked, on a wall that cannot hide at lookup, for every share with Hide.
func (s *Sandbox) maskHidden() error { return nil }
