package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func templateCommand() *cobra.Command {
	return commandGroup("template", "Manage the templates of `glassroom serve`",
		templateCreateCommand(), templateBuildCommand(), templateListCommand(), templateRemoveCommand())
}

func templateCreateCommand() *cobra.Command {
	var t templates.Template
	var flags policyFlags
	cmd := &cobra.Command{
		Use:   "create NAME [flags]",
		Short: "Name an image, a policy, and start and ready commands",
		Long: "Name an image, a policy, and start and ready commands. It replaces a template of that name.\n" +
			"With no policy file or flag but --image, the template has the server's policy. With one, it has\n" +
			"that policy alone, and the server refuses it if it allows more than the server's own.",
		Example: "  glassroom template create web --image node:22 --start 'npx serve -l 3000' --ready 'curl -sf localhost:3000'",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := flags.resolveServed(cmd)
			if err != nil {
				return err
			}
			t.Name, t.Image = args[0], flags.image
			cmd.Flags().Visit(func(flag *pflag.Flag) {
				if !slices.Contains([]string{"image", "start", "ready"}, flag.Name) {
					t.Policy = p
				}
			})
			if p.IsInFile("image") {
				t.Image = p.Image
			}
			st, err := openStore()
			if err != nil {
				return err
			}
			if t.Image != "" && t.Image != policy.HostImage {
				// This pulls it now, so that a wrong name fails here and not at a client's create.
				root, err := image.Open(cmd.Context(), t.Image, image.Options{Caller: image.Caller{Env: os.Environ(), Home: os.Getenv("HOME"), State: st.Dir()}})
				if err != nil {
					return err
				}
				defer root.Close()
			}
			return storeTemplate(cmd, st, t)
		},
	}
	flags.registerServed(cmd)
	cmd.Flags().StringVar(&t.Start, "start", "", "a shell `COMMAND` that each sandbox starts with, and that may keep running")
	cmd.Flags().StringVar(&t.Ready, "ready", "", "a shell `COMMAND` that must succeed before a sandbox is handed out")
	return cmd
}

func storeTemplate(cmd *cobra.Command, st *store.Store, t templates.Template) error {
	if err := templates.Open(st).Put(t); err != nil {
		return err
	}
	cmd.PrintErrf("glassroom: template %s is ready for Sandbox.create(%[1]q)\n", t.Name)
	return nil
}

func templateListCommand() *cobra.Command {
	return withJSON("print JSON", &cobra.Command{
		Use:   "ls",
		Short: "List templates",
		Args:  cobra.NoArgs,
		RunE: withStore(func(cmd *cobra.Command, st *store.Store, _ []string) error {
			list, err := templates.Open(st).List()
			if err != nil {
				return err
			}
			rows := []string{"NAME\tIMAGE\tPOLICY\tSTART\tREADY"}
			for _, t := range list {
				whose := "the server's"
				if t.Policy != nil {
					whose = "its own"
				}
				rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%.40s\t%.40s", t.Name, cmp.Or(t.Image, "the server's"), whose,
					plain.Line(cmp.Or(t.Start, "-")), plain.Line(cmp.Or(t.Ready, "-"))))
			}
			return printResult(cmd, list, table(rows))
		}),
	})
}

func templateRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rm NAME",
		Short: "Remove a template; its sandboxes and snapshots go on",
		Args:  cobra.ExactArgs(1),
		RunE: withStore(func(_ *cobra.Command, st *store.Store, args []string) error {
			return templates.Open(st).Remove(args[0])
		}),
	}
}
