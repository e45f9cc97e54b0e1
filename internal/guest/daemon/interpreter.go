package daemon

import (
	"cmp"
	"errors"
	"fmt"

	"connectrpc.com/connect"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	pb "github.com/glassroom-sandbox/glassroom/internal/guest/daemon/daemonpb"
	"github.com/glassroom-sandbox/glassroom/internal/guest/interpreter/contexts"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// driver is the process of one of the interpreter's contexts. Clients cannot list it.
type driver struct {
	*process
	limits *reachedLimits
}

func (d *daemon) startDriver(command contexts.Command) (contexts.Process, error) {
	config := &pb.Command{Cmd: command.Args[0], Args: command.Args[1:], Cwd: command.Dir}
	who, err := d.userNamed("")
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	p, err := d.spawn(who, &pb.StartRequest{Process: config})
	if connect.CodeOf(err) == connect.CodeInvalidArgument {
		return nil, fmt.Errorf("%w: %w", contexts.ErrInvalid, errors.Unwrap(err))
	} else if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err) // without the code
	}
	p.Relay(control.Streams{Stdin: command.Stdin, Stdout: command.Stdout, Stderr: command.Stderr})
	return driver{p, &d.limits}, nil
}

func (p driver) Wait() (int, error) {
	status := p.process.Wait(0)
	if code, reason := p.limits.explain(p.process, status); reason != "" {
		return code, errors.New(reason)
	}
	return child.ShellStatus(status), nil
}
