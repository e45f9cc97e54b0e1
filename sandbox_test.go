package glassroom_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func configOf(t *testing.T) glassroom.Config {
	environ := []string{"PATH=/usr/bin:/bin", "HOME=" + t.TempDir()}
	return glassroom.Config{Policy: policy.Default(policy.Standard), StateDir: t.TempDir(), Environ: environ}
}

func eachKind(t *testing.T, test func(*testing.T, glassroom.Config)) {
	for _, kind := range []policy.Isolation{policy.GVisor, policy.Container} {
		t.Run(string(kind), func(t *testing.T) {
			config := configOf(t)
			config.Policy.Isolation = kind
			test(t, config)
		})
	}
}

func TestOneSandboxRunsManyCommands(t *testing.T) {
	eachKind(t, func(t *testing.T, config glassroom.Config) {
		sandbox, err := glassroom.Start(t.Context(), config)
		if err != nil {
			t.Fatal(err)
		}
		defer sandbox.Close()
		start := func(ctx context.Context, cmd glassroom.Command) *glassroom.Process {
			process, err := sandbox.Exec(ctx, cmd)
			if err != nil {
				t.Fatal(err)
			}
			return process
		}
		wait := func(process *glassroom.Process, want int) {
			t.Helper()
			if status, err := process.Wait(); status != want || err != nil {
				t.Fatalf("got status %d and %v, want %d", status, err, want)
			}
		}
		var out strings.Builder
		wait(start(t.Context(), glassroom.Command{Args: []string{"tee", "note"}, Dir: "/tmp", Stdin: strings.NewReader("in ")}), 0)
		wait(start(t.Context(), glassroom.Command{Args: []string{"sh", "-c", "cat /tmp/note; echo $V"}, Env: []string{"V=set"}, Stdout: &out}), 0)
		if out.String() != "in set\n" {
			t.Fatalf("printed %q", out.String())
		}
		if _, err := sandbox.Exec(t.Context(), glassroom.Command{Args: []string{"no-such-command"}}); glassroom.StatusOf(err) != 127 {
			t.Fatal(err)
		}

		ctx, cancel := context.WithCancel(t.Context())
		cancelled, left := start(ctx, glassroom.Command{Args: []string{"sleep", "600"}}), start(t.Context(), glassroom.Command{Args: []string{"sleep", "600"}})
		cancel()
		wait(cancelled, 137)
		if err := sandbox.Close(); err != nil {
			t.Fatal(err)
		}
		wait(left, 137)
		if _, err := sandbox.Exec(t.Context(), glassroom.Command{Args: []string{"true"}}); !errors.As(err, new(*glassroom.EndedError)) {
			t.Fatal(err)
		}
	})
}

func TestRunsLeaveNothingInTheCallingProcess(t *testing.T) {
	held := func() (descriptors, goroutines int) {
		open, _ := os.ReadDir("/proc/self/fd")
		return len(open), runtime.NumGoroutine()
	}
	eachKind(t, func(t *testing.T, config glassroom.Config) {
		run := func(command string, want int) {
			config.Main = &glassroom.Command{Args: []string{command}}
			if result, err := glassroom.Run(context.Background(), config); result.Status != want {
				t.Fatal(result, err)
			}
		}
		run("true", 0)
		descriptors, goroutines := held()
		for range 3 {
			run("true", 0)
			run("no-such-command", 127)
		}
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
			d, g := held()
			if d <= descriptors && g <= goroutines {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("%d descriptors became %d, and %d goroutines %d", descriptors, d, goroutines, g)
			}
		}
	})
}

func TestExecKeepsASecretOut(t *testing.T) {
	const secret = "made-up-value-0123456789abcdef"
	config := configOf(t)
	config.Environ = append(config.Environ, "TOKEN="+secret)
	config.Policy.Network.Allow = []policy.HostRule{{Host: "api.test"}}
	config.Policy.Secrets = map[string]policy.Secret{"TOKEN": {From: "env:TOKEN", Hosts: []string{"api.test"}}}
	config.Policy.Guard.ScrubOutput = false
	sandbox, err := glassroom.Start(t.Context(), config)
	must(t, err)
	defer sandbox.Close()
	var out strings.Builder
	process, err := sandbox.Exec(t.Context(), glassroom.Command{
		Args: []string{"sh", "-c", `echo $TOKEN $0 $V $1`, secret, "other"}, Env: []string{"V=" + secret}, Stdout: &out,
	})
	must(t, err)
	_, err = process.Wait()
	must(t, err)
	placeholder, _, _ := strings.Cut(out.String(), " ")
	if placeholder == secret || out.String() != strings.Repeat(placeholder+" ", 3)+"other\n" {
		t.Fatalf("the sandbox saw %q", out.String())
	}
}

func TestStartExpandsPresets(t *testing.T) {
	config := configOf(t)
	config.Policy.Use = []string{"npm"}
	config.Environ = append(config.Environ, "NPM_CONFIG_REGISTRY=https://registry.test/")
	config.Main = &glassroom.Command{Args: []string{"true"}}
	result, err := glassroom.Run(t.Context(), config)
	must(t, err)
	stored, err := os.ReadFile(filepath.Join(config.StateDir, "runs", result.ID, "policy.json"))
	if !strings.Contains(string(stored), `"registry.test"`) || len(config.Policy.Use) != 1 {
		t.Fatalf("the run's policy is %s (%v), and the caller's uses %q", stored, err, config.Policy.Use)
	}

}
