package proxy

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/budget"
)

// asksForWebSocket reports whether r asks for the one upgrade that is passed
// on. Any other could carry requests that the rules never see.
func asksForWebSocket(r *http.Request) bool {
	return r.ProtoMajor == 1 && r.Method == http.MethodGet && r.ContentLength == 0 &&
		hasToken(r.Header, "Connection", "upgrade") && hasToken(r.Header, "Upgrade", "websocket")
}

// acceptKey is how an origin proves that it has become a WebSocket (RFC 6455).
func acceptKey(key string) string {
	sum := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	return base64.StdEncoding.EncodeToString(sum[:])
}

// joinWebSocket carries frames both ways until either side ends.
func (x *exchange) joinWebSocket(resp *http.Response) error {
	origin, ok := resp.Body.(io.ReadWriteCloser)
	if !ok || !asksForWebSocket(x.in) || !hasToken(resp.Header, "Upgrade", "websocket") ||
		resp.Header.Get("Sec-Websocket-Accept") != acceptKey(x.in.Header.Get("Sec-Websocket-Key")) {
		return unreadable("the origin switched to a protocol other than WebSocket")
	}
	meter := x.call.Socket()
	defer meter.Close()
	conn, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return err
	}
	x.answered = true
	ctx, cancel := context.WithCancel(x.ctx)
	end := func() { cancel(); origin.Close(); conn.Close() }
	defer context.AfterFunc(x.ctx, end)()

	out := bufio.NewWriter(countingWriter{conn, &x.event.Bytes})
	_, _ = out.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = resp.Header.Write(out)
	_, _ = out.WriteString("\r\n")

	var sending sync.WaitGroup
	var sendErr error
	sending.Go(func() {
		defer end()
		to := x.Upload.Writer(countingWriter{origin, &x.event.Sent})
		if meter == nil {
			_, sendErr = io.Copy(to, buffered.Reader)
			return
		}
		admit := func(message io.Reader) (io.Reader, error) { return meter.Send(ctx, message) }
		sendErr = (&frameRelay{in: buffered.Reader, out: bufio.NewWriter(to), fromClient: true, through: admit}).run()
	})
	if err = out.Flush(); err == nil && (x.bound || meter != nil) {
		relay := frameRelay{in: bufio.NewReader(origin), out: out}
		if x.bound {
			relay.secrets = x.Secrets.Scrubber()
		}
		if meter != nil {
			relay.through = func(message io.Reader) (io.Reader, error) { return meter.Receive(message), nil }
		}
		err = relay.run()
	} else if err == nil {
		_, err = io.Copy(countingWriter{conn, &x.event.Bytes}, origin)
	}
	end()
	sending.Wait()
	if refusal, ok := errors.AsType[*budget.Refusal](sendErr); ok {
		return deny("budget", refusal.Reason)
	}
	if d := cmp.Or(asDenial(sendErr), asDenial(err)); d != nil {
		return d
	}
	return nil
}

type countingWriter struct {
	w io.Writer
	n *int64
}

func (c countingWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	*c.n += int64(n)
	return n, err
}
