package supervisor

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// displayTime bounds a connection to the sandbox's X server, which serves one picture.
const displayTime = 30 * time.Second

// serveDisplay connects another glassroom command to the sandbox's X server. It reads none of what passes.
func (s *Sandbox) serveDisplay(call *control.Call, conn *net.UnixConn) {
	ctx, cancel := context.WithTimeout(s.alive, displayTime)
	defer cancel()
	display, err := s.dialDisplay(ctx)
	if err != nil {
		_ = call.Answer(0, err)
		return
	}
	defer display.Close()
	if call.Answer(0, nil) != nil {
		return
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	go func() {
		_, _ = io.Copy(display, conn) // however it ends, the caller is done
		display.Close()
	}()
	_, _ = io.Copy(conn, display)
}

func (s *Sandbox) dialDisplay(ctx context.Context) (net.Conn, error) {
	if s.isWasm() {
		return nil, errors.New("a wasm sandbox has no display")
	}
	if s.isPaused() {
		return nil, errSuspended
	}
	stream, err := s.openRequest(ctx, &control.Request{Op: control.OpDialDisplay})
	if err != nil {
		return nil, err
	}
	return &innerConn{Stream: stream}, nil
}
