package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/listen"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type serveOptions struct {
	policy policyFlags
	listen listen.Flags
	config e2b.Config
}

func serveCommand() *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Serve sandboxes to the E2B SDKs",
		Long: "Serve sandboxes to the E2B SDKs. It prints the variables that point an SDK at it.\n" +
			"The policy is a ceiling, which a request can narrow and never widen.",
		Example: "  glassroom serve --use npm --allow api.github.com\n" +
			"  glassroom serve --listen :443 --domain sandbox.example.com --tls-cert wildcard.pem --tls-key wildcard.key",
		Args: cobra.NoArgs,
		RunE: o.run,
	}
	o.policy.registerServed(cmd)
	o.listen.Register(cmd.Flags())
	flags := cmd.Flags()
	flags.IntVar(&o.config.MaxSandboxes, "max-sandboxes", 128, "run at most `N` sandboxes at once")
	flags.IntVar(&o.config.Warm, "warm", 2, "keep `N` unused sandboxes started, for each template in use")
	flags.IntVar(&o.config.KeepRecords, "keep-records", 500, "keep the records of each key's last `N` runs; 0 keeps all")
	addUINameFlag(cmd, &o.config.Dashboard.Names)
	return cmd
}

func (o *serveOptions) run(cmd *cobra.Command, _ []string) (err error) {
	config := &o.config
	if config.MaxSandboxes < 1 || config.Warm < 0 || config.KeepRecords < 0 {
		return errors.New("--max-sandboxes is at least 1, and --warm and --keep-records are at least 0")
	}
	if config.Policy, err = o.policy.resolveServed(cmd); err != nil {
		return err
	}
	if config.Store, err = openStore(); err != nil {
		return err
	}
	if config.Dashboard.Token, err = dashboardToken(); err != nil {
		return err
	}
	at, err := o.listen.Listen()
	if err != nil {
		return err
	}
	defer at.Listener.Close()
	config.PolicyFile, config.Environ, config.Domain, config.OpenMetrics = o.policy.used, os.Environ(), at.Domain, at.Loopback
	config.Dashboard.Names = append(config.Dashboard.Names, at.Names()...)
	config.Notice = func(text string) { cmd.PrintErrln("glassroom:", plain.Text(text)) }

	ring := keys.Open(config.Store)
	existing, err := ring.List()
	if err != nil {
		return err
	}
	ctx, stop := untilStopped(cmd.Context(), config.Notice)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a reader of our output may leave
	s, err := e2b.Open(ctx, *config)
	if err != nil {
		return err
	}
	secret := ""
	if len(existing) == 0 {
		secret, _, err = ring.Create("first", keys.DefaultQuota())
		warnOf(cmd, err)
	}
	greet(cmd, at, config.Policy, secret, dashboardLink(config.Dashboard.Token, at.URL))
	return s.Serve(ctx, at.Listener)
}

// greet says what sandboxes get on stderr, and prints the variables for a shell on stdout.
func greet(cmd *cobra.Command, at listen.Endpoint, p *policy.Policy, secret, dashboard string) {
	network := "no internet until --allow or --use grants some"
	if n := len(p.Network.Allow); n > 0 {
		var hosts []string
		for _, rule := range p.Network.Allow[:min(n, 4)] {
			hosts = append(hosts, rule.Target())
		}
		network = "only " + strings.Join(hosts, ", ")
		if n > len(hosts) {
			network += fmt.Sprintf(" and %d more", n-len(hosts))
		}
	}
	if p.Network.Unlisted == policy.UnlistedAsk {
		network += "; other hosts wait for `glassroom approve`"
	}
	folders := append(append(given(p.Workspace.Path), p.Filesystem.Read...), p.Filesystem.Write...)
	cmd.PrintErrf("glassroom: serving on %s\n  network   %s\n  folders   %s\n  previews  %s://PORT-ID.%s\n",
		at.URL, network, plain.Line(cmp.Or(strings.Join(folders, ", "), "no host folder is shared")), at.Scheme, at.Domain)
	cmd.PrintErrln("  dashboard", dashboard)
	if p.Emulate {
		cmd.PrintErrln("  isolation", wallName(string(p.Isolation), true))
	}
	key := "# set E2B_API_KEY to your key; `glassroom key create` makes another"
	if secret != "" {
		key = "export E2B_API_KEY=" + secret
		cmd.PrintErrln("  key       made now, and shown only this once")
	}
	fmt.Fprintf(cmd.OutOrStdout(), "export E2B_API_URL=%s\nexport E2B_SANDBOX_URL=%[1]s\nexport E2B_VOLUME_API_URL=%[1]s\nexport E2B_DOMAIN=sbx.invalid\n%s\n", at.URL, key)
}
