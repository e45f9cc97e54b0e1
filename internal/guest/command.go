package guest

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// process is a command as the control protocol sees it.
type process struct{ *child.Process }

// Wait does not wait for children that the command left behind.
func (p process) Wait() (int, error) { return child.ShellStatus(p.Process.Wait(0)), nil }

// WasLast relies on every process of the sandbox being a descendant of process 1.
func (process) WasLast() bool {
	return errors.Is(unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD)
}

func (g *guest) start(cmd control.Command, streams control.Streams) (control.Process, error) {
	if len(cmd.Args) == 0 {
		return nil, errors.New("no command given")
	}
	if info, err := os.Stat(cmd.Dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("the working folder %s does not exist in the sandbox", cmd.Dir)
	}
	var attr syscall.SysProcAttr
	if cmd.User != "" {
		who, err := lookUpUser(cmd.User)
		if err != nil {
			return nil, err
		}
		attr.Credential = &who.Credential
		if _, set := child.ParseEnv(cmd.Env)["HOME"]; !set {
			cmd.Env = append(cmd.Env, "HOME="+who.home)
		}
	}
	name := cmd.Args[0]
	program := child.LookPath(name, cmd.Dir, child.ParseEnv(cmd.Env))
	if program == "" {
		return nil, &control.Refusal{Status: control.StatusNotFound, Reason: name + ": command not found in the sandbox"}
	}
	var p *child.Process
	err := g.onMainThread(func() (err error) {
		p, err = g.children.Start(program, cmd, attr)
		return err
	})
	switch errno, ofExec := err.(syscall.Errno); { //nolint:errorlint // a wrapped one is not the exec's
	case errno == unix.ENOENT:
		return nil, &control.Refusal{Status: control.StatusNotFound, Reason: name + ": its interpreter was not found in the sandbox"}
	case errno == unix.EAGAIN:
		return nil, fmt.Errorf("%s: the sandbox is at its process limit", name)
	case ofExec:
		return nil, &control.Refusal{Status: control.StatusNotExecutable, Reason: fmt.Sprintf("%s: cannot be executed: %v", name, err)}
	case err != nil:
		return nil, err
	}
	p.Relay(streams)
	return process{p}, nil
}

// terminate ends a command's process group or, with zero, the whole workload. A
// shell dies of SIGTERM at once, so it waits for all, not only for the command.
func (g *guest) terminate(leader int, grace time.Duration) {
	if leader > 1 {
		child.TerminateGroup(leader, grace)
		return
	}
	own := 1
	if g.daemon.Load() != nil {
		own++
	}
	child.Terminate(-1, grace, func() bool { return countProcesses() > own })
}

func countProcesses() (count int) {
	entries, _ := os.ReadDir("/proc") // without them there is nobody to wait for
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err == nil {
			count++
		}
	}
	return count
}
