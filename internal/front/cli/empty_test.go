package cli

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func walkCommands(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walkCommands(sub, visit)
	}
}

// parseOnly checks a command line without carrying it out.
func parseOnly(args ...string) error {
	root := Root()
	walkCommands(root, func(cmd *cobra.Command) {
		if cmd != root {
			cmd.RunE = func(*cobra.Command, []string) error { return nil }
		}
	})
	root.SetArgs(args)
	root.SetOut(io.Discard)
	root.SetErr(io.Discard)
	return root.Execute()
}

func TestEveryCommandRefusesEmptyArguments(t *testing.T) {
	refused := func(want string, args ...string) {
		if err := parseOnly(args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
	walkCommands(Root(), func(cmd *cobra.Command) {
		path := slices.Clip(strings.Fields(cmd.CommandPath())[1:])
		refused("argument 1 of `"+cmd.CommandPath()+"` is empty", append(path, "")...)
		if _, workload := cmd.Annotations[workloadAt]; !workload && cmd.HasParent() {
			refused("argument 2 of", append(path, "x", "")...)
			refused("argument 2 of", append(path, "x", "--", "")...)
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			refused("--"+flag.Name+" is empty", append(path, "--"+flag.Name+"=")...)
		})
	})
	refused("--allow is empty", "run", "--allow", "a.test", "--allow", "", "--", "true")
	refused("--policy is empty", "run", "-p", "", "--", "true")
	refused("argument 1 of", "run", "--continue", "", "--", "true")
	refused("argument 1 of", "exec", "", "--", "true")
	refused("argument 2 of", "policy", "export", "docker", "")
}

func TestAWorkloadMayHaveEmptyArguments(t *testing.T) {
	for _, line := range []string{
		"run --", "run", "run -e NAME= --", "learn --", "mcp wrap --",
		"exec job --", "exec job", "exec --", "pod --", "policy export docker --",
	} {
		if err := parseOnly(append(strings.Fields(line), "echo", "")...); err != nil {
			t.Errorf("%s: %v", line, err)
		}
	}
	if err := parseOnly(cobra.ShellCompRequestCmd, "policy", ""); err != nil {
		t.Errorf("completion: %v", err)
	}
}
