// Package cli is the command line. It runs on the host, and is the only
// package that prints, reads the environment or chooses an exit status.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/base/spelling"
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
	if _, ok := cmd.Annotations[answersByStatus]; ok {
		return 2
	}
	return 1
}

// answersByStatus marks a command whose status 1 is an answer, so that it fails with 2.
const answersByStatus = "answers-by-status"

// passesStatus marks a command that exits with a workload's status, so that
// its own failures need a status that workloads rarely use.
const passesStatus = "passes-status"

// Root is the tree of commands.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "glassroom",
		Short: "Run any command in a sandbox, with only the access that a policy grants",
		Example: "  glassroom run --allow api.example.com -- python3 agent.py\n" +
			"  glassroom why      # what it was denied\n" +
			"  glassroom diff     # what it changed\n" +
			"  glassroom apply    # keep that",
		Version:       builtVersions().Glassroom,
		SilenceErrors: true,
		SilenceUsage:  true,
		// Cobra's search for a command passes over an empty word.
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := noEmptyArgs(cmd, args); err != nil {
				return err
			}
			return cmd.Help()
		},
	}
	root.SetFlagErrorFunc(flagError)
	root.Flags().Bool("version", false, "print Glassroom's version")
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	section("Run", runCommand(), attachCommand(), execCommand(), publishCommand(), killCommand(), resumeCommand())
	section("Steer a running sandbox", allowCommand(), denyCommand(), raiseCommand())
	section("Review changes", diffCommand(), applyCommand(), undoCommand(), discardCommand(), checkpointsCommand(), rewindCommand())
	section("See and remove runs", lsCommand(), inspectCommand(), logCommand(), whyCommand(), uiCommand(),
		rmCommand(), pruneCommand(), retentionCommand())
	section("Answer requests that wait for approval", approvalCommands()...)
	section("Write and try policies", initCommand(), trustCommand(), learnCommand(), verifyCommand(), policyCommand())
	section("Serve other programs", mcpCommand(), serveCommand(), keyCommand(), templateCommand())
	root.AddCommand(imageCommand(), doctorCommand(), versionCommand(), podCommand())
	root.InitDefaultHelpCmd()
	refuseEmpty(root)
	return root
}

// commandGroup returns a command that only has others beneath it, and refuses an unknown one.
func commandGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{Use: name, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		var names []string
		for _, sub := range commands {
			names = append(names, sub.Name())
		}
		return fmt.Errorf("unknown command `%s %s`; %s", name, args[0], spelling.Hint(args[0], names))
	}}
	group.AddCommand(commands...)
	return group
}
