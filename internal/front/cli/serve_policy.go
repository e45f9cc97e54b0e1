package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// registerServed is register for a server or a template.
func (f *policyFlags) registerServed(cmd *cobra.Command) {
	f.register(cmd)
	flags := cmd.Flags()
	flags.Lookup("policy").Usage = "policy `FILE`"
	flags.Lookup("isolation").Usage = "`KIND` of isolation: gvisor or microvm (untested on KVM)"
	flags.Lookup("user").Usage = "highest `USER` in a sandbox: root (the default), or default for no root and no sudo"
	flags.Lookup("root").Usage = "`MODE` of the root file system: ephemeral (the default) or readonly"
	flags.Lookup("timeout").Usage = "let a sandbox run for at most `TIME` at a stretch (default 24h)"
	for _, name := range []string{"publish", "home", "cache", "workspace"} {
		flags.Lookup(name).Hidden = true // each is refused, with the reason
	}
}

// resolveServed is resolve with a server's defaults: no file but a named one,
// no workspace, and root in a throw-away root.
func (f *policyFlags) resolveServed(cmd *cobra.Command) (*policy.Policy, error) {
	at, err := findPlace()
	if err != nil {
		return nil, err
	}
	var file *policyFile
	if cmd.Flags().Changed("policy") {
		if file, err = at.openPolicy(f.file); err != nil {
			return nil, err
		}
		f.used = file.path
	}
	p, err := f.merge(cmd, at, file)
	if err != nil {
		return nil, err
	}
	flagged := *p
	templates.SetDefaults(p)
	if f.root != "" {
		p.Filesystem.Root = flagged.Filesystem.Root
	}
	if f.user != "" {
		p.User = flagged.User
	}
	if f.timeout != "" {
		p.Limits.Time = flagged.Limits.Time
	}
	if p.Workspace.Path == "" {
		if f.workspace != "" && !strings.EqualFold(f.workspace, string(policy.WorkspaceNone)) {
			return nil, errors.New("--workspace: a server has no project folder; share one with --ro or --rw, or with workspace.path in a policy")
		}
		p.Workspace.Mode = policy.WorkspaceNone
	}
	if err := templates.Check(p); err != nil {
		return nil, err
	}
	return p, at.finish(cmd.Context(), p)
}
