package glassroom_test

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/standin"
)

// The kernel is stopped in both cases, as one that waits for its file server is.
func TestAFileServerThatEndsDuringTheStartEndsIt(t *testing.T) {
	for _, moment := range []string{"boot", "first command"} {
		t.Run(moment, func(t *testing.T) {
			var kernel, files int
			ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
			defer cancel()
			ctx = standin.With(ctx, standin.Hooks{Launched: func(pids []int) {
				if kernel, files = pids[0], pids[1]; moment == "boot" {
					_ = syscall.Kill(kernel, syscall.SIGSTOP)
					// By then the file server has said that it is ready.
					kill := time.AfterFunc(time.Second, func() { _ = syscall.Kill(files, syscall.SIGKILL) })
					t.Cleanup(func() { kill.Stop() })
				}
			}})
			config := configOf(t)
			config.Main = &glassroom.Command{Args: []string{"true"}}
			config.Starting = func() error {
				_ = syscall.Kill(kernel, syscall.SIGSTOP)
				return syscall.Kill(files, syscall.SIGKILL)
			}
			result, err := glassroom.Run(ctx, config)
			if ctx.Err() != nil || result.Status != 125 || err == nil || !strings.Contains(err.Error(), "signal: killed") {
				t.Fatalf("status %d, %v; the context: %v", result.Status, err, ctx.Err())
			}
		})
	}
}
