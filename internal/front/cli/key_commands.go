package cli

import (
	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
)

func keyCommand() *cobra.Command {
	return commandGroup("key", "Manage the API keys of `glassroom serve`", keys.Commands("glassroom", func() (keys.Store, error) {
		st, err := openStore()
		if err != nil {
			return nil, err
		}
		return keys.Open(st), nil
	})...)
}
