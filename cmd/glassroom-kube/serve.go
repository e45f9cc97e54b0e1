package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/front"
)

func serveCommand(t *target) *cobra.Command {
	var where e2b.ListenFlags
	var config front.Options
	var keyFile string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve sandboxes to the E2B SDKs, with a pod for each",
		Long:  "Serve sandboxes to the E2B SDKs, with a pod for each. deploy/ runs this in the cluster.",
		Args:  cobra.NoArgs,
		RunE: t.with(func(cmd *cobra.Command, c *cluster.Client, _ []string) (err error) {
			config.Client, config.Notice = c, func(text string) { cmd.PrintErrln("glassroom-kube:", plain.Text(text)) }
			if config.Secret, err = os.ReadFile(keyFile); err != nil {
				return fmt.Errorf("--key-file: %w", err)
			}
			f, err := front.Open(config)
			if err != nil {
				return err
			}
			at, err := where.Listen()
			if err != nil {
				return err
			}
			config.Notice("serving on " + at.URL)
			return e2b.New(f, e2b.Config{
				Notice: config.Notice, Domain: at.Domain, OpenMetrics: at.Loopback,
				UnsupportedHint: "; this is a cluster, and docs/kubernetes.md says how that is done here",
			}).Serve(cmd.Context(), at.Listener)
		}),
	}
	flags := cmd.Flags()
	where.Register(flags)
	flags.StringVar(&keyFile, "key-file", "/glassroom/front/key", "the `FILE` with the key that all fronts share")
	flags.StringVar(&config.Volume, "volume", "/glassroom/shared", "the `FOLDER` where the shared volume is mounted")
	return cmd
}
