//go:build integration

package contexts_test

import (
	"os"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom"
	. "github.com/glassroom-sandbox/glassroom/internal/guest/interpreter/contexts"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// The level light also scrubs output, which frames must get through.
func TestContextsFromTheHost(t *testing.T) {
	for _, level := range []policy.Level{policy.Standard, policy.Light} {
		t.Run(string(level), func(t *testing.T) {
			t.Parallel()
			sandbox, err := glassroom.Start(t.Context(), glassroom.Config{
				Policy: policy.Default(level), StateDir: t.TempDir(), Environ: append(os.Environ(), sciencePath(t)),
			})
			if err != nil {
				t.Fatal(err)
			}
			defer sandbox.Close()
			set := New(Config{Start: func(c Command) (Process, error) {
				return sandbox.Exec(t.Context(), glassroom.Command{Args: c.Args, Dir: c.Dir, Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr})
			}})
			defer set.Close()
			long := strings.Repeat("z", 20_000)
			for language, steps := range map[Language][]step{
				Python: {
					{code: "x = 'z' * 20_000; print('now')\nwhile True: pass", stdout: "now\n", failure: "KeyboardInterrupt"},
					{code: "print(1, end=''); x", stdout: "1", text: "'" + long + "'"},
					{code: "import os; os._exit(1)", failure: Died},
					{code: "x", failure: "NameError"},
				},
				JavaScript: {
					{code: "let x = 1; console.log('now'); for (;;);", stdout: "now\n", failure: "Interrupted"},
					{code: "x", text: "1"},
				},
				Bash: {
					{code: "x=1; echo now; sleep 100", stdout: "now\n", failure: "Interrupted"},
					{code: "printf $x", stdout: "1"},
				},
			} {
				c, err := set.Default(language)
				if err != nil {
					t.Fatal(err)
				}
				session{Context: c, t: t}.steps(steps...)
			}
		})
	}
}
