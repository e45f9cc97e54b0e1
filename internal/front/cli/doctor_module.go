package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/verify/puppet"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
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
