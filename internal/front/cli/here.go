package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
)

// addHereFlag adds --here to a command that calls runAndPaths.
func addHereFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("here", false, "treat the current folder as the run's project, after a move that was not detected")
}

// adoptIfAsked carries out --here.
func adoptIfAsked(cmd *cobra.Command, run *store.Run) error {
	if here, _ := cmd.Flags().GetBool("here"); !here {
		return nil
	}
	at, err := findPlace()
	if err != nil {
		return err
	}
	before, root := run.Info(), at.root
	if before.Project != "" && project.Contains(before.Project, at.dir) {
		root = before.Project
	} else if project.TooWide(root, at.home) {
		return fmt.Errorf("--here would take %s for the project; run this in the project's folder", root)
	}
	if err := run.Adopt(root); err != nil {
		return err
	}
	if after := run.Info(); after.Project != before.Project || after.Identity != before.Identity {
		cmd.PrintErrf("glassroom: the project of run %s is now %s\n", run.ID, plain.Line(root))
	}
	return nil
}
