package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/mcptools"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/relay"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/review"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// serverGrace is how long a wrapped server has to exit once its input has ended.
const serverGrace = 2 * time.Second

type mcpOptions struct {
	policy policyFlags
	name   string
}

func mcpCommand() *cobra.Command {
	own := &cobra.Command{
		Use:     "mcp [flags]",
		Short:   "Give an MCP client a sandbox to run commands and edit files in",
		Example: "  claude mcp add sandbox -- glassroom mcp --use npm",
		Args:    cobra.NoArgs,
	}
	wrap := &cobra.Command{
		Use:     "wrap [flags] -- SERVER [ARG…]",
		Short:   "Run an MCP server in a sandbox, and hold its tools to the policy",
		Example: "  glassroom mcp wrap -p tools.yaml -- mcp-server-filesystem .",
		Args:    needsCommand(0),
	}
	for _, cmd := range []*cobra.Command{own, wrap} {
		o := &mcpOptions{}
		o.policy.register(cmd)
		cmd.Flags().StringVar(&o.name, "name", "", "give the run a `NAME`, for use in place of its id")
		cmd.Annotations, cmd.RunE = map[string]string{passesStatus: ""}, o.run
	}
	wrap.Annotations[workloadAt] = "0"
	wrap.Flags().SetInterspersed(false)
	own.AddCommand(wrap)
	return own
}

// run relays between our own streams and a server: the one in args, or else ours.
func (o *mcpOptions) run(cmd *cobra.Command, args []string) error {
	p, err := o.policy.resolve(cmd)
	if err != nil {
		return err
	}
	if len(args) == 0 && p.Isolation == policy.Wasm {
		return errMCPWasm
	}
	between, err := relay.New(p)
	if err != nil {
		return err
	}
	config := supervisor.Config{
		Policy: p, PolicyFile: o.policy.used, Name: o.name, Environ: os.Environ(), Relayed: true,
		Notice: func(text string) { fmt.Fprintln(os.Stderr, "glassroom:", plain.Text(text)) },
	}
	if config.StateDir, err = stateDir(); err != nil {
		return err
	}
	if config.Dir, err = os.Getwd(); err != nil {
		return fmt.Errorf("finding the current folder: %w", err)
	}
	serverIn, toServer := io.Pipe()
	fromServer, serverOut := io.Pipe()
	if len(args) > 0 {
		config.Main = &supervisor.Command{
			Command: control.Command{Args: args}, Relayed: true,
			Streams: control.Streams{Stdin: serverIn, Stdout: serverOut, Stderr: os.Stderr},
		}
		config.Main.Connect(true, false, nil)
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a client that has gone must not cut the record short
	ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer stop()
	sandbox, err := supervisor.Start(context.WithoutCancel(ctx), config)
	if err != nil {
		config.Notice(err.Error())
		return exitStatus(glassroom.StatusOf(err))
	}
	over, end := context.WithCancel(context.Background())
	go func() {
		_, _ = sandbox.Wait() // reported below
		end()
		serverOut.Close()
	}()
	if len(args) == 0 {
		go func() {
			serverOut.CloseWithError(mcptools.Serve(over, ownTools(sandbox, p), serverIn, serverOut))
		}()
	}

	relayErr := between.Run(ctx, sandbox.ToolGuards(), relay.Stream{Reader: os.Stdin, Writer: os.Stdout}, relay.Stream{Reader: fromServer, Writer: toServer})
	toServer.Close()
	if len(args) > 0 && relayErr == nil {
		select {
		case <-over.Done():
		case <-time.After(serverGrace):
		}
	}
	fromServer.Close()
	sandbox.Close()
	result, err := sandbox.Wait()
	if err = errors.Join(relayErr, err); err != nil {
		return err
	}
	printSummary(os.Stderr, glassroom.Result(result), p)
	return exitStatus(result.Status)
}

func ownTools(sandbox *supervisor.Sandbox, p *policy.Policy) mcptools.Config {
	config := mcptools.Config{Sandbox: sandbox}
	if p.Workspace.Mode != policy.WorkspaceReview {
		return config
	}
	config.Diff = func(out io.Writer) error {
		run, err := openRun(sandbox.ID())
		if err != nil {
			return err
		}
		layer, err := review.Open(run)
		if err != nil {
			return err
		}
		changes, err := layer.Review()
		if err != nil {
			return err
		}
		defer changes.Close()
		printer := patch.New(out, patch.Style{Screen: true})
		printer.Diff(changes.Part)
		return printer.Flush()
	}
	return config
}
