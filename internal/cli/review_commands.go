package cli

import "github.com/spf13/cobra"

func reviewCommands() []*cobra.Command {
	return nil
}
