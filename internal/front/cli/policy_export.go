package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/export"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
)

func policyExportCommand() *cobra.Command {
	var flags policyFlags
	options := export.Options{Path: filepath.SplitList(os.Getenv("PATH"))}
	cmd := &cobra.Command{
		Use:         "export docker|seccomp|apparmor|kubernetes [FILE] [-- CMD…]",
		Short:       "Write a policy for another tool, and list what it cannot express",
		ValidArgs:   export.Formats(),
		Annotations: map[string]string{workloadAt: "--"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, options.Command = args[:dash], args[dash:]
			}
			if len(args) == 0 || len(args) > 2 {
				return errors.New("name one format: " + strings.Join(export.Formats(), ", "))
			}
			p, file, err := flags.examine(cmd, args[1:])
			if err != nil {
				return err
			}
			// An export is run, so a file that was only found needs acceptance.
			if err := file.requireAccepted(); err != nil {
				return err
			}
			for _, name := range flags.env {
				if !strings.Contains(name, "=") {
					return fmt.Errorf("--env %s would write your value into the export; write %[1]s=VALUE if you mean that", name)
				}
			}
			result, err := export.Export(args[0], p, options)
			if err != nil {
				return err
			}
			if wantsJSON(cmd) {
				return printJSON(cmd.OutOrStdout(), result)
			}
			// On a terminal the comments at the top say it already.
			if args[0] == "seccomp" || !isTerminal(os.Stdout) {
				cmd.PrintErrf("glassroom: what the %s export cannot express:\n", args[0])
				for _, gap := range result.Gaps {
					cmd.PrintErrln(" ", gap)
				}
			}
			if isTerminal(os.Stdout) {
				result.Text = plain.Text(result.Text)
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), result.Text)
			return err
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&options.Name, "name", "glassroom-workload", "`NAME` of the AppArmor profile or the Job")
	return withJSON("print JSON: the text, and what it cannot express", cmd)
}
