package daemon

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/interpreter"
	"github.com/glassroom-sandbox/glassroom/internal/interpreter/contexts"
)

// interpreter is what answers on control.InterpreterPort.
func (d *daemon) interpreter() http.Handler {
	return interpreter.New(interpreter.Config{Start: d.startDriver, Dir: d.Home, Timeout: d.CommandTime})
}

// driverProcess is the process of one of the interpreter's contexts.
type driverProcess struct {
	cmd    *exec.Cmd
	output sync.WaitGroup
	exited atomic.Bool
}

func (d *daemon) startDriver(command contexts.Command) (contexts.Process, error) {
	who := d.defaultUser()
	cmd := &exec.Cmd{Args: command.Args, Dir: command.Dir, SysProcAttr: d.attributes(who)}
	if !filepath.IsAbs(cmd.Dir) {
		cmd.Dir = filepath.Join(who.home, cmd.Dir)
	}
	if info, err := os.Stat(cmd.Dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%w: %s is not a folder; make it first", contexts.ErrInvalid, cmd.Dir)
	}
	cmd.Env = d.environment(who, map[string]string{"PWD": cmd.Dir})
	for _, dir := range filepath.SplitList(variablesOf(cmd.Env)["PATH"]) {
		if found, err := exec.LookPath(dir + "/" + cmd.Args[0]); err == nil && filepath.IsAbs(dir) {
			cmd.Path = found
			break
		}
	}
	if cmd.Path == "" {
		return nil, fmt.Errorf("%s is not on the PATH; use a template that has it", cmd.Args[0])
	}

	// Closing the child's ends also ends the copies, should it not start.
	p := &driverProcess{cmd: cmd}
	var ends [2]*os.File
	for i, to := range []io.Writer{command.Stdout, command.Stderr} {
		from, end, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		defer end.Close()
		if ends[i] = end; d.isRoot {
			_ = end.Chown(who.uid, who.gid) // without it, only opening /dev/stdout fails
		}
		p.output.Go(func() {
			defer from.Close()
			_, _ = io.Copy(to, from) // neither end fails
		})
	}
	cmd.Stdout, cmd.Stderr = ends[0], ends[1]
	stdin, err := cmd.StdinPipe()
	if err = cmp.Or(err, cmd.Start()); err != nil {
		return nil, err
	}
	go func() {
		defer stdin.Close()
		_, _ = io.Copy(stdin, command.Stdin) // Wait reports a driver that has gone
	}()
	return p, nil
}

func (p *driverProcess) Signal(sig syscall.Signal, group bool) error {
	if group && !p.exited.Load() {
		return syscall.Kill(-p.cmd.Process.Pid, sig)
	}
	return p.cmd.Process.Signal(sig)
}

func (p *driverProcess) Wait() (int, error) {
	err := p.cmd.Wait()
	p.exited.Store(true)
	if p.cmd.ProcessState == nil {
		return 0, err
	}
	delivered := make(chan struct{})
	go func() { p.output.Wait(); close(delivered) }()
	select {
	case <-delivered:
	case <-time.After(time.Second): // a child that it left behind holds the pipes
	}
	status := p.cmd.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return status.ExitStatus(), nil
}
