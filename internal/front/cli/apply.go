package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
)

func applyCommand() *cobra.Command {
	var o glassroom.ApplyOptions
	var ask, asJSON bool
	cmd := &cobra.Command{
		Use:   "apply [RUN] [PATH...]",
		Short: "Write the changes of a run to the project",
		Long: `Write the changes of a run to the project, or only those at or below some paths.

What you changed after the run began is merged, and the run's commits go on top of
yours. If that conflicts, your version stays, the sandbox's goes beside it or
to a branch, and the exit status is 1. Files that could run on this machine later,
and commits that carry them, are applied only with --risky. "glassroom undo"
reverses an apply.

A run that is live goes on, and the next apply brings only what is new. As it can
change a file after you have read it, --risky shows each risky one again and asks.`,
		ValidArgsFunction: completeRun,
	}
	cmd.Flags().BoolVar(&o.Risky, "risky", false, "also apply files that could run on this machine later")
	cmd.Flags().BoolVar(&o.Markers, "markers", false, "write conflicts into the files, with git's markers; also after an earlier apply")
	cmd.Flags().BoolVarP(&ask, "interactive", "i", false, "show each change and ask")
	cmd.Flags().BoolVar(&asJSON, "json", false, "describe the outcome as JSON")
	cmd.MarkFlagsMutuallyExclusive("interactive", "json")
	addHereFlag(cmd)
	identities := addIdentityFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run, paths, err := runAndPaths(cmd, args)
		if err != nil {
			return err
		}
		defer printWorktrees(cmd, run)
		// A live run may have changed a risky file since the user read it.
		if ask || o.Risky && isLive(run) && !asJSON && isTerminal(os.Stdin) && isTerminal(os.Stdout) {
			o.Confirm = (&prompter{answers: bufio.NewScanner(cmd.InOrStdin()), out: cmd.OutOrStdout(), onlyRisky: !ask}).confirm
		}
		o.Paths = paths
		result, err := stateOf(run, *identities).Apply(run.ID, o)
		switch {
		case err != nil:
			return err
		case asJSON:
			err = printJSON(cmd.OutOrStdout(), result)
		default:
			printApplied(cmd.OutOrStdout(), run, result)
		}
		if err == nil && !result.Clean() {
			return exitStatus(1)
		}
		return err
	}
	return cmd
}

// prompter asks the user about each change.
type prompter struct {
	answers *bufio.Scanner
	out     io.Writer
	// onlyRisky has it say yes to the rest.
	onlyRisky bool
	// all and none answer the remaining questions.
	all, none bool
}

func (p *prompter) confirm(change glassroom.Proposal) (bool, error) {
	if p.onlyRisky && !change.Risky {
		return true, nil
	} else if p.all || p.none {
		return p.all, nil
	}
	if err := change.Show(p.out, useColour(p.out)); err != nil {
		return false, err
	}
	for {
		fmt.Fprintf(p.out, "Apply %s? [y]es, [n]o, [a]ll the rest, [q]uit asking: ", change.Name)
		if !p.answers.Scan() {
			fmt.Fprintln(p.out)
			return false, errors.New("there was no answer, so nothing is applied")
		}
		switch strings.ToLower(strings.TrimSpace(p.answers.Text())) {
		case "y", "yes":
			return true, nil
		case "n", "no":
			return false, nil
		case "a", "all":
			p.all = true
			return true, nil
		case "q", "quit":
			p.none = true
			return false, nil
		}
	}
}
