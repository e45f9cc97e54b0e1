package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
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
	who, err := d.userFor(command.Dir)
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

// userFor picks who runs a context in dir. E2B's run as root, so its clients expect root's folders to work.
func (d *daemon) userFor(dir string) (*account, error) {
	who, err := d.userNamed("")
	if err != nil || !d.isRoot {
		return who, err
	}
	dir = d.resolve(who, dir)
	if root := findAccount("root"); root != nil && (subpath.Within(dir, "/root") || !who.mayEnter(dir)) {
		return root, nil
	}
	return who, nil
}

// mayEnter goes by the modes of a folder and of those above it. What is missing does not count.
func (a *account) mayEnter(dir string) bool {
	for ; dir != "/"; dir = path.Dir(dir) {
		var stat unix.Stat_t
		search := uint32(unix.S_IXOTH)
		switch {
		case unix.Stat(dir, &stat) != nil:
			continue
		case int(stat.Uid) == a.uid:
			search = unix.S_IXUSR
		case slices.Contains(a.groups(), stat.Gid):
			search = unix.S_IXGRP
		}
		if stat.Mode&search == 0 {
			return false
		}
	}
	return true
}

func (p driver) Wait() (int, error) {
	status := p.process.Wait(0)
	if code, reason := p.limits.explain(p.process, status); reason != "" {
		return code, errors.New(reason)
	}
	return child.ShellStatus(status), nil
}
