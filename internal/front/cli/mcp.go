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
		Short:   "Run an MCP server in a sandbox, and apply the policy's rules to its tools",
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
		return errors.New("the tools of `glassroom mcp` need a shell, which a wasm sandbox lacks; " +
			"use --isolation gvisor, or `glassroom mcp wrap` for a server that is a module")
	}
	config := glassroom.Config{
		Policy: p, PolicyFile: o.policy.used, Name: o.name, Relayed: true,
		Notice: func(text string) { fmt.Fprintln(os.Stderr, "glassroom:", plain.Text(text)) },
	}
	if err := describeCaller(&config); err != nil {
		return err
	}
	serverIn, toServer := io.Pipe()
	fromServer, serverOut := io.Pipe()
	if len(args) > 0 {
		config.Main = &glassroom.Command{Args: args, Stdin: serverIn, Stdout: serverOut, Stderr: os.Stderr, Relayed: true}
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a client that has gone must not cut the record short
	ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer stop()
	sandbox, err := glassroom.Start(context.WithoutCancel(ctx), config)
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
		tools := mcptools.Config{Sandbox: sandbox, State: glassroom.State{Dir: config.StateDir}}
		tools.Review = p.Workspace.Mode == policy.WorkspaceReview
		go func() { serverOut.CloseWithError(mcptools.Serve(over, tools, serverIn, serverOut)) }()
	}

	relayErr := sandbox.RelayMCP(ctx, duplex{os.Stdin, os.Stdout}, duplex{fromServer, toServer})
	toServer.Close()
	if len(args) > 0 && relayErr == nil {
		select {
		case <-over.Done():
		case <-time.After(serverGrace):
		}
	}
	fromServer.Close()
	_ = sandbox.Close() // Wait returns the same error
	result, err := sandbox.Wait()
	if err = errors.Join(relayErr, err); err != nil {
		return err
	}
	printSummary(os.Stderr, useColour(os.Stderr), result, p)
	return exitStatus(result.Status)
}

// duplex is the two directions of one side of a conversation.
type duplex struct {
	io.Reader
	io.Writer
}
