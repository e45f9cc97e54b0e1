package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/front/builder"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates/stock"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type templateBuildOptions struct {
	buildOptions
	stock stock.Options
	print bool
}

func templateBuildCommand() *cobra.Command {
	var o templateBuildOptions
	cmd := &cobra.Command{
		Use:   "build " + strings.Join(stock.Names, "|") + " [flags]",
		Short: "Build a template that ships with Glassroom",
		Long: `Build the image glassroom-NAME, and make it the template NAME, which has the server's policy.

The build may download from Debian's mirror, and nothing else. Policy flags add to that,
for the build alone.`,
		Example:   "  glassroom template build desktop\n  glassroom template build code-interpreter-v1 --mirror https://apt.example.com",
		Args:      cobra.ExactArgs(1),
		ValidArgs: stock.Names,
		RunE:      o.run,
	}
	o.policy.register(cmd)
	flags := cmd.Flags()
	for name := range notForBuilds {
		flags.Lookup(name).Hidden = true
	}
	flags.Lookup("policy").Usage = "policy `FILE` of the build"
	flags.Lookup("isolation").Usage = "`KIND` of isolation: gvisor or microvm"
	flags.Lookup("timeout").Usage = "end each step after `TIME`, such as 10m"
	flags.StringVar(&o.stock.Base, "base", "", "start from another `IMAGE` of Debian")
	flags.StringVar(&o.stock.Mirror, "mirror", "", "get packages from `URL`/debian and URL/debian-security, in place of deb.debian.org")
	flags.BoolVar(&o.print, "print", false, "print the Dockerfile, and build nothing")
	flags.BoolVar(&o.noCache, "no-cache", false, "make every step afresh, and so get newer packages")
	flags.BoolVarP(&o.quiet, "quiet", "q", false, "print no steps, and the output only of one that fails")
	return cmd
}

func (o *templateBuildOptions) run(cmd *cobra.Command, args []string) error {
	recipe, err := stock.Find(args[0], o.stock)
	if err != nil {
		return err
	}
	if o.print {
		_, err := fmt.Fprint(cmd.OutOrStdout(), recipe.Dockerfile)
		return err
	}
	if cmd.Flags().Changed("image") {
		return errors.New("--image is not for a build; name the image to start from with --base")
	}
	o.name = recipe.Image
	if err := o.check(cmd); err != nil {
		return err
	}
	st, err := openStore()
	if err != nil {
		return err
	}
	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	if err := o.build(ctx, cmd, recipe); err != nil && ctx.Err() != nil {
		return errors.New("interrupted; the template is as it was")
	} else if err != nil {
		return err
	}
	return storeTemplate(cmd, st, templates.Template{Name: args[0], Image: recipe.Image})
}

func (o *templateBuildOptions) build(ctx context.Context, cmd *cobra.Command, recipe stock.Recipe) error {
	p, err := o.stockPolicy(cmd, recipe)
	if err != nil {
		return err
	}
	empty, err := os.MkdirTemp("", "glassroom-context-")
	if err != nil {
		return err
	}
	defer os.Remove(empty)
	display := &buildDisplay{out: cmd.ErrOrStderr(), quiet: o.quiet, policy: p}
	opts := builder.Options{
		Context: empty, Dockerfile: []byte(recipe.Dockerfile), Name: recipe.Image, Scope: "stock templates", NoCache: o.noCache,
		Progress: display.show,
	}
	if err := describeCaller(&opts.Sandbox); err != nil {
		return err
	}
	opts.Sandbox.Policy, opts.Sandbox.PolicyFile = p, o.policy.used
	_, err = builder.Build(ctx, opts)
	display.end(ctx, err)
	return err
}

// stockPolicy reads no file but a named one, as the build belongs to no project.
func (o *templateBuildOptions) stockPolicy(cmd *cobra.Command, recipe stock.Recipe) (*policy.Policy, error) {
	at, err := findPlace()
	if err != nil {
		return nil, err
	}
	var file *policyFile
	if cmd.Flags().Changed("policy") {
		if file, err = at.openPolicy(o.policy.file); err != nil {
			return nil, err
		}
		o.policy.used = file.path
	}
	p, err := o.policy.merge(cmd, at, file)
	if err != nil {
		return nil, err
	}
	p.Workspace.Mode = policy.WorkspaceNone
	// Our rule has requests, so it would narrow one of the user's for the same host.
	if !slices.ContainsFunc(p.Network.Allow, func(own policy.HostRule) bool { return own.Target() == recipe.Allow.Target() }) {
		p.Network.Allow = append(p.Network.Allow, recipe.Allow)
	}
	return p, at.finish(cmd.Context(), p)
}
