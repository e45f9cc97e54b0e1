package contexts_test

import (
	"cmp"
	"context"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/glassroom-sandbox/glassroom/internal/guest/interpreter/contexts"
)

// local runs a driver on this machine, with the tests' own code.
type local struct{ cmd *exec.Cmd }

func startLocal(env ...string) Starter {
	return func(command Command) (Process, error) {
		cmd := exec.Command("env", append(env, command.Args...)...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = command.Dir, command.Stdout, command.Stderr
		cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, time.Second
		stdin, err := cmd.StdinPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			return nil, err
		}
		go func() { _, _ = io.Copy(stdin, command.Stdin) }()
		return local{cmd}, nil
	}
}

func (l local) Signal(sig syscall.Signal, group bool) error {
	if group {
		return syscall.Kill(-l.cmd.Process.Pid, sig)
	}
	return l.cmd.Process.Signal(sig)
}

func (l local) Wait() (int, error) {
	_ = l.cmd.Wait()
	status := l.cmd.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return status.ExitStatus(), nil
}

// session is a context under test.
type session struct {
	*Context
	t *testing.T
	// interruption, if set, is the cause with which execute interrupts.
	interruption error
}

func newSet(t *testing.T, config Config) *Set {
	if config.Start == nil {
		config.Start = startLocal("GLASSROOM_IPYTHON=0")
	}
	config.Dir, config.Grace = t.TempDir(), cmp.Or(config.Grace, time.Minute)
	set := New(config)
	t.Cleanup(set.Close)
	return set
}

func open(t *testing.T, language Language, config Config) session {
	t.Helper()
	c, err := newSet(t, config).Create(t.Context(), language, "")
	if err != nil {
		t.Fatal(err)
	}
	return session{Context: c, t: t}
}

// seen is all that one execution gave. Text is that of its main result.
type seen struct {
	Outcome
	Stdout, Stderr, Text string
	Results              []*Result
}

// execute interrupts the code once it has printed "now".
func (s session) execute(request Request) seen {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Minute)
	defer cancel()
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	var got seen
	var stdout strings.Builder
	var err error
	got.Outcome, err = s.Execute(ctx, request, func(output Output) {
		stdout.WriteString(output.Stdout)
		got.Stderr += output.Stderr
		if output.Stdout == "now\n" {
			time.AfterFunc(200*time.Millisecond, func() { interrupt(s.interruption) })
		}
		if output.Result != nil {
			got.Results = append(got.Results, output.Result)
			if output.Result.Main {
				got.Text = output.Result.Text
			}
		}
	})
	if err != nil {
		s.t.Fatal(err)
	}
	got.Stdout = stdout.String()
	return got
}

// step is code and what it must give. Each but stderr and traceback is matched whole.
type step struct {
	code                      string
	env                       map[string]string
	stdout, stderr, text      string
	failure, value, traceback string
}

func (s session) steps(steps ...step) {
	s.t.Helper()
	for _, want := range steps {
		got := s.execute(Request{Code: want.code, Env: want.env})
		var failure Failure
		if got.Failure != nil {
			failure = *got.Failure
		}
		if got.Stdout != want.stdout || got.Text != want.text || failure.Name != want.failure ||
			!strings.Contains(got.Stderr, want.stderr) || want.stderr == "" && got.Stderr != "" ||
			want.value != "" && failure.Value != want.value ||
			!strings.Contains(failure.Traceback, want.traceback) || strings.Contains(failure.Traceback, "<glassroom>") {
			s.t.Errorf("%.200s\n got stdout %.200q, stderr %.400q, text %.200q, failure %.900q\nwant stdout %.200q, stderr %q, text %.200q, failure %q",
				want.code, got.Stdout, got.Stderr, got.Text, failure, want.stdout, want.stderr, want.text, Failure{want.failure, want.value, want.traceback})
		}
	}
}
