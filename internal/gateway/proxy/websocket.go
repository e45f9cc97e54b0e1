package proxy

import (
	"bufio"
	"context"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/http"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/quota"
	"github.com/glassroom-sandbox/glassroom/internal/scrub"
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
	x.call.Meter(&http.Response{StatusCode: resp.StatusCode, Body: http.NoBody})
	conn, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return err
	}
	x.answered = true
	end := func() { origin.Close(); conn.Close() }
	defer context.AfterFunc(x.ctx, end)()

	out := bufio.NewWriter(countingWriter{conn, &x.event.Bytes})
	_, _ = out.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = resp.Header.Write(out)
	_, _ = out.WriteString("\r\n")

	var sending sync.WaitGroup
	var sendErr error
	sending.Go(func() {
		defer end()
		x.event.Sent, sendErr = io.Copy(x.Upload.Writer(origin), buffered.Reader)
	})
	if err = out.Flush(); err == nil && x.bound {
		err = (&frameScrubber{in: bufio.NewReader(origin), out: out, set: x.Secrets.Scrubber()}).run()
	} else if err == nil {
		_, err = io.Copy(countingWriter{conn, &x.event.Bytes}, origin)
	}
	end()
	sending.Wait()
	if over, ok := errors.AsType[*quota.UploadError](sendErr); ok {
		return over
	}
	if d := asDenial(err); d != nil {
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

// The first byte of a frame.
const (
	frameFinal    = 0x80
	frameReserved = 0x70 // used by compression
	frameControl  = 0x08
	maxControl    = 125
)

// frameScrubber passes an origin's frames on with secrets masked, even one
// that is split among the fragments of a message.
type frameScrubber struct {
	in  *bufio.Reader
	out *bufio.Writer
	set *scrub.Set

	// The data frame being read.
	first   byte
	payload exactly
}

func (f *frameScrubber) run() error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		if err := f.next(); err != nil {
			return err
		}
		// A whole message keeps its frame. Fragments are cut anew, since bytes may
		// be held back from one for the next.
		first, whole := f.first, f.first&frameFinal != 0
		if whole {
			f.writeHead(first, f.payload.n)
		}
		for message := f.set.Reader(f); ; {
			n, err := message.Read(buf[:])
			last := errors.Is(err, io.EOF)
			if err != nil && !last {
				return err
			}
			if !whole {
				if last {
					first |= frameFinal
				}
				f.writeHead(first, int64(n))
				first = 0
			}
			_, _ = f.out.Write(buf[:n])
			if err := f.out.Flush(); err != nil {
				return err
			}
			if last {
				break
			}
		}
	}
}

// Read gives the payload of the current message, across its fragments.
func (f *frameScrubber) Read(p []byte) (int, error) {
	for f.payload.n == 0 && f.first&frameFinal == 0 {
		if err := f.next(); errors.Is(err, io.EOF) {
			return 0, io.ErrUnexpectedEOF
		} else if err != nil {
			return 0, err
		}
	}
	return f.payload.Read(p)
}

// next moves to the next data frame, passing on the control frames before it.
func (f *frameScrubber) next() error {
	for {
		var head [8]byte
		if _, err := io.ReadFull(f.in, head[:2]); err != nil {
			return err
		}
		first, size := head[0], uint64(head[1])
		if size == 126 || size == 127 {
			width := 2 + 6*(size-126)
			clear(head[:])
			if _, err := io.ReadFull(f.in, head[8-width:]); err != nil {
				return err
			}
			size = binary.BigEndian.Uint64(head[:])
		} else if size > 127 {
			return unreadable("the origin masks its WebSocket frames")
		}
		if first&frameReserved != 0 || size > math.MaxInt64 || first&frameControl != 0 && size > maxControl {
			return unreadable("the origin sent a WebSocket frame that cannot be checked")
		}
		if first&frameControl == 0 {
			f.first, f.payload = first, exactly{f.in, int64(size)}
			return nil
		}
		payload := make([]byte, size)
		if _, err := io.ReadFull(f.in, payload); err != nil {
			return err
		}
		f.set.Mask(payload)
		f.writeHead(first, int64(size))
		_, _ = f.out.Write(payload)
		if err := f.out.Flush(); err != nil {
			return err
		}
	}
}

// writeHead leaves any error for the next flush.
func (f *frameScrubber) writeHead(first byte, size int64) {
	head := []byte{first, byte(size)}
	if size > math.MaxUint16 {
		head = binary.BigEndian.AppendUint64([]byte{first, 127}, uint64(size))
	} else if size > maxControl {
		head = binary.BigEndian.AppendUint16([]byte{first, 126}, uint16(size))
	}
	_, _ = f.out.Write(head)
}
