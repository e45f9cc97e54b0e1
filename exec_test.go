package glassroom_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom"
)

// signalHelpers signals this process's own children, which are its sandbox's helpers.
func signalHelpers(t *testing.T, sig syscall.Signal) {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	found := false
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			if pid, err := strconv.Atoi(child); err == nil && syscall.Kill(pid, sig) == nil {
				found = true
			}
		}
	}
	if !found {
		t.Fatal("found no helper")
	}
}

func TestExecEndsWithItsContextWhileStarting(t *testing.T) {
	eachKind(t, func(t *testing.T, config glassroom.Config) {
		sandbox, err := glassroom.Start(t.Context(), config)
		if err != nil {
			t.Fatal(err)
		}
		defer sandbox.Close()
		succeeds := func(script string) bool {
			process, err := sandbox.Exec(t.Context(), glassroom.Command{Args: []string{"sh", "-c", script}})
			if err != nil {
				t.Fatal(err)
			}
			status, _ := process.Wait()
			return status == 0
		}
		succeeds("true") // the sandbox is up

		signalHelpers(t, syscall.SIGSTOP)
		time.Sleep(100 * time.Millisecond) // each thread stops in its own time
		wake := time.AfterFunc(20*time.Second, func() { signalHelpers(t, syscall.SIGCONT) })
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		var out strings.Builder
		_, err = sandbox.Exec(ctx, glassroom.Command{Args: []string{"sh", "-c", "trap '' HUP PIPE; echo late; exec sleep 654"}, Stdout: &out})
		if !wake.Stop() || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("in a sandbox that does not answer: %v", err)
		}
		signalHelpers(t, syscall.SIGCONT)

		if _, err := sandbox.Exec(ctx, glassroom.Command{Args: []string{"touch", "/tmp/ran"}}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with a context that has ended: %v", err)
		}
		gone := `for i in $(seq 100); do sleep 0.1; grep -qs 'slee[p].654' /proc/[0-9]*/cmdline || exit 0; done; exit 1`
		if !succeeds(gone) || succeeds("test -e /tmp/ran") || out.Len() > 0 {
			t.Errorf("an abandoned command went on, and printed %q", &out)
		}
	})
}

func TestStartWithAContextThatHasEnded(t *testing.T) {
	eachKind(t, func(t *testing.T, config glassroom.Config) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		config.Main = &glassroom.Command{Args: []string{"true"}}
		result, err := glassroom.Run(ctx, config)
		if made, _ := os.ReadDir(config.StateDir); result.Status != 137 || !errors.Is(err, context.Canceled) || len(made) > 0 {
			t.Errorf("status %d, %v; made %v", result.Status, err, made)
		}
	})
}
