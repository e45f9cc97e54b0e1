package daemon

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"
)

const (
	// maxMessage bounds one message of a request.
	maxMessage       = 32 << 20
	defaultKeepalive = 90 * time.Second
)

type empty = emptypb.Empty

// handlerOptions turn compression off, because limits.output counts the bytes that are sent.
func handlerOptions() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCompression("gzip", nil, nil), connect.WithReadMaxBytes(maxMessage), connect.WithRequestGate(checkSize))
}

// checkSize comes before the library's own check, whose code the SDKs take for a rate limit.
func checkSize(ctx context.Context, spec connect.Spec, _ connect.Peer, _ http.Header) (context.Context, error) {
	if request := callOf(ctx).request; spec.StreamType != connect.StreamTypeClient && request.ContentLength > maxMessage {
		_, _ = io.Copy(io.Discard, request.Body) // a client that is still sending would not see the error
		return ctx, invalid("the message is over %d bytes; send less at a time", maxMessage)
	}
	return ctx, nil
}

// call is the HTTP exchange under a Connect call. A handler finds it with callOf.
type call struct {
	http.ResponseWriter
	request *http.Request
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// Flush does nothing. The library flushes after each message, and each flush wakes three
// processes, so relay flushes instead: when it has no further message at hand.
func (*call) Flush() {}

// procedure serves one call. Its handler is made at the first use, as most sandboxes use few.
func procedure(makeHandler func(path string) *connect.Handler) http.HandlerFunc {
	var (
		once    sync.Once
		handler http.Handler
	)
	return func(w http.ResponseWriter, r *http.Request) {
		once.Do(func() { handler = makeHandler(r.URL.Path) })
		if r.Header.Get("Connect-Timeout-Ms") == "0" { // E2B's word for no deadline
			r.Header.Del("Connect-Timeout-Ms")
		}
		c := &call{w, r}
		r = r.WithContext(context.WithValue(r.Context(), callKey{}, c))
		r.Body = io.NopCloser(r.Body) // closing it would wait for a client that is still sending
		handler.ServeHTTP(c, r)
	}
}

func unary[In, Out any](serve func(context.Context, *In) (*Out, error)) http.Handler {
	return procedure(func(path string) *connect.Handler {
		return connect.NewUnaryHandlerSimple(path, func(ctx context.Context, in *In) (*Out, error) {
			out, err := serve(ctx, in)
			return out, withCode(err)
		}, handlerOptions())
	})
}

func serverStream[In, Out any](serve func(context.Context, *In, *connect.ServerStream[Out]) error) http.Handler {
	return procedure(func(path string) *connect.Handler {
		return connect.NewServerStreamHandlerSimple(path, func(ctx context.Context, in *In, out *connect.ServerStream[Out]) error {
			return withCode(serve(ctx, in, out))
		}, handlerOptions())
	})
}

func clientStream[In any](serve func(context.Context, *connect.ClientStream[In]) error) http.HandlerFunc {
	handler := procedure(func(path string) *connect.Handler {
		return connect.NewClientStreamHandlerSimple(path, func(ctx context.Context, in *connect.ClientStream[In]) (*empty, error) {
			if deadline, ok := ctx.Deadline(); ok {
				_ = http.NewResponseController(callOf(ctx).ResponseWriter).SetReadDeadline(deadline) // HTTP/1 supports it
			}
			err := serve(ctx, in)
			if err != nil {
				callOf(ctx).Header().Set("Connection", "close")
			}
			return &empty{}, withCode(err)
		}, handlerOptions())
	})
	return func(w http.ResponseWriter, r *http.Request) {
		// An error must go out while the client is still sending. HTTP/1 supports both.
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		handler(w, r)
		_ = control.Flush() // a reply of no stated length is one that a proxy passes on at once
	}
}

// relay sends first, then messages until their channel closes or the call ends,
// and a keepalive after each silence of the length that the client asked for.
func relay[Out any](ctx context.Context, out *connect.ServerStream[Out], first *Out, messages <-chan *Out, keepalive *Out) error {
	c := callOf(ctx)
	seconds, _ := strconv.ParseUint(c.request.Header.Get("Keepalive-Ping-Interval"), 10, 32)
	interval := cmp.Or(time.Duration(seconds)*time.Second, defaultKeepalive)
	silence := time.NewTimer(interval)
	defer silence.Stop()
	for next := first; next != nil; silence.Reset(interval) {
		if err := out.Send(next); err != nil {
			return err
		}
		select {
		case next = <-messages:
			continue
		default:
			c.ResponseWriter.(http.Flusher).Flush()
		}
		select {
		case next = <-messages:
		case <-silence.C:
			next = keepalive
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
