package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/record/seal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// addIdentityFlag adds --identity to a command that reads what a run kept.
func addIdentityFlag(cmd *cobra.Command) *[]string {
	return cmd.Flags().StringArray("identity", nil, "`FILE` of the age private key that opens an encrypted run")
}

// openRecord opens a run's record, encrypted or not.
func openRecord(run *store.Run, identityFiles []string) (io.ReadCloser, error) {
	identities, err := seal.ReadIdentities(identityFiles)
	if err != nil {
		return nil, err
	}
	return seal.OpenRecord(run, identities)
}
