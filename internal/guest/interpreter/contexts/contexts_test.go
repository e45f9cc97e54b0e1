package contexts_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	. "github.com/glassroom-sandbox/glassroom/internal/guest/interpreter/contexts"
)

func TestBash(t *testing.T) {
	t.Parallel()
	open(t, Bash, Config{}).steps(
		step{code: ""},
		step{code: "declare -A m=([k]=é); x=20; f() { echo f$1; }; mkdir d; cd d"},
		step{code: "f $x; echo ${m[k]} ${PWD##*/} $#; cat; printf e >&2", stdout: "f20\né d 0\n", stderr: "e"},
		step{code: "cat <<E\né$x\nE", stdout: "é20\n"},
		step{code: "(exit 3)", failure: "ExitStatus", value: "3"},
		step{code: "false; echo on", stdout: "on\n"},
		step{code: "echo a\nnothing-here", stdout: "a\n", stderr: "line 2: nothing-here", failure: "ExitStatus", value: "127"},
		step{code: "if", stderr: "syntax error", failure: "ExitStatus", value: "2"},
		step{code: "set -e; g() { (exit 4); echo no; }; false || echo yes; g; echo no", stdout: "yes\n", failure: "ExitStatus", value: "4"},
		step{code: "set -e; y=$(false); echo no", failure: "ExitStatus", value: "1"},
		step{code: "set -e; for i in 1 2; do false; echo no; done; echo no", failure: "ExitStatus", value: "1"},
		step{code: "set -e; g() { false; echo no; }; h() { g; echo no; }; h; echo no", failure: "ExitStatus", value: "1"},
		step{code: "break"},
		step{code: "printenv A x", env: map[string]string{"A": "a\n'b", "x": "1"}, stdout: "a\n'b\n1\n"},
		step{code: "echo ${A-unset} $x; printenv x || echo private", stdout: "unset 20\nprivate\n"},
		step{code: "echo now; sleep 100; echo no", stdout: "now\n", failure: "Interrupted"},
		step{code: "h() { while :; do :; done; }; echo now; while :; do h; echo no; done; echo no", stdout: "now\n", failure: "Interrupted"},
		step{code: "echo 'while :; do sleep 9; done' >s; echo now; . ./s; echo no", stdout: "now\n", failure: "Interrupted"},
		step{code: "echo now; for ((;;)); do for i in 1 2; do ((i++)); done; done; echo no", stdout: "now\n", failure: "Interrupted"},
		step{code: "set -u; IFS=:; sleep 100 &"},
		step{code: "echo \"$x$unbound\"; disown; kill -9 \"$!\"; exec >/dev/null", stdout: "20\n"},
		step{code: "exit 9", failure: Died, value: "the context exited with status 9; its state is lost, and the next execution starts afresh"},
		step{code: "echo ${x-unset}", stdout: "unset\n"},
	)
}

func TestTimeout(t *testing.T) {
	t.Parallel()
	// Only code that never ends runs under a real limit. Where code must get somewhere first, its "now" is the limit.
	s := open(t, Bash, Config{})
	s.steps(step{code: "x=1"})
	s.SetLimits(time.Second, time.Minute)
	s.steps(step{code: "sleep 600", failure: TimedOut, value: "reached the time limit of 1s for one execution (limits.command_time)"})
	s.SetLimits(0, time.Second)
	s.steps(step{code: "echo $x", stdout: "1\n"})
	s.interruption = ErrTimeout
	s.steps(
		step{code: "trap '' INT; echo now; sleep 600", stdout: "now\n", failure: TimedOut},
		step{code: "echo ${x-unset}", stdout: "unset\n"},
	)
}

func TestDeathBetweenExecutions(t *testing.T) {
	t.Parallel()
	s := open(t, Bash, Config{})
	s.steps(step{code: "x=1"})
	if err := s.KillFromOutside(); err != nil {
		t.Fatal(err)
	}
	s.steps(step{code: "echo ${x-unset}", stdout: "unset\n", stderr: "exited with status 137 since its last execution"})
}

func TestOutputLimit(t *testing.T) {
	t.Parallel()
	s := open(t, Bash, Config{})
	got := s.execute(Request{Code: "head -c 70M /dev/zero; false"})
	if n := len(got.Stdout); n > MaxOutput || n < MaxOutput/2 || strings.Count(got.Stderr, "left out") != 1 || got.Failure == nil {
		t.Errorf("%d bytes, %q, %v", n, got.Stderr, got.Failure)
	}
	s.steps(step{code: "echo again", stdout: "again\n"})
}

