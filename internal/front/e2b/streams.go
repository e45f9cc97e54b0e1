package e2b

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// This file tells an attached client why its sandbox ended, in the last message
// of its stream. Of a connection that merely breaks, the SDKs guess a timeout.

// maxBuffered bounds what is buffered of a message until it is whole. A larger one is passed on as it comes.
const maxBuffered = 256 << 10

// connectError is an error of the Connect protocol, which the daemon speaks.
type connectError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func unavailable(cause error) connectError { return connectError{"unavailable", cause.Error()} }

func isUnaryCall(r *http.Request) bool {
	return r.Header.Get("Connect-Protocol-Version") != "" && !strings.HasPrefix(r.Header.Get("Content-Type"), "application/connect+")
}

// framing is how a stream is divided into messages.
type framing interface {
	// whole takes the stream's next bytes. It returns how many of them lie before the last end of a message, or -1.
	whole(data []byte) int
	// last is the message that ends the stream with an error.
	last(cause error) []byte
}

// envelopes are Connect's messages: a byte of flags, four of length, and the content.
type envelopes struct {
	head []byte
	left int64 // of the content, once head is whole
}

const (
	envelopeHead = 5
	endOfStream  = 2
)

func (e *envelopes) whole(data []byte) int {
	end := -1
	for at := 0; at < len(data); {
		if len(e.head) < envelopeHead {
			e.head = append(e.head, data[at])
			at++
			if len(e.head) < envelopeHead {
				continue
			}
			e.left = int64(binary.BigEndian.Uint32(e.head[1:]))
		}
		n := min(e.left, int64(len(data)-at))
		at, e.left = at+int(n), e.left-n
		if e.left == 0 {
			end, e.head = at, e.head[:0]
		}
	}
	return end
}

func (*envelopes) last(cause error) []byte {
	content, _ := json.Marshal(map[string]connectError{"error": unavailable(cause)}) // strings always encode
	return append(binary.BigEndian.AppendUint32([]byte{endOfStream}, uint32(len(content))), content...)
}

// lines are the interpreter's messages.
type lines struct{}

func (lines) whole(data []byte) int {
	if i := bytes.LastIndexByte(data, '\n'); i >= 0 {
		return i + 1
	}
	return -1
}

func (lines) last(cause error) []byte {
	line, _ := json.Marshal(map[string]string{"type": "error", "name": "SandboxStopped", "value": cause.Error(), "traceback": ""})
	return append(line, '\n')
}

// reportEndInStream makes an answer that is a stream end with what why returns, should it break off.
func reportEndInStream(resp *http.Response, port int, why func() error) {
	switch {
	case resp.StatusCode != http.StatusOK || resp.ContentLength >= 0:
	case port == control.DaemonPort && strings.HasPrefix(resp.Header.Get("Content-Type"), "application/connect+"):
		resp.Body = &messageReader{ReadCloser: resp.Body, framing: &envelopes{}, why: why}
	case port == control.InterpreterPort && resp.Request.URL.Path == "/execute":
		resp.Body = &messageReader{ReadCloser: resp.Body, framing: lines{}, why: why}
	}
}

// messageReader passes on whole messages, so that there is room for one of ours.
type messageReader struct {
	io.ReadCloser
	framing framing
	why     func() error

	buffered bytes.Buffer
	ready    int   // of buffered
	partial  bool  // the start of a large message has been passed on
	err      error // comes after what is ready
}

func (e *messageReader) Read(p []byte) (int, error) {
	for e.ready == 0 && e.err == nil && len(p) > 0 {
		e.fill(p)
	}
	if e.ready == 0 {
		return 0, e.err
	}
	n := copy(p, e.buffered.Next(min(e.ready, len(p))))
	e.ready -= n
	return n, nil
}

func (e *messageReader) fill(scratch []byte) {
	n, err := e.ReadCloser.Read(scratch)
	if end := e.framing.whole(scratch[:n]); end >= 0 {
		e.ready, e.partial = e.buffered.Len()+end, false
	}
	e.buffered.Write(scratch[:n])
	e.partial = e.partial || e.buffered.Len()-e.ready > maxBuffered
	e.err = err
	if err != nil && !errors.Is(err, io.EOF) && !e.partial {
		if cause := e.why(); cause != nil {
			e.buffered.Truncate(e.ready)
			e.buffered.Write(e.framing.last(cause))
			e.err = io.EOF
		}
	}
	if e.partial || e.err != nil {
		e.ready = e.buffered.Len()
	}
}
