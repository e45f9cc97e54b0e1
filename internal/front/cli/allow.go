package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/presets"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// viaCommand is how the record says that the user steered a run from here.
const viaCommand = "on the command line"

// grantCommand is allow or deny.
type grantCommand struct {
	ask  func(glassroom.State, context.Context, string, glassroom.Grant) error
	edit func(*policyEdit, glassroom.Grant) error
	done string

	use  []string
	save bool
}

func allowCommand() *cobra.Command {
	g := &grantCommand{ask: glassroom.State.Allow, edit: (*policyEdit).allow, done: "can now reach"}
	return g.register(&cobra.Command{
		Use:   "allow [RUN] HOST[:PORT]...",
		Short: "Let a running sandbox reach a host",
		Long: `Let a running sandbox reach a host, at once and until the run ends. Without a port,
that is 80 and 443. "glassroom deny" takes it back.`,
		Example: "  glassroom allow docs.example.com\n  glassroom allow --use npm --save",
	})
}

func denyCommand() *cobra.Command {
	g := &grantCommand{ask: glassroom.State.Deny, edit: (*policyEdit).deny, done: "can no longer reach"}
	return g.register(&cobra.Command{
		Use:   "deny [RUN] HOST[:PORT]...",
		Short: "Keep a running sandbox from a host, and cut its connections to it",
	})
}

func (g *grantCommand) register(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringSliceVar(&g.use, "use", nil, "the hosts of a `PRESET`, such as npm")
	cmd.Flags().BoolVar(&g.save, "save", false, "write it to the policy too, for later runs")
	_ = cmd.RegisterFlagCompletionFunc("use", cobra.FixedCompletions(presets.Names(), cobra.ShellCompDirectiveNoFileComp))
	cmd.ValidArgsFunction, cmd.RunE = completeRun, g.run
	return cmd
}

func (g *grantCommand) run(cmd *cobra.Command, args []string) error {
	ref, grant, err := g.read(cmd, args)
	if err != nil {
		return err
	}
	run, err := chooseLiveRun(cmd, ref)
	if err != nil && (!g.save || ref != "" || !errors.Is(err, glassroom.ErrNotFound)) {
		return err
	}
	live := run != nil && run.Info().State.Live()
	if !live && !g.save {
		return fmt.Errorf("run %s has ended; --save writes this to the policy, for the next run", run.ID)
	}
	var edit *policyEdit
	if g.save {
		if edit, err = openPolicyEdit(run); err == nil {
			err = g.edit(edit, grant)
		}
		if err != nil {
			return fmt.Errorf("--save: %w", err)
		}
	}
	if live {
		if err := g.ask(stateOf(run, nil), cmd.Context(), run.ID, grant); err != nil {
			return err
		}
		g.report(cmd, run, grant)
	}
	if edit == nil {
		return nil
	}
	return edit.write(cmd)
}

// read takes the first word for a run if it is a whole id or name, or could be no host that has a dot or a port.
func (g *grantCommand) read(cmd *cobra.Command, args []string) (ref string, grant glassroom.Grant, err error) {
	if len(args) > 0 {
		named, err := openRun(args[0])
		isRun := err == nil && (args[0] == named.ID || args[0] == named.Info().Name)
		if isRun || len(args)+len(g.use) > 1 && !strings.ContainsAny(args[0], ".:*") {
			ref, args = args[0], args[1:]
		}
	}
	if len(args)+len(g.use) == 0 {
		return "", grant, fmt.Errorf("no host given; usage: glassroom %s", cmd.Use)
	}
	grant = glassroom.Grant{Environ: os.Environ()}
	for _, host := range strings.Split(strings.Join(args, ","), ",") {
		if host == "" {
			continue
		}
		rule, err := policy.ParseHostRule(host)
		if err != nil {
			return "", grant, err
		}
		addOnce(&grant.Hosts, rule.Target())
	}
	for _, name := range g.use {
		preset, err := presets.Find(strings.ToLower(strings.TrimSpace(name)))
		if err != nil {
			return "", grant, err
		}
		addOnce(&grant.Use, preset.Name)
	}
	return ref, grant, nil
}

func (g *grantCommand) report(cmd *cobra.Command, run *store.Run, grant glassroom.Grant) {
	names := slices.Clone(grant.Hosts)
	for _, preset := range grant.Use {
		names = append(names, "the hosts of the preset "+preset)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "glassroom: run %s %s %s\n", run.ID, g.done, plain.Line(strings.Join(names, ", ")))
	if len(grant.Use) > 0 && cmd.Name() == "allow" {
		fmt.Fprintln(cmd.OutOrStdout(), "Package managers and git find their settings. For a tool that needs a variable, "+
			"such as a token, run `. /tmp/glassroom/env` inside first.")
	}
}
