package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
)

func keyCommand() *cobra.Command {
	return commandGroup("key", "Manage the API keys of `glassroom serve`", keyCreateCommand(), keyListCommand(), keyRevokeCommand())
}

func withKeys(run func(cmd *cobra.Command, ring keys.Ring, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		st, err := openStore()
		if err != nil {
			return err
		}
		return run(cmd, keys.Open(st), args)
	}
}

func keyCreateCommand() *cobra.Command {
	quota, name, asJSON := keys.DefaultQuota(), "", false
	cmd := &cobra.Command{
		Use:     "create [NAME]",
		Short:   "Make a key and print it; only its hash is kept",
		Example: "  export E2B_API_KEY=$(glassroom key create ci --sandboxes 10)",
		Args:    cobra.MaximumNArgs(1),
		RunE: withKeys(func(cmd *cobra.Command, ring keys.Ring, args []string) error {
			secret, key, err := ring.Create(cmp.Or(runArg(args), name), quota)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), struct {
					keys.Key
					Secret string `json:"key"`
				}{key, secret})
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), secret)
			return err
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&name, "name", "", "a `NAME` to know the key by")
	quota.Register(flags)
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func keyListCommand() *cobra.Command {
	asJSON := false
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List keys and their quotas",
		Args:  cobra.NoArgs,
		RunE: withKeys(func(cmd *cobra.Command, ring keys.Ring, _ []string) error {
			list, err := ring.List()
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), list)
			}
			return keys.WriteTable(cmd.OutOrStdout(), list)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func keyRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke ID|NAME|KEY",
		Short: "Revoke a key; the server then deletes its sandboxes and snapshots",
		Args:  cobra.ExactArgs(1),
		RunE: withKeys(func(cmd *cobra.Command, ring keys.Ring, args []string) error {
			id, err := ring.Revoke(args[0])
			if err == nil {
				cmd.PrintErrln("glassroom: revoked key", id)
			}
			return err
		}),
	}
}
