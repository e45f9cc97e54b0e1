package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// applyAfterRun carries out `run --apply` and prints the summary.
func applyAfterRun(*cobra.Command, glassroom.Result, *policy.Policy, bool) error {
	return errors.New("--apply is not supported yet")
}
