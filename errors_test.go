package glassroom_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/verify/puppet"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// wantClass expects an error that matches want, which may be nil, and none of the other sentinels.
func wantClass(t *testing.T, err, want error) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want %v", want)
	}
	for _, class := range []error{glassroom.ErrDenied, glassroom.ErrUnsupported, glassroom.ErrNotFound, glassroom.ErrNotWaiting} {
		if got := errors.Is(err, class); got != errors.Is(want, class) {
			t.Errorf("%q matches %q: %v", err, class, got)
		}
	}
}

func TestErrorsOfStart(t *testing.T) {
	type config = glassroom.Config
	for name, c := range map[string]struct {
		change func(*config)
		want   error
	}{
		"state folder shared": {func(c *config) { c.Policy.Filesystem.Read = []string{c.StateDir} }, glassroom.ErrDenied},
		"main command denied": {func(c *config) { c.Policy.Commands.Deny = []string{"uname"} }, glassroom.ErrDenied},
		"no QEMU": {func(c *config) {
			c.Policy.Isolation, c.Policy.Emulate, c.Environ = policy.MicroVM, true, []string{"PATH=" + c.StateDir}
		}, glassroom.ErrUnsupported},
		"daemon in a container": {func(c *config) { c.Policy.Isolation, c.Daemon = policy.Container, true }, glassroom.ErrUnsupported},
		"tools without a relay": {func(c *config) { c.Policy.Tools.Allow = []policy.ToolRule{{Name: "read_file"}} }, glassroom.ErrUnsupported},
		"unknown preset":        {func(c *config) { c.Policy.Use = []string{"no-such-preset"} }, nil},
		"missing folder":        {func(c *config) { c.Policy.Filesystem.Read = []string{"/no/such/folder"} }, nil},
		"relayed without relay": {func(c *config) { c.Main.Relayed = true }, nil},
		"nothing changed":       {},
	} {
		t.Run(name, func(t *testing.T) {
			config := configOf(t)
			config.Main = &glassroom.Command{Args: []string{"uname"}}
			if c.change == nil {
				_, err := glassroom.Run(t.Context(), config)
				must(t, err)
				return
			}
			c.change(&config)
			_, err := glassroom.Run(t.Context(), config)
			wantClass(t, err, c.want)
		})
	}
}

func TestErrorsOfASandbox(t *testing.T) {
	eachKind(t, func(t *testing.T, config glassroom.Config) {
		ctx, state, shared := t.Context(), glassroom.State{Dir: config.StateDir}, t.TempDir()
		garbage := filepath.Join(shared, "garbage")
		must(t, os.WriteFile(garbage, []byte{0, 1, 2, 3}, 0o755))
		config.Policy.Filesystem.Read = []string{shared}
		config.Policy.Workspace.Mode = policy.WorkspaceNone
		config.Policy.Commands.Deny = []string{"uname"}
		sandbox, err := glassroom.Start(ctx, config)
		must(t, err)
		defer sandbox.Close()
		exec := func(program string) error {
			_, err := sandbox.Exec(ctx, glassroom.Command{Args: []string{program}})
			return err
		}
		must(t, exec("true"))
		wantClass(t, exec("uname"), glassroom.ErrDenied)
		wantClass(t, exec("no-such-command"), nil)
		wantClass(t, exec(garbage), nil)
		_, err = sandbox.Dial(ctx, 8000)
		wantClass(t, err, nil)
		wantClass(t, sandbox.CheckSnapshot(), glassroom.ErrUnsupported)
		wantClass(t, state.Answer(ctx, sandbox.ID()+"-none", glassroom.Answer{}), glassroom.ErrNotWaiting)
		_, err = state.Changes("no-such-run")
		wantClass(t, err, glassroom.ErrNotFound)

		must(t, sandbox.Err())
		sandbox.Kill("enough")
		<-sandbox.Done()
		_, dialErr := sandbox.Dial(ctx, 8000)
		for _, err := range []error{sandbox.Err(), exec("true"), dialErr} {
			ended, ok := errors.AsType[*glassroom.EndedError](err)
			if !ok || *ended != (glassroom.EndedError{Status: 137, Reason: "enough"}) || glassroom.StatusOf(err) != 137 {
				t.Errorf("after the end: %v", err)
			}
		}
		must(t, sandbox.Close())
		_, err = state.Apply(sandbox.ID(), glassroom.ApplyOptions{})
		wantClass(t, err, glassroom.ErrUnsupported)
	})
}

func TestErrorsOfAWasmSandbox(t *testing.T) {
	config := configOf(t)
	config.Policy.Isolation, config.Policy.Workspace.Path, config.Policy.Workspace.Hide = policy.Wasm, t.TempDir(), []string{"hidden.wasm"}
	for _, name := range []string{"hidden.wasm", "shown.wasm"} {
		must(t, os.WriteFile(filepath.Join(config.Policy.Workspace.Path, name), puppet.Module(), 0o644))
	}
	sandbox, err := glassroom.Start(t.Context(), config)
	must(t, err)
	defer sandbox.Close()
	_, err = sandbox.Dial(t.Context(), 8000)
	wantClass(t, err, glassroom.ErrUnsupported)
	_, err = sandbox.Publish(8000, 0)
	wantClass(t, err, glassroom.ErrUnsupported)
	exec := func(sandbox *glassroom.Sandbox, module string) error {
		_, err := sandbox.Exec(t.Context(), glassroom.Command{Args: []string{"./" + module}})
		return err
	}
	must(t, exec(sandbox, "shown.wasm"))
	wantClass(t, exec(sandbox, "shown.wasm"), glassroom.ErrUnsupported)

	other, err := glassroom.Start(t.Context(), config)
	must(t, err)
	defer other.Close()
	wantClass(t, exec(other, "hidden.wasm"), glassroom.ErrDenied)
}

func TestEventsEndWithTheirContext(t *testing.T) {
	config := configOf(t)
	sandbox, err := glassroom.Start(t.Context(), config)
	must(t, err)
	defer sandbox.Close()
	for follow, want := range map[bool]error{true: context.Canceled, false: nil} {
		ctx, cancel := context.WithCancel(t.Context())
		var last error
		for _, last = range (glassroom.State{Dir: config.StateDir}).Events(ctx, sandbox.ID(), follow) {
			if follow {
				cancel()
			}
		}
		cancel()
		if !errors.Is(last, want) {
			t.Errorf("with follow %v the events ended with %v", follow, last)
		}
	}
}
