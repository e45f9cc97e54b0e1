package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/kube/pod"
	"github.com/glassroom-sandbox/glassroom/internal/kube/wire"
	"github.com/glassroom-sandbox/glassroom/internal/plain"
	"github.com/glassroom-sandbox/glassroom/internal/server/fleet"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// podCommand is what glassroom-kube runs in a pod: a sandbox for its fronts, or one command.
func podCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{Use: "pod [-- CMD [ARG…]]", Hidden: true, Annotations: map[string]string{passesStatus: ""}}
	o.policy.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		st, err := openStore()
		err = errors.Join(err, cmd.Flags().Set("policy", filepath.Join(wire.SetupDir, wire.PolicyFile)), cmd.Flags().Set("workspace", "none"))
		if err != nil {
			return err
		}
		var p *policy.Policy
		if len(args) > 0 {
			p, err = o.policy.resolve(cmd)
		} else {
			p, err = o.policy.resolveServed(cmd)
		}
		if err != nil {
			return err
		}
		if err := errors.Join(wire.CheckPolicy(p), pod.ShareLedgers(st, p)); err != nil {
			return err
		}
		// From here on a signal ends the sandbox, and leaves time for its record.
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		defer func() { warnOf(cmd, pod.HandOver(st, p, os.Getenv)) }()
		if len(args) > 0 {
			return o.run(cmd, args)
		}
		err = pod.Serve(ctx, fleet.Config{
			Store: st, Policy: p, PolicyFile: o.policy.used, Environ: os.Environ(),
			Notice: func(text string) { cmd.PrintErrln("glassroom:", plain.Text(text)) },
		})
		if err != nil { // Kubernetes would otherwise keep the end of it, and the cause comes first
			_ = os.WriteFile("/dev/termination-log", fmt.Appendf(nil, "%.1000s", err), 0o600)
		}
		return err
	}
	return cmd
}
