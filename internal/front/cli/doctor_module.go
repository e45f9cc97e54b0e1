package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/front/verify/puppet"
	"github.com/glassroom-sandbox/glassroom/policy"
)

var (
	errLearnWasm = errors.New("learn watches hosts and commands, and a wasm sandbox has neither; run the module, and `glassroom why` names the folders that it lacked")
	errMCPWasm   = errors.New("the tools of `glassroom mcp` need a shell, which a wasm sandbox lacks; use --isolation gvisor, or `glassroom mcp wrap` for a server that is a module")
)

// trialModule is doctor's trial run with a module in place of the shell.
func trialModule(ctx context.Context, config glassroom.Config) (glassroom.Result, error) {
	module := config.Dir + "/trial.wasm"
	if err := os.WriteFile(module, puppet.Module(), 0o644); err != nil {
		return glassroom.Result{}, err
	}
	stdin, orders := io.Pipe()
	answers, stdout := io.Pipe()
	defer stdin.Close()
	config.Main = &glassroom.Command{Args: []string{module}, Stdin: stdin, Stdout: stdout, Stderr: config.Main.Stdout}
	go func() {
		defer orders.Close()
		// A failure shows in the result.
		_, _ = puppet.NewClient(orders, answers).Do(prober.Step{Op: prober.Write, Path: config.Dir + "/file", Data: []byte("changed\n")})
	}()
	result, err := glassroom.Run(ctx, config)
	stdout.Close()
	if err == nil && result.Status == 0 && result.Changed != 1 {
		err = fmt.Errorf("a trial module changed one file, but review has %d", result.Changed)
	}
	return result, err
}

// trialRunner gives what runs doctor's trial on a kind of isolation.
func trialRunner(kind policy.Isolation) func(context.Context, glassroom.Config) (glassroom.Result, error) {
	if kind == policy.Wasm {
		return trialModule
	}
	return glassroom.Run
}
