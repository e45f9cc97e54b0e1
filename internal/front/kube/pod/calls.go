package pod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
)

// answer serves one stream. A call goes on if its front dies, so that none is left half done.
func (p *pod) answer(stream net.Conn) {
	defer stream.Close()
	req, err := wire.Read[wire.Request](stream)
	if err != nil {
		return
	}
	var reply wire.Reply
	var port net.Conn
	ctx := context.Background()
	switch sandbox := p.launched(); {
	case req.Op == wire.OpLaunch && req.Launch != nil:
		err = p.launch(ctx, req)
	case sandbox == nil:
		err = errors.New("the pod has no sandbox yet")
	case req.Op == wire.OpDial:
		port, err = dial(ctx, sandbox, req.Port)
	case req.Op == wire.OpSamples:
		reply.Samples = sandbox.Samples(ctx)
	default:
		err = p.change(ctx, sandbox, req)
	}
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		reply.Refusal = refused
	} else if err != nil {
		reply.Failure = err.Error()
	}
	p.describe(&reply)
	_ = wire.Write(stream, reply) // after a failure, the reads of join fail too
	if port != nil {
		join(stream, port)
	}
}

func (p *pod) launched() *fleet.Sandbox {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sandbox
}

// launch works once, whatever the fronts believe of whose pod this is.
func (p *pod) launch(ctx context.Context, req wire.Request) (err error) {
	p.mu.Lock()
	taken := p.claimed
	p.claimed = true
	p.mu.Unlock()
	if taken {
		return errors.New("the pod has had a sandbox already")
	}
	if req.Launch.From != "" {
		err = snapshot.SetKey(p.config.Store, req.SnapshotKey)
	}
	var sandbox *fleet.Sandbox
	if err == nil {
		sandbox, err = p.solo.Launch(ctx, *req.Launch)
	}
	if err != nil {
		close(p.failed)
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sandbox = sandbox
	return nil
}

func (p *pod) change(ctx context.Context, s *fleet.Sandbox, req wire.Request) error {
	switch req.Op {
	case wire.OpDescribe:
		_, err := s.Running()
		return err
	case wire.OpKill:
		s.Kill(req.Reason)
		return nil
	case wire.OpSetTimeout:
		return s.SetTimeout(req.Timeout)
	case wire.OpExtend:
		return s.Extend(req.Timeout)
	case wire.OpSetEgress:
		return s.SetEgress(req.Egress, req.Internet)
	case wire.OpPause:
		return s.Pause(ctx, fleet.SoloKey(s.Info().Owner), false)
	case wire.OpSave:
		return s.SaveTo(ctx, filepath.Join(wire.BerthDir, req.Folder))
	}
	return fmt.Errorf("the call %.40q is not known; build the image again", req.Op)
}

func (p *pod) describe(reply *wire.Reply) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sandbox == nil {
		return
	}
	p.revision++
	info := p.sandbox.Info()
	reply.State = wire.State{Revision: p.revision, Started: info.Started, End: info.End, Size: info.Size}
	reply.Over = p.sandbox.Over()
}

func dial(ctx context.Context, s *fleet.Sandbox, port int) (net.Conn, error) {
	run, err := s.Running()
	if err != nil {
		return nil, err
	}
	conn, err := run.Dial(ctx, port)
	if err != nil {
		return nil, fleet.PortClosed(port)
	}
	return conn, nil
}

// join copies between a front and a port. The front's end of input means that its client has left.
func join(stream, port net.Conn) {
	go func() {
		_, _ = io.Copy(stream, port) // a broken connection is an ended one
		stream.Close()
	}()
	_, _ = io.Copy(port, stream)
	port.Close()
	_ = stream.SetWriteDeadline(time.Now())
	_, _ = io.Copy(io.Discard, stream) // unread data would block the front's writes
}
