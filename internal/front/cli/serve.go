package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/local"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/front/web"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type serveOptions struct {
	policy policyFlags
	listen e2b.ListenFlags
	config local.Config
	// names are those under which the dashboard answers.
	names []string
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
	flags.IntVar(&o.config.MaxSandboxes, "max-sandboxes", 512, "run at most `N` sandboxes at once")
	flags.IntVar(&o.config.Warm, "warm", 2, "keep `N` unused sandboxes started, for each template in use")
	flags.IntVar(&o.config.KeepRecords, "keep-records", 500, "keep the records of each key's last `N` runs; 0 keeps all")
	flags.StringSliceVar(&o.config.Registries, "registry", nil,
		"let template builds pull from `HOST[:PORT][/PATH]`, in place of "+templates.DefaultRegistry+"; repeatable, or none")
	addUINameFlag(cmd, &o.names)
	return cmd
}

func (o *serveOptions) run(cmd *cobra.Command, _ []string) (err error) {
	debug.SetMaxThreads(1 << 22) // each sandbox keeps three, and Go would end the server at 10,000
	config := &o.config
	if config.MaxSandboxes < 1 || config.Warm < 0 || config.KeepRecords < 0 {
		return errors.New("--max-sandboxes is at least 1, and --warm and --keep-records are at least 0")
	}
	if config.Registries, err = templates.ParseRegistries(config.Registries); err != nil {
		return fmt.Errorf("--registry: %w", err)
	}
	if config.Policy, err = o.policy.resolveServed(cmd); err != nil {
		return err
	}
	if config.Store, err = openStore(); err != nil {
		return err
	}
	token, err := dashboardToken()
	if err != nil {
		return err
	}
	at, err := o.listen.Listen()
	if err != nil {
		return err
	}
	defer at.Listener.Close()
	config.PolicyFile, config.Environ = o.policy.used, os.Environ()
	config.Notice = func(text string) { cmd.PrintErrln("glassroom:", plain.Text(text)) }

	folder := keys.Open(config.Store)
	existing, err := folder.List(cmd.Context())
	if err != nil {
		return err
	}
	ctx, stop := untilStopped(cmd.Context(), config.Notice)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a reader of our output may leave
	backend, err := local.Open(*config)
	if err != nil {
		return err
	}
	if err := backend.Begin(ctx); err != nil {
		return err
	}
	s := e2b.New(backend, e2b.Config{Notice: config.Notice, Domain: at.Domain, OpenMetrics: at.Loopback})
	s.SetDashboard(web.New(web.Config{Store: config.Store, Names: append(o.names, at.Names()...), Authorize: dashboardAccess(s, token)}))
	secret := ""
	if len(existing) == 0 {
		secret, _, err = keys.Create(ctx, folder, "first", keys.DefaultQuota())
		warnOf(cmd, err)
	}
	greet(cmd, at, config.Policy, secret, dashboardLink(token, at.URL))
	return s.Serve(ctx, at.Listener)
}

// dashboardAccess shows a key its own runs, and the operator those of every key. The
// other runs in the state folder stay off the network.
func dashboardAccess(s *e2b.Server, operator web.Token) func(token string) (web.Access, error) {
	return func(token string) (web.Access, error) {
		if operator.Is(token) {
			return web.Access{Sees: func(info store.Info) bool { return info.Sandbox != "" }, Decides: true}, nil
		}
		key, err := s.Authenticate(context.Background(), token)
		if errors.Is(err, keys.ErrUnknown) {
			err = web.ErrUnknownToken
		}
		if err != nil {
			return web.Access{}, err
		}
		return web.Access{Sees: func(info store.Info) bool { return info.Owner == key.ID }}, nil
	}
}

// greet says what sandboxes get on stderr, and prints the variables for a shell on stdout.
func greet(cmd *cobra.Command, at e2b.Endpoint, p *policy.Policy, secret, dashboard string) {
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

// untilStopped returns a context that ends at the signal to stop serving. Only a
// person's later Ctrl-C cuts the saving of sandboxes short: terminals, wrappers
// and process managers all repeat signals by themselves.
func untilStopped(ctx context.Context, notice func(string)) (context.Context, context.CancelFunc) {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	// Unlike the context's own, this handler stays until the process exits.
	signal.Notify(make(chan os.Signal, 1), signals[1:]...)
	stopped, stop := signal.NotifyContext(ctx, signals...)
	forget := context.AfterFunc(stopped, func() {
		notice("stopping; another Ctrl-C exits at once, and loses the sandboxes that are not saved yet")
		time.AfterFunc(time.Second, stop)
	})
	return stopped, func() { forget(); stop() }
}

func keyCommand() *cobra.Command {
	return commandGroup("key", "Manage the API keys of `glassroom serve`", keys.Commands("glassroom", func() (keys.Store, error) {
		st, err := openStore()
		if err != nil {
			return nil, err
		}
		return keys.Open(st), nil
	})...)
}
