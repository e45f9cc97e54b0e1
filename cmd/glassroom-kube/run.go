package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/task"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func runCommand(t *target) *cobra.Command {
	job := task.Task{Stdout: os.Stdout, Stderr: os.Stderr}
	cmd := &cobra.Command{
		Use:     "run -p FILE [flags] -- CMD [ARG…]",
		Short:   "Run one command in a sandbox, as a Job",
		Example: "  glassroom-kube run -p agent.yaml --image registry.example.com/agent:1 -- python3 /srv/agent.py",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || job.PolicyName == "" {
				return errors.New("a policy and a command are needed; usage: glassroom-kube " + cmd.Use)
			}
			return nil
		},
		RunE: t.with(func(cmd *cobra.Command, c *cluster.Client, args []string) (err error) {
			if job.Policy, err = readPolicy(job.PolicyName); err != nil {
				return fmt.Errorf("--policy: %w", err)
			}
			job.Command = args
			signal.Ignore(syscall.SIGPIPE) // the Job is deleted even if our reader leaves
			status, err := job.Run(cmd.Context(), c)
			if err == nil {
				return exitStatus(status)
			}
			return errors.Join(context.Cause(cmd.Context()), err)
		}),
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVarP(&job.PolicyName, "policy", "p", "", "policy `FILE`")
	flags.StringVar(&job.Image, "image", "", "the pod's `IMAGE`, from \"make image\" (default: that of the PodTemplate)")
	return cmd
}

// readPolicy reads just enough for the parser to see that a file is too large.
func readPolicy(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, policy.MaxFileSize+1))
}
