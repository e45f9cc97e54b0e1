package daemon

import (
	"cmp"
	"context"
	"slices"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	pb "github.com/glassroom-sandbox/glassroom/internal/guest/daemon/daemonpb"
)

// running returns the clients' commands that have not exited, oldest first, after adding any new ones.
func (d *daemon) running(added ...*process) []*process {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.processes = slices.DeleteFunc(slices.Concat(d.processes, added), func(p *process) bool { return !p.Running() })
	return d.processes
}

func (d *daemon) find(by *pb.Selector) (*process, error) {
	if by.GetPid() == 0 && by.GetTag() == "" {
		return nil, invalid("the call names no process; give its pid or tag")
	}
	for _, p := range d.running() {
		if p.info.Pid == by.Pid || by.Tag != "" && p.info.Tag == by.Tag {
			return p, nil
		}
	}
	return nil, missingProcess(by)
}

func missingProcess(by *pb.Selector) error {
	if by.Tag != "" {
		return fail(connect.CodeNotFound, "process with tag %q not found", by.Tag)
	}
	return fail(connect.CodeNotFound, "process with pid %d not found", by.Pid)
}

// start runs a command, which outlives a disconnect but not the call's deadline.
func (d *daemon) start(ctx context.Context, request *pb.StartRequest, out *connect.ServerStream[pb.ProcessReply]) error {
	who, err := d.userOf(ctx)
	if err != nil {
		return err
	}
	p, err := d.spawn(who, request)
	if err != nil {
		return err
	}
	d.running(p)
	events := p.follow(ctx)
	deadline, _ := ctx.Deadline()
	go d.supervise(p, deadline)
	err = relayProcess(ctx, p, events, out)
	if err == nil && p.timedOut.Load() {
		return fail(connect.CodeDeadlineExceeded, "the command was killed at its deadline")
	}
	return err
}

func (d *daemon) attach(ctx context.Context, request *pb.ProcessRequest, out *connect.ServerStream[pb.ProcessReply]) error {
	p, err := d.find(request.Process)
	if err != nil {
		return err
	}
	events := p.follow(ctx)
	if events == nil {
		return missingProcess(request.Process)
	}
	return relayProcess(ctx, p, events, out)
}

func relayProcess(ctx context.Context, p *process, events <-chan *pb.ProcessReply, out *connect.ServerStream[pb.ProcessReply]) error {
	first := &pb.ProcessReply{Event: &pb.ProcessEvent{Start: &pb.Selector{Pid: p.info.Pid}}}
	return relay(ctx, out, first, events, &pb.ProcessReply{Event: &pb.ProcessEvent{Keepalive: &empty{}}})
}

func (d *daemon) list(context.Context, *empty) (*pb.ProcessList, error) {
	list := &pb.ProcessList{}
	for _, p := range d.running() {
		list.Processes = append(list.Processes, p.info)
	}
	return list, nil
}

func (d *daemon) update(_ context.Context, request *pb.UpdateRequest) (*empty, error) {
	p, err := d.find(request.Process)
	switch {
	case err != nil || request.Pty == nil:
	case p.Terminal == nil:
		err = p.cannot("has no terminal to resize")
	default:
		err = p.Resize(int(request.Pty.Size.GetRows()), int(request.Pty.Size.GetCols()))
	}
	return &empty{}, err
}

func (d *daemon) sendInput(ctx context.Context, request *pb.ProcessRequest) (*empty, error) {
	p, err := d.find(request.Process)
	if err == nil {
		err = p.write(ctx, request.Input)
	}
	return &empty{}, err
}

func (d *daemon) streamInput(ctx context.Context, in *connect.ClientStream[pb.InputEvent]) (err error) {
	var p *process
	for err == nil && in.Receive() {
		switch event := in.Msg(); {
		case event.Start != nil:
			p, err = d.find(event.Start.Process)
		case event.Data != nil && p == nil:
			err = invalid("input came before the start message, which names the process")
		case event.Data != nil:
			err = p.write(ctx, event.Data.Input)
		}
	}
	return cmp.Or(err, in.Err())
}

func (d *daemon) closeStdin(_ context.Context, request *pb.ProcessRequest) (*empty, error) {
	p, err := d.find(request.Process)
	switch {
	case err != nil:
	case p.Terminal != nil:
		err = p.cannot("has a terminal; send Ctrl-D (0x04) to end its input")
	case p.Stdin != nil:
		p.Stdin.Close()
	}
	return &empty{}, err
}

func (d *daemon) sendSignal(_ context.Context, request *pb.SignalRequest) (*empty, error) {
	p, err := d.find(request.Process)
	switch {
	case err != nil:
	case request.Signal != pb.Signal_SIGNAL_SIGTERM && request.Signal != pb.Signal_SIGNAL_SIGKILL:
		err = invalid("the signal is neither SIGNAL_SIGTERM nor SIGNAL_SIGKILL; send others with the kill command")
	case p.Signal(unix.Signal(request.Signal), true) != nil:
		err = missingProcess(request.Process)
	}
	return &empty{}, err
}
