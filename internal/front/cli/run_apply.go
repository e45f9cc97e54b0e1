package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// checkApplicable refuses an --apply that could not be honoured, before the run.
func checkApplicable(p *policy.Policy) error {
	if p.Workspace.Mode != policy.WorkspaceReview {
		return fmt.Errorf("--apply needs the workspace mode review, and this run's is %s; add --workspace review, or drop --apply",
			p.Workspace.Mode)
	}
	if len(p.Audit.EncryptTo) > 0 {
		return errors.New("--apply cannot open a run that audit.encrypt_to seals; run `glassroom apply --identity FILE` afterwards")
	}
	return nil
}

// applyAfterRun carries out `run --apply` and prints the summary.
func applyAfterRun(cmd *cobra.Command, result glassroom.Result, p *policy.Policy, quiet bool) error {
	changed := !isEmpty(summaryOf(result))
	if !quiet {
		result.Changed, result.Deleted, result.HeldBack, result.Repos = 0, 0, 0, 0
		printSummary(os.Stderr, result, p)
	}
	run, err := openRun(result.ID)
	if err != nil || !changed && !run.HasUnapplied() {
		return err
	}
	applied, err := stateOf(run, nil).Apply(run.ID, glassroom.ApplyOptions{})
	if err != nil {
		return err
	}
	if !quiet || !applied.Clean() {
		printApplied(cmd.ErrOrStderr(), run, applied)
	}
	if !applied.Clean() {
		return exitStatus(statusRefused)
	}
	return nil
}

func summaryOf(result glassroom.Result) glassroom.Counts {
	return glassroom.Counts{Changed: result.Changed, Deleted: result.Deleted, Held: result.HeldBack, Repos: result.Repos}
}
