package cli

import "github.com/spf13/cobra"

func recordCommands() []*cobra.Command {
	return []*cobra.Command{lsCommand(), inspectCommand(), logCommand(), rmCommand(), pruneCommand()}
}
