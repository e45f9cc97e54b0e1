package gateway

import (
	"context"
	"io"
	"net"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// ServeLocalhost serves a connection to a port of localhost inside, which an
// allow rule with `localhost` gives to host. The caller closes stream.
func (g *Gateway) ServeLocalhost(stream io.ReadWriteCloser, host string, port uint16) {
	if !g.enter() {
		return
	}
	defer g.active.Done()
	ctx, r, route, done := g.route(host, port)
	defer done()
	if g.ctx.Err() != nil {
		route.Decision = refusal(cutReason)
	}
	if route.Verdict == policy.Deny {
		g.block("tcp", upstream.HostPort(route), route.Decision)
		return
	}
	// Closing a pipe ends its reads and writes, where a stream waits for the sandbox to agree.
	near, far := net.Pipe()
	defer near.Close()
	defer context.AfterFunc(ctx, func() { near.Close() })()
	sent := make(chan struct{})
	go func() { _, _ = io.Copy(far, stream); far.Close() }()
	go func() { _, _ = io.Copy(stream, far); far.Close(); close(sent) }()
	r.proxy.Serve(ctx, near, route)
	near.Close()
	select {
	case <-sent:
	case <-ctx.Done():
	}
}
