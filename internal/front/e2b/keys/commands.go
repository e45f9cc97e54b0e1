package keys

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Commands returns `create`, `ls` and `revoke` for a program's `key` command.
func Commands(program string, open func() (Store, error)) []*cobra.Command {
	var keys Store
	quota, name, asJSON := DefaultQuota(), "", false
	create := &cobra.Command{
		Use: "create [NAME]", Short: "Make a key and print it; only its hash is kept", Args: cobra.MaximumNArgs(1),
		Example: "  export E2B_API_KEY=$(" + program + " key create ci --sandboxes 10)",
		RunE: func(cmd *cobra.Command, args []string) error {
			secret, key, err := Create(cmd.Context(), keys, cmp.Or(append(args, name)...), quota)
			if err != nil {
				return err
			}
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), created{key, secret})
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), secret)
			return err
		},
	}
	flags := create.Flags()
	flags.StringVar(&name, "name", "", "a `NAME` to know the key by")
	flags.IntVar(&quota.Sandboxes, "sandboxes", quota.Sandboxes, "let it run `N` sandboxes at once")
	flags.IntVar(&quota.Stored, "stored", quota.Stored, "let it keep `N` paused sandboxes and snapshots")
	flags.IntVar(&quota.Rate, "rate", quota.Rate, "let it make `N` control requests a second")
	flags.IntVar(&quota.Templates, "templates", quota.Templates, "let it keep `N` templates that it has built")
	flags.TextVar((*policy.Size)(&quota.TemplateStorage), "template-storage", policy.Size(quota.TemplateStorage),
		"let those take `SIZE`, with their uploads and cached steps")
	flags.TextVar((*policy.Size)(&quota.VolumeStorage), "volume-storage", policy.Size(quota.VolumeStorage),
		"let its volumes take `SIZE` in all")
	flags.BoolVar(&asJSON, "json", false, "print JSON")

	list := &cobra.Command{
		Use: "ls", Short: "List keys and their quotas", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := keys.List(cmd.Context())
			if err != nil {
				return err
			}
			slices.SortFunc(all, func(a, b Key) int { return a.Created.Compare(b.Created) })
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), all)
			}
			return writeTable(cmd.OutOrStdout(), all)
		},
	}
	list.Flags().BoolVar(&asJSON, "json", false, "print JSON")

	remove := &cobra.Command{
		Use: "revoke ID|NAME|KEY", Short: "Revoke a key; the server then deletes all that it has", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := revoke(cmd.Context(), keys, args[0], program)
			if err == nil {
				cmd.PrintErrln(program+": revoked key", id)
			}
			return err
		},
	}
	commands := []*cobra.Command{create, list, remove}
	for _, cmd := range commands {
		cmd.PreRunE = func(*cobra.Command, []string) (err error) {
			keys, err = open()
			return err
		}
	}
	return commands
}

type created struct {
	Key
	Secret string `json:"key"`
}

func writeJSON[T created | []Key](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func writeTable(w io.Writer, list []Key) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "ID\tNAME\tCREATED\tSANDBOXES\tSTORED\tRATE\tTEMPLATES\tVOLUMES")
	for _, key := range list {
		fmt.Fprintf(out, "%s\t%s\t%s\t%d\t%d\t%d/s\t%d, %s\t%s\n", plain.Line(key.ID), plain.Line(cmp.Or(key.Name, "-")),
			key.Created.Local().Format(time.DateOnly), key.Quota.Sandboxes, key.Quota.Stored, key.Quota.Rate,
			key.Quota.Templates, policy.Size(key.Quota.TemplateStorage), policy.Size(key.Quota.VolumeStorage))
	}
	return out.Flush()
}

// revoke removes the key that ref names, by id, name or secret, and returns its id.
func revoke(ctx context.Context, keys Store, ref, program string) (string, error) {
	for _, id := range []string{IDOf(ref), ref} {
		if IsID(id) {
			if err := keys.Remove(ctx, id); !errors.Is(err, fs.ErrNotExist) {
				return id, err
			}
		}
	}
	list, err := keys.List(ctx)
	if err != nil {
		return "", err
	}
	list = slices.DeleteFunc(list, func(key Key) bool { return ref == "" || key.Name != ref })
	switch len(list) {
	case 0:
		// ref is not quoted back: it may be a secret.
		return "", fmt.Errorf("no key has that id or name; `%s key ls` lists them", program)
	case 1:
		return list[0].ID, keys.Remove(ctx, list[0].ID)
	}
	return "", fmt.Errorf("%d keys are named %q; give the id that `%s key ls` shows", len(list), ref, program)
}
