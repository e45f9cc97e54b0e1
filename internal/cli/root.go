// Package cli is the command line. It runs on the host, and is the only
// package that prints, reads the environment or chooses an exit status.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/plain"
)

// statusRefused is the exit status when Glassroom itself refuses or fails.
const statusRefused = 125

// exitStatus is returned by a command that has said all there is to say and
// only needs the process to end with this status.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Main runs the command line and returns the process's exit status.
func Main() int {
	cmd, err := Root().ExecuteContextC(context.Background())
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	fmt.Fprintln(os.Stderr, "glassroom:", plain.Text(err.Error()))
	if _, ok := cmd.Annotations[passesStatus]; ok {
		return statusRefused
	}
	return 1
}

// passesStatus marks a command that exits with a workload's status, so that
// its own failures need a status that workloads rarely use.
const passesStatus = "passes-status"

// Root is the tree of commands.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:           "glassroom",
		Short:         "Run any command in a sandbox that starts with no rights",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(slices.Concat(
		runCommands(),
		reviewCommands(),
		recordCommands(),
		policyCommands(),
		approvalCommands(),
		verifyCommands(),
		mcpCommands(),
		imageCommands(),
		hostCommands(),
		[]*cobra.Command{uiCommand()},
		serveCommands(),
	)...)
	return root
}
