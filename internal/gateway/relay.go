package gateway

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/link"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/quota"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/sniff"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// passTCP carries a connection unread. It dials before it accepts, so that a
// closed port looks closed from inside, and a server may speak first.
func (g *Gateway) passTCP(ctx context.Context, r *routing, attempt *link.Attempt, c policy.Connection) {
	origin := g.connect(ctx, c, r.dialer.Direct)
	if origin == nil {
		attempt.Refuse()
		return
	}
	defer origin.Close()
	g.accept(ctx, attempt, func(conn *link.Conn) { g.relayChecked(conn, bufio.NewReader(conn), origin, c) })
}

// relayChecked relays conn, which in reads, unless it starts with a TLS handshake for another host.
func (g *Gateway) relayChecked(conn *link.Conn, in *bufio.Reader, origin net.Conn, c policy.Connection) {
	g.relay(conn, origin, c, func() (io.Reader, error) {
		if !sniff.IsTLS(in) {
			return in, nil
		}
		return sniff.CheckHello(in, c.Host, false)
	})
}

// passWeb carries a connection to port 80 or 443 of a host with inspect: false.
// Such addresses are often shared among sites, so the client has to name the
// allowed one before anything is dialled.
func (g *Gateway) passWeb(ctx context.Context, r *routing, conn *link.Conn, in *bufio.Reader, c policy.Connection) {
	var checked io.Reader = in
	switch {
	case sniff.IsTLS(in):
		var err error
		if checked, err = sniff.CheckHello(in, c.Host, true); err != nil {
			g.block("tls", upstream.HostPort(c), refusal(err.Error()))
			conn.Abort()
			return
		}
	case !sniff.IsSSH(in):
		r.proxy.Serve(ctx, sniff.Conn{Conn: conn, Reader: in}, c)
		return
	}
	origin := g.connect(ctx, c, func(ctx context.Context, c policy.Connection) (net.Conn, error) {
		return r.dialer.Web(ctx, c, "https")
	})
	if origin == nil {
		conn.Abort()
		return
	}
	defer origin.Close()
	g.relay(conn, origin, c, func() (io.Reader, error) { return checked, nil })
}

// connect dials a connection that will not be inspected, once the rates and a
// person allow it, and records the result. It returns nil on failure.
func (g *Gateway) connect(ctx context.Context, c policy.Connection, dial func(context.Context, policy.Connection) (net.Conn, error)) net.Conn {
	target := upstream.HostPort(c)
	if exceeded := g.rates.Take(c.Rates, g.config.Now()); exceeded != nil {
		g.block("tcp", target, policy.Decision{Rule: exceeded.Rule, Reason: exceeded.Reason()})
		return nil
	}
	if c.Verdict == policy.Ask {
		if err := g.config.Approver.Ask(ctx, approval.ForHost(target)); err != nil {
			g.block("tcp", target, policy.Decision{Rule: c.Rule, Reason: err.Error()})
			return nil
		}
	}
	origin, err := dial(ctx, c)
	if refused, ok := errors.AsType[*upstream.AddressError](err); ok {
		g.block("tcp", target, refused.Decision)
		return nil
	}
	event := audit.Event{Kind: audit.NetConnect, Verdict: audit.Allowed, Target: target, Protocol: "tcp", Rule: c.Rule}
	if err != nil {
		event.Outcome, event.Reason = audit.Failed, err.Error()
		g.config.Events.Record(event)
		return nil
	}
	event.Outcome, event.Address = audit.Succeeded, origin.RemoteAddr().String()
	g.config.Events.Record(event)
	return origin
}

// relay copies both ways until each has ended, or either fails. outgoing gives
// what may be sent, and may wait for the client to speak.
func (g *Gateway) relay(conn *link.Conn, origin net.Conn, c policy.Connection, outgoing func() (io.Reader, error)) {
	started := time.Now()
	event := audit.Event{Kind: audit.NetConnect, Op: "close", Target: upstream.HostPort(c), Protocol: "tcp"}
	var sentAll atomic.Bool
	abort := func() {
		conn.Abort()
		if tcp, ok := origin.(*net.TCPConn); ok && !sentAll.Load() {
			_ = tcp.SetLinger(0) // a reset, so that a cut upload does not look whole
		}
		origin.Close()
	}
	defer context.AfterFunc(g.ctx, abort)()

	var sending sync.WaitGroup
	g.sending.Add(1)
	sending.Go(func() {
		defer g.sending.Add(-1)
		in, err := outgoing()
		if err != nil {
			g.block("tls", event.Target, refusal(err.Error()))
			abort()
			return
		}
		event.Sent, err = io.Copy(progress{g.upload.Writer(origin), &g.relayed}, in)
		sentAll.Store(err == nil)
		if over, ok := errors.AsType[*quota.UploadError](err); ok {
			g.block("tcp", event.Target, policy.Decision{Rule: quota.UploadRule, Reason: over.Error()})
			abort()
			return
		}
		// A failed write is left for the other direction to meet, after what the
		// origin has said already.
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "read" {
			abort()
		} else if half, ok := origin.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	})
	var err error
	if event.Bytes, err = io.Copy(conn, origin); err != nil {
		abort()
	} else {
		_ = conn.CloseWrite()
	}
	sending.Wait()
	event.Millis = time.Since(started).Milliseconds()
	g.config.Events.Record(event)
}

// progress counts the writes to a writer.
type progress struct {
	io.Writer
	writes *atomic.Int64
}

func (p progress) Write(b []byte) (int, error) {
	defer p.writes.Add(1)
	return p.Writer.Write(b)
}
