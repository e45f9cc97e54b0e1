package cli

import "github.com/spf13/cobra"

func approvalCommands() []*cobra.Command {
	return nil
}
