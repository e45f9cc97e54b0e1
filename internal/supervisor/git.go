package supervisor

import (
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitsettings"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// planGit carries the caller's git settings in. It follows the steps that decide
// which programs the sandbox has, and precedes the gateway, whose settings must
// win. A server's sandbox is someone else's, and gets none. Nor does a build's.
func (s *Sandbox) planGit() error {
	if s.config.Daemon || s.config.Build != nil {
		return nil
	}
	host := gitsettings.Host{
		Env: s.config.Environ, Project: s.policy.Workspace.Path, Writable: []string{s.store.Dir()},
		HasSecret: func(text string) bool { return s.scrub(text) != text },
	}
	for _, share := range s.spec.Shares {
		if share.Mode != wall.ReadOnly {
			host.Writable = append(host.Writable, share.Source)
		}
	}
	report := gitsettings.Carry(host, &s.spec.Root, s.sharedBinds())
	for _, text := range report.Warnings {
		s.notice(plain.Line(text))
	}
	s.workspace.aboutCommits = report.AboutCommits
	if s.policy.Workspace.Mode == policy.WorkspaceDirect && len(report.AboutCommits) > 0 {
		before := gitsettings.HeadMoved(s.project())
		s.onClose(func() error {
			if !gitsettings.HeadMoved(s.project()).Equal(before) {
				s.reportCommits()
			}
			return nil
		})
	}
	return nil
}

// reportCommits says how the run's commits differ from those made on the host.
func (s *Sandbox) reportCommits() {
	for _, text := range s.workspace.aboutCommits {
		s.notice(plain.Line(text))
	}
}