func TestExecutionsTakeTurns(t *testing.T) {
	t.Parallel()
	s := open(t, Bash, Config{})
	var all sync.WaitGroup
	for range 20 {
		all.Go(func() { s.steps(step{code: "echo a; n=$((n + 1)); echo b", stdout: "a\nb\n"}) })
	}
	all.Wait()
	if got := s.execute(Request{Code: "echo $n"}); got.Stdout != "20\n" || got.Count != 21 {
		t.Errorf("got %+v", got)
	}
}

func TestRestartAndRemoveEndRunningCode(t *testing.T) {
	t.Parallel()
	set := newSet(t, Config{})
	c, err := set.Default(Bash)
	if err != nil {
		t.Fatal(err)
	}
	during := func(cause string, act func() error) {
		acted := make(chan error)
		outcome, err := c.Execute(t.Context(), Request{Code: "echo ${x-fresh}; x=1; sleep 100"}, func(output Output) {
			if output.Stdout != "fresh\n" {
				t.Errorf("got %+v", output)
			}
			go func() { acted <- act() }()
		})
		if err := errors.Join(err, <-acted); err != nil || outcome.Count != 1 || outcome.Failure == nil || !strings.Contains(outcome.Failure.Value, cause) {
			t.Fatalf("%s: %+v, %v", cause, outcome, err)
		}
	}
	during("was restarted", func() error { return c.Restart(t.Context()) })
	during("was removed", func() error { return set.Remove(c.ID) })
	if _, err := c.Execute(t.Context(), Request{}, nil); !errors.Is(err, ErrNotFound) {
		t.Errorf("a removed context: %v", err)
	}
	if next, err := set.Default(Bash); err != nil || next == c {
		t.Errorf("the default was not replaced: %v", err)
	}
}

// scripted is a driver that writes what it is told, and heeds neither requests nor signals.
type scripted struct{ over <-chan struct{} }

func (scripted) Signal(syscall.Signal, bool) error { return nil }
func (s scripted) Wait() (int, error)              { <-s.over; return 0, nil }

func startScripted(t *testing.T, afterRequest string) Starter {
	return func(command Command) (Process, error) {
		marker := "\x1e" + command.Args[len(command.Args)-1]
		go func() {
			_, _ = io.CopyN(io.Discard, command.Stdin, BashDriverSize())
			_, _ = io.WriteString(command.Stdout, marker+"E\n")
			_, _ = io.WriteString(command.Stderr, marker+"E\n")
			_, _ = command.Stdin.Read(make([]byte, 1))
			_, _ = io.WriteString(command.Stdout, strings.ReplaceAll(afterRequest, "@", marker))
		}()
		return scripted{t.Context().Done()}, nil
	}
}

func TestBrokenDriverIsGivenUp(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]string{
		"":                                     "did not stop",
		"@B\n@E\n":                             "did not stop",
		"@B\n@?\n":                             "garbled",
		"@B\n@<" + strings.Repeat("x", 10_000): "garbled",
	} {
		config := Config{Start: startScripted(t, script)}
		if want == "did not stop" {
			config.Timeout, config.Grace = time.Second/2, time.Second/2
		}
		s := open(t, Bash, config)
		if got := s.execute(Request{}); got.Failure == nil || !strings.Contains(got.Failure.Value, want) {
			t.Errorf("%.20q: got %+v, want %q", script, got.Failure, want)
		}
	}
}

func TestCodeThatIgnoresAnInterruptIsKilled(t *testing.T) {
	t.Parallel()
	open(t, Bash, Config{Grace: time.Second}).steps(
		step{code: "x=1; trap '' INT; echo now; sleep 100", stdout: "now\n", failure: Died},
		step{code: "echo ${x-unset}", stdout: "unset\n"},
	)
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	set := newSet(t, Config{Start: startScripted(t, "")})
	var c *Context
	for range MaxContexts {
		var err error
		if c, err = set.Create(t.Context(), Bash, ""); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := set.Create(t.Context(), Bash, ""); !errors.Is(err, ErrTooMany) {
		t.Errorf("one context too many: %v", err)
	}
	for want, request := range map[string]Request{
		"over 4 MiB":           {Code: strings.Repeat("x", MaxCode+1)},
		"cannot contain a NUL": {Code: "\x00"},
		"has a NUL":            {Env: map[string]string{"A": "\x00"}},
		`"a b" cannot be`:      {Env: map[string]string{"a b": ""}},
		`"1a" cannot be`:       {Env: map[string]string{"1a": ""}},
		`"" cannot be the n`:   {Env: map[string]string{"": ""}},
	} {
		if _, err := c.Execute(t.Context(), request, nil); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	set = newSet(t, Config{Start: startLocal("PATH=/nowhere")})
	_, err := set.Create(context.Background(), Python, "")
	if err == nil || !strings.Contains(err.Error(), "needs python3") || !strings.Contains(err.Error(), "status 127") || len(set.List()) != 0 {
		t.Errorf("with no Python: %v", err)
	}
}
