package supervisor

import (
	"context"
	"fmt"
	"net"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// SocketName is where in a run's folder its supervisor takes orders. Only the
// caller can enter that folder, and no sandbox sees it.
const SocketName = "control.sock"

func (s *Sandbox) listen() error {
	listener, err := s.run.Listen(SocketName)
	if err != nil {
		return err
	}
	s.onClose(listener.Close)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.obey(conn)
		}
	}()
	return nil
}

// obey serves one other glassroom command. An answer that is lost was for one that has gone.
func (s *Sandbox) obey(conn net.Conn) {
	defer conn.Close()
	call, err := control.Receive(conn)
	if err != nil {
		return
	}
	switch call.Op {
	case control.OpStart:
		call.Serve(func(cmd control.Command, streams control.Streams) (control.Process, error) {
			if _, err := s.concealCommand(&cmd); err != nil {
				return nil, err
			}
			return s.Exec(context.Background(), Command{Command: cmd, Streams: streams})
		})
	case control.OpKill:
		_ = call.Answer(0, nil)
		s.Kill("killed with `glassroom kill`")
		<-s.done // the caller waits for the connection to close
	case control.OpPublish:
		_ = call.Answer(s.Publish(call.Port, call.HostPort))
	case control.OpResume:
		_ = call.Answer(0, s.resume(call.USD, call.Tokens))
	default:
		_ = call.Answer(0, fmt.Errorf("this run's supervisor has no operation %d; it may be of an older version", call.Op))
	}
}
