package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// suitImage is for a run with no command. It gives the image's own what that has in Docker, root and a
// root file system that it can write, unless the flags or the policy's file have chosen otherwise.
func (f *policyFlags) suitImage(cmd *cobra.Command, p *policy.Policy) error {
	if p.Image == policy.HostImage || p.Isolation == policy.Wasm {
		return fmt.Errorf("no command given; usage: glassroom %s", cmd.Use)
	}
	var obstacle string
	switch {
	case p.Isolation == policy.Container:
		obstacle = "isolation: container has only one user; use --isolation gvisor"
		if f.isolation == "" && !p.IsInFile("isolation") {
			obstacle = fmt.Sprintf("the level %s uses isolation: container, which has only one user; use --isolation gvisor", p.Level)
		}
	case p.Filesystem.NoExec:
		obstacle = "filesystem.noexec forbids running what the sandbox has written; set it to false"
		if !p.IsInFile("filesystem.noexec") {
			obstacle = fmt.Sprintf("the level %s forbids running what the sandbox has written (filesystem.noexec); use --level standard", p.Level)
		}
	}
	if f.user == "" && !p.IsInFile("user") {
		if obstacle != "" {
			return fmt.Errorf("an image's own command runs as root, in a root that it can write, but %s, "+
				"or try it without those with --user default", obstacle)
		}
		p.User = policy.UserRoot
	}
	if f.root == "" && !p.IsInFile("filesystem.root") && obstacle == "" {
		p.Filesystem.Root = policy.RootEphemeral
	}
	return nil
}

// allowsImageAsIs reports whether a policy leaves room for glassroom.Config.ImageAsIs.
func allowsImageAsIs(p *policy.Policy) bool {
	return p.User == policy.UserRoot && p.Filesystem.Root == policy.RootEphemeral && !p.Filesystem.NoExec
}
