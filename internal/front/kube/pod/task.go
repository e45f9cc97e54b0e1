package pod

import (
	"context"
	"io"
	"os/exec"
	"syscall"
	"time"
)

// stopTimeout is how long a task may ignore SIGTERM. With sinkTimeout, it is within the grace period.
const stopTimeout = 30 * time.Second

// RunTask starts this program again with args, and returns its exit status. It passes on the end of ctx.
func RunTask(ctx context.Context, args []string, stdout, stderr io.Writer) (int, error) {
	cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
	cmd.Args[0], cmd.Stdout, cmd.Stderr = "glassroom", stdout, stderr
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopTimeout
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
