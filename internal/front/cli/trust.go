package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/trust"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
)

func trustCommand() *cobra.Command {
	var revoke bool
	cmd := &cobra.Command{
		Use:   "trust [FILE]",
		Short: "Accept the project's glassroom.yaml as it is now",
		Long: `Accept the project's glassroom.yaml as it is now, and print what it grants.

Acceptance covers the file's exact content, the files that it refers to, and
where its paths lead. After any change to those, run stops until it is accepted
again. To read a policy first, use "glassroom policy show".`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			at, file, err := openPolicyHere(runArg(args))
			if err != nil {
				return err
			} else if file == nil {
				return errNoPolicyFile
			}
			if revoke {
				return revokePolicy(cmd, file)
			}
			grants, err := at.accept(cmd, file)
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%sAccepted %s.\n", grants, plain.Line(file.name))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&revoke, "revoke", false, "withdraw the acceptance")
	return cmd
}

// accept records a valid file as accepted, and returns what it grants.
func (at place) accept(cmd *cobra.Command, file *policyFile) (grants string, err error) {
	p, content, err := file.content()
	if err != nil {
		return "", err
	}
	grants = describeGrants(p, content)
	if err := at.examine(cmd.Context(), p); err != nil {
		return "", err
	}
	// Opening the store makes the state folder, with its permissions.
	st, err := openStore()
	if err != nil {
		return "", err
	}
	return grants, content.Accept(st.Dir())
}

func revokePolicy(cmd *cobra.Command, file *policyFile) error {
	state, err := stateDir()
	if err != nil {
		return err
	}
	was, err := trust.Revoke(state, file.path)
	if err != nil {
		return err
	}
	outcome := "is no longer accepted"
	if !was {
		outcome = "was not accepted"
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s %s.\n", plain.Line(file.name), outcome)
	return err
}
