package daemon

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// This file is the part of the Connect protocol that E2B's clients use: JSON,
// uncompressed. The library would cost every start of the binary its registries.

const (
	unaryType  = "application/json"
	streamType = "application/connect+json"
	// maxMessage bounds one message of a request.
	maxMessage = 32 << 20

	// A stream's message follows a byte of flags and four of length.
	envelopeSize = 5
	endOfStream  = 2

	usualKeepalive = 90 * time.Second
)

type empty struct{}

// durationOf reads a header that counts units. It is zero if there is none.
func durationOf(r *http.Request, header string, unit time.Duration) time.Duration {
	n, _ := strconv.ParseUint(r.Header.Get(header), 10, 32)
	return time.Duration(n) * unit
}

func timeoutOf(r *http.Request) time.Duration {
	return durationOf(r, "Connect-Timeout-Ms", time.Millisecond)
}

// procedure checks a call's codec, and gives it the client's deadline.
func procedure(contentType string, serve http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if given, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";"); given != contentType {
			w.Header().Set("Accept-Post", contentType)
			http.Error(w, "this call takes only "+contentType, http.StatusUnsupportedMediaType)
			return
		}
		if timeout := timeoutOf(r); timeout > 0 {
			ctx, cancel := context.WithTimeout(r.Context(), timeout)
			defer cancel()
			r = r.WithContext(ctx)
		}
		serve(w, r)
	})
}

func decode[In any](message []byte) (*In, error) {
	in := new(In)
	if len(message) > maxMessage {
		return nil, fail(invalidArgument, "the message is over %d bytes; send less at a time", maxMessage)
	}
	if err := json.Unmarshal(message, in); err != nil {
		return nil, fail(invalidArgument, "the message is not valid, uncompressed JSON: %v", err)
	}
	return in, nil
}

func unary[In, Out any](serve func(*http.Request, *In) (Out, error)) http.Handler {
	return procedure(unaryType, func(w http.ResponseWriter, r *http.Request) {
		var (
			in  *In
			out Out
		)
		message, err := io.ReadAll(io.LimitReader(r.Body, maxMessage+1))
		if err == nil {
			in, err = decode[In](message)
		}
		if err == nil {
			out, err = serve(r, in)
		}
		if err != nil {
			writeFailure(w, err)
			return
		}
		writeJSON(w, http.StatusOK, out)
	})
}

// receive reads a stream's next message. It returns io.EOF after the last.
func receive[In any](body io.Reader) (*In, error) {
	var envelope [envelopeSize]byte
	if _, err := io.ReadFull(body, envelope[:]); errors.Is(err, io.EOF) {
		return nil, io.EOF
	} else if err != nil {
		return nil, fail(invalidArgument, "the stream is cut short: %v", err)
	}
	if envelope[0] != 0 {
		return nil, fail(unimplemented, "the message has the flags %#x; send it uncompressed", envelope[0])
	}
	size := min(int64(binary.BigEndian.Uint32(envelope[1:])), maxMessage+1)
	message, err := io.ReadAll(io.LimitReader(body, size))
	if err != nil || int64(len(message)) < size {
		return nil, fail(invalidArgument, "the stream is cut short in a message")
	}
	return decode[In](message)
}

// stream is a reply of many messages.
type stream[Out any] struct {
	w http.ResponseWriter
	r *http.Request
}

func openStream[Out any](w http.ResponseWriter, r *http.Request) *stream[Out] {
	w.Header().Set("Content-Type", streamType)
	return &stream[Out]{w, r}
}

func writeEnvelope[T any](w io.Writer, flags byte, message T) {
	encoded, _ := json.Marshal(message) // our own types always encode
	// A client that has gone shows in the request's context.
	_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(encoded))), encoded...))
}

func (s *stream[Out]) send(message Out) { writeEnvelope(s.w, 0, message) }

func (s *stream[Out]) end(err error) {
	var last struct {
		Error *failure `json:"error,omitempty"`
	}
	if err != nil {
		last.Error = failureOf(err)
	}
	writeEnvelope(s.w, endOfStream, last)
}

// relay sends messages until their channel closes or the call ends, and a
// keepalive after each silence of the length that the client asked for.
func (s *stream[Out]) relay(messages <-chan Out, keepalive Out) error {
	interval := durationOf(s.r, "Keepalive-Ping-Interval", time.Second)
	if interval == 0 {
		interval = usualKeepalive
	}
	silence := time.NewTimer(interval)
	defer silence.Stop()
	for ctx := s.r.Context(); ; silence.Reset(interval) {
		if len(messages) == 0 {
			s.w.(http.Flusher).Flush()
		}
		select {
		case message, ok := <-messages:
			if !ok {
				return nil
			}
			s.send(message)
		case <-silence.C:
			s.send(keepalive)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func serverStream[In, Out any](serve func(*http.Request, *In, *stream[Out]) error) http.Handler {
	return procedure(streamType, func(w http.ResponseWriter, r *http.Request) {
		out := openStream[Out](w, r)
		in, err := receive[In](r.Body)
		if errors.Is(err, io.EOF) {
			err = fail(invalidArgument, "the call has no message")
		}
		if err == nil {
			// Only at the body's end does the server begin to watch for a disconnect.
			_, _ = io.CopyN(io.Discard, r.Body, 1)
			err = serve(r, in, out)
		}
		out.end(err)
	})
}

// clientStream serves a call whose messages are read from r.Body with receive.
func clientStream(serve func(*http.Request) error) http.Handler {
	return procedure(streamType, func(w http.ResponseWriter, r *http.Request) {
		// An error must go out while the client is still sending. HTTP/1 supports both.
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		if deadline, ok := r.Context().Deadline(); ok {
			_ = control.SetReadDeadline(deadline)
		}
		out := openStream[empty](w, r)
		err := serve(r)
		if deadline, ok := r.Context().Deadline(); ok && err != nil && !time.Now().Before(deadline) {
			err = context.DeadlineExceeded
		}
		if err == nil {
			out.send(empty{})
		} else {
			w.Header().Set("Connection", "close")
		}
		out.end(err)
		_ = control.Flush() // a reply of no stated length is one that a proxy passes on at once
	})
}
