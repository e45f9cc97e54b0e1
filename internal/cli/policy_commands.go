package cli

import "github.com/spf13/cobra"

func policyCommands() []*cobra.Command {
	return nil
}
