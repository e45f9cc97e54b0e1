package daemon

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/guest/interpreter"
	"github.com/glassroom-sandbox/glassroom/internal/guest/interpreter/contexts"
)

// interpreter is what answers on control.InterpreterPort.
func (d *daemon) interpreter() http.Handler {
	return interpreter.New(interpreter.Config{Start: d.startDriver, Dir: d.Home, Timeout: d.CommandTime})
}

// driverProcess is the process of one of the interpreter's contexts.
type driverProcess struct {
	*process
	all       *processes
	delivered sync.WaitGroup
}

func (d *daemon) startDriver(command contexts.Command) (contexts.Process, error) {
	started, err := d.spawn(d.defaultUser(), &startRequest{
		Process: processConfig{Cmd: command.Args[0], Args: command.Args[1:], Cwd: command.Dir}, unlisted: true,
	})
	if refusal, ok := errors.AsType[*failure](err); ok && refusal.Code == invalidArgument {
		return nil, fmt.Errorf("%w: %s", contexts.ErrInvalid, refusal.Message)
	} else if err != nil {
		return nil, err
	}
	p := &driverProcess{process: started, all: d.processes}
	p.delivered.Add(2)
	go p.pump(command.Stdout, p.stdout, p.delivered.Done)
	go p.pump(command.Stderr, p.stderr, p.delivered.Done)
	go func() {
		defer p.stdin.Close()
		_, _ = io.Copy(p.stdin, command.Stdin) // Wait reports a driver that has gone
	}()
	return p, nil
}

// Signal reaches the whole group, which is all that contexts ask for.
func (p *driverProcess) Signal(sig syscall.Signal, _ bool) error {
	if !p.all.signal(p.process, sig) {
		return os.ErrProcessDone
	}
	return nil
}

func (p *driverProcess) Wait() (int, error) {
	status := <-p.exit
	for _, from := range []*os.File{p.stdout, p.stderr} {
		_ = from.SetReadDeadline(time.Now()) // fails only if it is closed
	}
	p.delivered.Wait()
	if code, reason := p.all.limits.explain(p.process, status); reason != "" {
		return code, errors.New(reason)
	}
	if status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return status.ExitStatus(), nil
}
