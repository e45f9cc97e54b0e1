package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/seal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// addIdentityFlag adds --identity to a command that reads what a run kept.
func addIdentityFlag(cmd *cobra.Command) *[]string {
	return cmd.Flags().StringArray("identity", nil, "`FILE` of the age private key that opens an encrypted run")
}

// unsealRun decrypts the layer and home of a run that the caller holds, until
// reseal is called. It does nothing to a run that is not encrypted.
func unsealRun(run *store.Run, identityFiles []string) (reseal func() error, err error) {
	identities, err := seal.ReadIdentities(identityFiles)
	if err != nil {
		return nil, err
	}
	return seal.Open(run, identities)
}

// openRecord opens a run's record, encrypted or not.
func openRecord(run *store.Run, identityFiles []string) (io.ReadCloser, error) {
	identities, err := seal.ReadIdentities(identityFiles)
	if err != nil {
		return nil, err
	}
	return seal.OpenRecord(run, identities)
}
