package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/schema"
)

// halfCloseGrace is how long a client that has stopped sending, and said that
// this request is its last, is taken to be still listening.
const halfCloseGrace = 30 * time.Second

type buffer [64 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// forward sends the request and passes the response back as it comes.
func (x *exchange) forward() error {
	ctx, cancel := x.upstreamContext()
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) { x.address.Store(info.Conn.RemoteAddr().String()) },
	})
	if _, ok := x.out.Header["User-Agent"]; !ok {
		x.out.Header["User-Agent"] = nil // or the transport adds its own
	}
	if x.readsResponse() {
		offerReadable(x.out.Header)
	}
	if x.in.ProtoMajor == 1 {
		_ = http.NewResponseController(x.w).EnableFullDuplex()
	}
	resp, err := x.origins.send(x.out.WithContext(ctx), x.route, x.path, x.in.ProtoMajor == 2)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	x.event.Status, x.event.Outcome = resp.StatusCode, audit.Succeeded
	x.event.Address, _ = x.address.Load().(string)
	if x.bound {
		x.Secrets.Scrubber().Header(resp.Header)
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return x.joinWebSocket(resp)
	}
	if resp.StatusCode < 200 {
		return errors.New("the origin sent a status below 200")
	}
	x.learnHeaderLinks(resp)
	var coding *coding
	if x.readsResponse() && !x.passStored(resp) {
		if coding, err = x.read(resp); err != nil {
			return err
		}
	} else {
		x.call.Meter(resp)
	}
	return x.respond(resp, coding)
}

// upstreamContext ends when the client leaves. A server of HTTP/1 cannot tell
// that from the half-close of a tool such as netcat.
func (x *exchange) upstreamContext() (context.Context, context.CancelFunc) {
	if !x.in.Close {
		return context.WithCancel(x.in.Context())
	}
	ctx, cancel := context.WithCancel(x.ctx)
	stop := context.AfterFunc(x.in.Context(), func() { time.AfterFunc(halfCloseGrace, cancel) })
	return ctx, func() { stop(); cancel() }
}

func (x *exchange) readsResponse() bool { return x.bound || x.needsContent() }

// needsContent reports whether anything but the masking of secrets reads the response.
func (x *exchange) needsContent() bool {
	return x.Screen != nil || x.learn != nil || x.call != nil && x.decision.API != "" || len(x.decision.ResponseSchemas) > 0
}

// read puts the body of resp through all that needs its content, and returns
// the coding that it came in.
func (x *exchange) read(resp *http.Response) (*coding, error) {
	hasBody := x.in.Method != http.MethodHead && resp.StatusCode != http.StatusNoContent && resp.StatusCode != http.StatusNotModified
	if !hasBody {
		x.call.Meter(resp)
		return nil, nil
	}
	coding, err := decode(resp)
	if err != nil {
		return nil, err
	}
	x.call.Meter(resp)
	if files := x.decision.ResponseSchemas; len(files) > 0 && resp.StatusCode/100 == 2 {
		body, err := x.readToMemory(resp.Body, schema.MaxBody)
		if err != nil {
			return nil, err
		}
		if x.conforms(body, files) != nil {
			// The details would show the workload what is being withheld.
			return nil, deny(x.decision.Rule+".response_schema", "it was sent, but the response does not fit the rule's schema")
		}
		resp.Body = io.NopCloser(bytes.NewReader(body))
	}
	if err := x.learnFromBody(resp); err != nil {
		return nil, err
	}
	// Scrubbing comes first, since the screen may quote what it flags.
	x.scrubEchoes(resp)
	switch {
	case x.bound && isGRPC(resp.Header):
		resp.Body = io.NopCloser(&grpcScrubber{source: resp.Body, set: x.Secrets.Scrubber()})
	case x.bound && isBinaryStream(resp):
		resp.Body = io.NopCloser(x.Secrets.Scrubber().BinaryReader(resp.Body))
	case x.bound:
		resp.Body = io.NopCloser(x.Secrets.Scrubber().Reader(resp.Body))
	}
	return coding, x.Screen.Response(resp, x.event.Target)
}

// isBinaryStream reports whether a body may pause after any byte. Streams of text
// pause after a line or a closing bracket, with which no secret begins.
func isBinaryStream(resp *http.Response) bool {
	kind := strings.ToLower(resp.Header.Get("Content-Type"))
	text := kind == "" || strings.HasPrefix(kind, "text/") ||
		strings.Contains(kind, "json") || strings.Contains(kind, "xml") || strings.Contains(kind, "urlencoded")
	return resp.ContentLength < 0 && !text
}

func (x *exchange) writeHeader(status int) {
	if x.in.ProtoMajor == 1 && !x.body.ended.Load() {
		x.w.Header().Set("Connection", "close")
		_ = http.NewResponseController(x.w).EnableFullDuplex()
	}
	x.w.WriteHeader(status)
	x.answered = true
}

func (x *exchange) respond(resp *http.Response, coding *coding) error {
	if coding != nil {
		resp.ContentLength = -1
		resp.Header.Del("Content-Length")
	}
	h := x.w.Header()
	maps.Copy(h, endToEnd(resp.Header))
	// It would only send clients to QUIC, or to ports that are not allowed.
	h.Del("Alt-Svc")
	if _, ok := h["Content-Type"]; !ok {
		h["Content-Type"] = nil // or the server guesses one
	}
	if len(resp.Trailer) > 0 {
		h.Del("Content-Length") // HTTP/1 carries trailers only after chunks.
	}
	x.writeHeader(resp.StatusCode)

	if err := x.stream(resp, coding); err != nil {
		return err
	}
	if x.bound {
		x.Secrets.Scrubber().Header(resp.Trailer)
	}
	for name, values := range resp.Trailer {
		h[http.TrailerPrefix+name] = values
	}
	return nil
}

// stream sends each piece of the body as soon as it is read. The last piece of
// a body of known length waits for the handler's return, by which time the
// call has been charged and recorded.
func (x *exchange) stream(resp *http.Response, coding *coding) error {
	control := http.NewResponseController(x.w)
	var out io.Writer = x.w
	flush := control.Flush
	var encoder encoder
	if coding != nil {
		encoder = coding.writer(x.w)
		defer coding.writers.Put(encoder)
		out, flush = encoder, func() error { return errors.Join(encoder.Flush(), control.Flush()) }
	}
	if resp.ContentLength < 0 && x.in.Method != http.MethodHead || len(resp.Trailer) > 0 {
		if err := control.Flush(); err != nil {
			return err
		}
	}
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		n, readErr := resp.Body.Read(buf[:])
		if n > 0 {
			x.event.Bytes += int64(n)
			_, err := out.Write(buf[:n])
			if err == nil && x.event.Bytes != resp.ContentLength {
				err = flush()
			}
			if err != nil {
				return context.Canceled
			}
		}
		switch {
		case readErr == nil:
		case !errors.Is(readErr, io.EOF):
			return readErr
		case encoder != nil:
			return encoder.Close()
		default:
			return nil
		}
	}
}

// hopByHop are the headers that describe one connection, not the message.
var hopByHop = []string{
	"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Http2-Settings",
}

// endToEnd returns a copy of h without the headers that stop at the gateway.
func endToEnd(h http.Header) http.Header {
	out := h.Clone()
	for _, value := range h["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			out.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopByHop {
		delete(out, name)
	}
	return out
}

func hasToken(h http.Header, name, token string) bool {
	return httpguts.HeaderValuesContainsToken(h[name], token)
}
