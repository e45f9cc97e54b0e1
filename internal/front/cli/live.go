package cli

import (
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// dialRun connects to the supervisor of a live run.
func dialRun(cmd *cobra.Command, ref string) (*net.UnixConn, error) {
	run, err := openTidyRun(cmd, ref)
	if err != nil {
		return nil, err
	}
	return run.DialLive(cmd.Context(), control.SocketName)
}

// askRun makes one request of a live run, and waits until it is carried out.
func askRun(cmd *cobra.Command, ref string, request *control.Request) (int, error) {
	conn, err := dialRun(cmd, ref)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	answer, err := control.Ask(conn, request)
	if err == nil {
		_, _ = io.Copy(io.Discard, conn) // however it closes, the supervisor is done
	}
	return answer, err
}

func killCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "kill RUN",
		Short:             "End a run at once; its changes and its record stay",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := openTidyRun(cmd, runArg(args))
			if err != nil {
				return err
			}
			return stateOf(run, nil).Kill(cmd.Context(), run.ID)
		},
	}
}

func publishCommand() *cobra.Command {
	return withJSON("print JSON", &cobra.Command{
		Use:               "publish RUN [HOSTPORT:]PORT",
		Short:             "Offer a port of a running sandbox on this machine's loopback",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			var ports policy.PortMap
			if err := ports.UnmarshalText([]byte(args[1])); err != nil {
				return err
			}
			hostPort, err := askRun(cmd, args[0],
				&control.Request{Op: control.OpPublish, Port: int(ports.Inside), HostPort: int(ports.Host)})
			if err != nil {
				return err
			}
			published := store.Port{Inside: int(ports.Inside), Host: fmt.Sprintf("127.0.0.1:%d", hostPort)}
			return printResult(cmd, published, published.Host+"\n")
		},
	})
}

func resumeCommand() *cobra.Command {
	var request glassroom.Budget
	cmd := &cobra.Command{
		Use:               "resume RUN",
		Short:             "Wake a run that was suspended at its budget",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !(request.USD >= 0) || request.Tokens < 0 {
				return errors.New("--usd and --tokens take the new budget, a positive number")
			}
			run, err := openTidyRun(cmd, runArg(args))
			if err != nil {
				return err
			}
			return stateOf(run, nil).Resume(cmd.Context(), run.ID, request)
		},
	}
	cmd.Flags().Float64Var(&request.USD, "usd", 0, "raise the budget to `N` US dollars")
	cmd.Flags().Int64Var(&request.Tokens, "tokens", 0, "raise the budget to `N` tokens")
	return cmd
}
