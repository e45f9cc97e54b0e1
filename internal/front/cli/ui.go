package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/front/web"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// tokenVariable sets the dashboard's token, which is otherwise new at each start.
const tokenVariable = "GLASSROOM_UI_TOKEN"

func uiCommand() *cobra.Command {
	var address string
	var names []string
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Watch and steer runs, review changes and answer approvals in a browser",
		Long: `Serve the dashboard on this machine's loopback, and print its link.

Whoever has the link can read and steer every run, approve requests and apply changes.
Its token is new at each start, unless ` + tokenVariable + ` sets it.`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:0", "loopback `ADDRESS:PORT` to listen on; port 0 is any free one")
	addUINameFlag(cmd, &names)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		token, err := dashboardToken()
		if err != nil {
			return err
		}
		st, err := openTidyStore(cmd)
		if err != nil {
			return err
		}
		listener, err := listenOnLoopback(address)
		if err != nil {
			return err
		}
		defer listener.Close()
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		base := "http://" + listener.Addr().String()
		if !wantsJSON(cmd) {
			cmd.PrintErrln("glassroom: open this link, and keep it to yourself: it can approve, allow and apply. Ctrl-C stops.")
		}
		access := map[string]string{"link": token.Link(base), "api": base + web.Prefix + "v1", "token": string(token)}
		if err := printResult(cmd, access, token.Link(base)+"\n"); err != nil {
			return err
		}
		return serveDashboard(ctx, listener, web.Config{Store: st, Names: names, Authorize: func(shown string) (web.Access, error) {
			if !token.Is(shown) {
				return web.Access{}, web.ErrUnknownToken
			}
			return web.Access{Sees: func(store.Info) bool { return true }, Decides: true}, nil
		}})
	}
	return withJSON("print the link, the API's address and the token as JSON", cmd)
}

func addUINameFlag(cmd *cobra.Command, names *[]string) {
	cmd.Flags().StringArrayVar(names, "ui-name", nil, "another host `NAME` that the dashboard answers to, such as a proxy's")
}

func dashboardToken() (web.Token, error) {
	token, err := web.NewToken(os.Getenv(tokenVariable))
	if err != nil {
		return "", fmt.Errorf("%s: %w", tokenVariable, err)
	}
	return token, nil
}

// dashboardLink is for a server's log, and so leaves out a token that outlasts the process.
func dashboardLink(token web.Token, server string) string {
	if os.Getenv(tokenVariable) != "" {
		return server + web.Prefix + " (with the token in " + tokenVariable + ")"
	}
	return token.Link(server)
}

func listenOnLoopback(address string) (net.Listener, error) {
	host, port, _ := net.SplitHostPort(address)
	if port != "" && (host == "" || host == "localhost") {
		address = "127.0.0.1:" + port
	}
	at, err := netip.ParseAddrPort(address)
	if err != nil || !at.Addr().IsLoopback() {
		return nil, fmt.Errorf("--listen takes a loopback address and a port, such as 127.0.0.1:7070, not %q; from another machine, "+
			"forward the port with `ssh -L`", address)
	}
	listener, err := net.Listen("tcp", at.String())
	if err != nil {
		return nil, fmt.Errorf("%w; leave out --listen to take any free port", err)
	}
	return listener, nil
}

func serveDashboard(ctx context.Context, listener net.Listener, config web.Config) error {
	mux := http.NewServeMux()
	mux.Handle(web.Prefix, web.New(config))
	mux.Handle("GET /{$}", http.RedirectHandler(web.Prefix, http.StatusFound))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	// Let an apply finish. One that is cut short is picked up by the next.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}
