package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
)

func keyCommand(t *target) *cobra.Command {
	quota, asJSON := keys.DefaultQuota(), false
	create := &cobra.Command{
		Use: "create NAME", Short: "Make a key and print it; only its hash is kept", Args: cobra.ExactArgs(1),
		RunE: t.with(func(cmd *cobra.Command, c *cluster.Client, args []string) error {
			secret, err := c.CreateKey(cmd.Context(), args[0], quota)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), secret)
			}
			return err
		}),
	}
	quota.Register(create.Flags())
	list := &cobra.Command{
		Use: "ls", Short: "List keys and their quotas", Args: cobra.NoArgs,
		RunE: t.with(func(cmd *cobra.Command, c *cluster.Client, _ []string) error {
			all, err := c.Keys(cmd.Context())
			if err != nil {
				return err
			} else if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(all)
			}
			return keys.WriteTable(cmd.OutOrStdout(), all)
		}),
	}
	list.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	revoke := &cobra.Command{
		Use: "revoke ID|NAME|KEY", Short: "Revoke a key; the fronts then delete its sandboxes and snapshots", Args: cobra.ExactArgs(1),
		RunE: t.with(func(cmd *cobra.Command, c *cluster.Client, args []string) error {
			id, err := c.RevokeKey(cmd.Context(), args[0])
			if err == nil {
				cmd.PrintErrln("glassroom-kube: revoked key", id)
			}
			return err
		}),
	}
	group := &cobra.Command{
		Use: "key", Short: "Manage the cluster's API keys", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	group.AddCommand(create, list, revoke)
	return group
}
