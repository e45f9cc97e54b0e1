// Command glassroom-kube runs sandboxes on Kubernetes: for the E2B SDKs, or one task at a time.
// It runs outside every sandbox.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
)

// exitStatus is returned by a command that only needs the process to end with this status.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// target is the flags that choose a cluster.
type target struct{ kubeconfig, namespace string }

func keyCommand(t *target) *cobra.Command {
	group := &cobra.Command{Use: "key", Short: "Manage the cluster's API keys", Args: cobra.NoArgs}
	group.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	group.AddCommand(keys.Commands("glassroom-kube", func() (keys.Store, error) {
		c, err := cluster.Connect(t.kubeconfig, t.namespace)
		if err != nil {
			return nil, err
		}
		return cluster.Keys{ConfigMaps: c.ConfigMaps}, nil
	})...)
	return group
}

// with gives a command its cluster.
func (t *target) with(run func(cmd *cobra.Command, c *cluster.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := cluster.Connect(t.kubeconfig, t.namespace)
		if err != nil {
			return err
		}
		return run(cmd, c, args)
	}
}

func main() {
	var t target
	root := &cobra.Command{Use: "glassroom-kube", Short: "Run sandboxes on Kubernetes", SilenceErrors: true, SilenceUsage: true}
	flags := root.PersistentFlags()
	flags.StringVar(&t.kubeconfig, "kubeconfig", "", "the `FILE` that names the cluster (default: as kubectl finds it)")
	flags.StringVarP(&t.namespace, "namespace", "n", "glassroom", "the `NAME` of the namespace that deploy/ was applied to")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	run := runCommand(&t)
	root.AddCommand(serveCommand(&t), run, keyCommand(&t))

	cmd, err := root.ExecuteContextC(untilSignal())
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		os.Exit(int(status))
	}
	fmt.Fprintln(os.Stderr, "glassroom-kube:", plain.Text(err.Error()))
	if cmd == run {
		os.Exit(125) // a status that tasks rarely use
	}
	os.Exit(1)
}

// untilSignal ends at the first signal, with the status for it as its cause. A second ends the process.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		cancel(exitStatus(128 + int((<-signals).(syscall.Signal))))
		signal.Stop(signals)
	}()
	return ctx
}
