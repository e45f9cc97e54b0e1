package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/output"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/pod"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

// podCommand is what glassroom-kube runs in a pod: a sandbox for its fronts, or one task.
func podCommand() *cobra.Command {
	var flags policyFlags
	cmd := &cobra.Command{Use: "pod [-- CMD [ARG…]]", Hidden: true, Annotations: map[string]string{passesStatus: "", workloadAt: "0"}}
	flags.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, task []string) error {
		file, resolve := filepath.Join(wire.SetupDir, wire.PolicyFile), flags.resolveServed
		stdout, stderr := output.Frame(os.Stdout)
		if len(task) > 0 {
			resolve = flags.resolve
			cmd.SetErr(stderr)
		}
		if err := errors.Join(cmd.Flags().Set("policy", file), cmd.Flags().Set("workspace", "none")); err != nil {
			return err
		}
		p, err := resolve(cmd)
		if err != nil {
			return err
		}
		st, err := openStore()
		if err != nil {
			return err
		}
		if err := errors.Join(wire.CheckPolicy(p), pod.ShareLedgers(st, p)); err != nil {
			return err
		}
		// From here on a signal ends the sandbox, and leaves time for its record.
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		defer func() { warnOf(cmd, pod.ExportRecord(st, p, os.Getenv)) }()
		if len(task) > 0 {
			status, err := pod.RunTask(ctx, append([]string{"run", "--policy", file, "--workspace=none", "--"}, task...), stdout, stderr)
			return cmp.Or(err, error(exitStatus(status)))
		}
		notice := func(text string) { cmd.PrintErrln("glassroom:", plain.Text(text)) }
		err = pod.Serve(ctx, pod.Config{
			Config:   runner.Config{Store: st, Policy: p, PolicyFile: file, Environ: os.Environ(), Notice: notice},
			SetupDir: wire.SetupDir, Dir: wire.PodDir, VolumesDir: wire.VolumesDir,
			Listen: func() (net.Listener, error) { return net.Listen("tcp", ":"+strconv.Itoa(wire.Port)) },
		})
		if err != nil { // Kubernetes would otherwise keep the end of it, and the cause comes first
			_ = os.WriteFile("/dev/termination-log", fmt.Appendf(nil, "%.1000s", err), 0o600)
		}
		return err
	}
	return cmd
}
