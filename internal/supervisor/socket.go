package supervisor

import (
	"context"
	"fmt"
	"net"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

func (s *Sandbox) listen() error {
	listener, err := s.run.Listen(control.SocketName)
	if err != nil {
		return err
	}
	s.onClose(listener.Close)
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				return
			}
			go s.serveCommand(conn)
		}
	}()
	return nil
}

// serveCommand serves one other glassroom command. An answer that is lost was for one that has gone.
func (s *Sandbox) serveCommand(conn *net.UnixConn) {
	defer conn.Close()
	call, err := control.Receive(conn)
	if err != nil {
		return
	}
	switch call.Op {
	case control.OpStart:
		call.Serve(func(cmd control.Command, streams control.Streams) (control.Process, error) {
			return s.Exec(context.Background(), Command{Command: cmd, Streams: streams})
		})
	case control.OpKill:
		_ = call.Answer(0, nil)
		s.Kill("killed with `glassroom kill`")
		<-s.done // the caller waits for the connection to close
	case control.OpPublish:
		_ = call.Answer(s.Publish(call.Port, call.HostPort))
	case control.OpDialDisplay:
		s.serveDisplay(call, conn)
	case control.OpResume:
		_ = call.Answer(0, s.RaiseBudget(call.USD, call.Tokens))
	case control.OpAllow:
		_ = call.Answer(0, s.steer(func() error { return s.allow(call.Steering) }))
	case control.OpDeny:
		_ = call.Answer(0, s.steer(func() error { return s.deny(call.Steering) }))
	case control.OpRaise:
		_ = call.Answer(0, s.steer(func() error { return s.raise(call.Steering) }))
	case control.OpKeep, control.OpFreeze, control.OpSettle, control.OpUnsettle, control.OpRewind:
		_ = call.Answer(s.serveLayer(call.Op, call.Steering))
	default:
		_ = call.Answer(0, fmt.Errorf("this run's supervisor has no operation %d; it may be of an older version", call.Op))
	}
}
