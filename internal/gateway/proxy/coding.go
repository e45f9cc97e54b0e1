package proxy

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// coding is a Content-Encoding that the proxy can read. The client gets the
// body in the coding that the origin chose, though not compressed: the link is
// faster than any compressor.
type coding struct {
	open    func(io.Reader) (io.Reader, error)
	create  func(io.Writer) encoder
	writers sync.Pool
}

type encoder interface {
	io.WriteCloser
	Flush() error
	Reset(io.Writer)
}

var (
	gzipCoding = &coding{
		open:   func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
		create: func(w io.Writer) encoder { e, _ := gzip.NewWriterLevel(w, gzip.NoCompression); return e },
	}
	deflateCoding = &coding{
		open:   func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
		create: func(w io.Writer) encoder { e, _ := zlib.NewWriterLevel(w, zlib.NoCompression); return e },
	}
)

func (c *coding) writer(w io.Writer) encoder {
	if e, ok := c.writers.Get().(encoder); ok {
		e.Reset(w)
		return e
	}
	return c.create(w)
}

// offerReadable narrows the codings that a request accepts to those that can
// be read. Part of a compressed body cannot.
func offerReadable(h http.Header) {
	offer := "identity"
	if h["Range"] == nil && strings.Contains(strings.ToLower(strings.Join(h["Accept-Encoding"], ",")), "gzip") {
		offer = "gzip"
	}
	if h["Accept-Encoding"] != nil {
		h.Set("Accept-Encoding", offer)
	}
	h.Del("Sec-Websocket-Extensions")
	h.Del("Grpc-Accept-Encoding")
}

// decode replaces the body of resp with its content, and returns its coding. It
// leaves ContentLength, which still tells a document from a stream.
func decode(resp *http.Response) (*coding, error) {
	var c *coding
	switch name := strings.ToLower(strings.TrimSpace(strings.Join(resp.Header["Content-Encoding"], ","))); {
	case name == "", name == "identity", resp.ContentLength == 0:
		return nil, nil
	case name == "gzip", name == "x-gzip":
		c = gzipCoding
	case name == "deflate":
		c = deflateCoding
	default:
		return nil, unreadable(fmt.Sprintf("the response is in the encoding %.40q, which was not asked for and cannot be checked", name))
	}
	resp.Body = io.NopCloser(&decoder{source: resp.Body, coding: c})
	return c, nil
}

func unreadable(reason string) *denial {
	return &denial{status: http.StatusBadGateway, rule: policy.DefaultRule, reason: reason}
}

// decoder opens its coding at the first read, since a stream's first bytes may
// come long after its headers.
type decoder struct {
	source  io.Reader
	coding  *coding
	content io.Reader
}

func (d *decoder) Read(p []byte) (int, error) {
	if d.content == nil {
		content, err := d.coding.open(bufio.NewReader(d.source))
		if err != nil {
			return 0, err
		}
		d.content = content
	}
	return d.content.Read(p)
}

// isGRPC reports whether a message is a series of length-prefixed gRPC frames.
func isGRPC(h http.Header) bool {
	kind := strings.ToLower(h.Get("Content-Type"))
	return strings.HasPrefix(kind, "application/grpc") && !strings.HasPrefix(kind, "application/grpc-web-text")
}

// grpcScrubber scrubs each gRPC message by itself. Scrubbing the stream would
// delay the end of a message that looks like the start of a secret, and
// stall a conversation.
type grpcScrubber struct {
	source  io.Reader
	set     *scrub.Set
	message io.Reader
}

func (g *grpcScrubber) Read(p []byte) (int, error) {
	for {
		if g.message != nil {
			if n, err := g.message.Read(p); n > 0 {
				return n, nil
			} else if !errors.Is(err, io.EOF) {
				return 0, err
			}
		}
		var head [5]byte
		if _, err := io.ReadFull(g.source, head[:]); err != nil {
			return 0, err
		}
		// The high bit marks the trailers of gRPC-Web.
		if head[0]&^0x80 != 0 {
			return 0, unreadable("the response contains a compressed gRPC message, which cannot be checked")
		}
		content := &exactly{g.source, int64(binary.BigEndian.Uint32(head[1:]))}
		g.message = io.MultiReader(bytes.NewReader(head[:]), g.set.Reader(content))
	}
}

// exactly reads n bytes, and fails if there are fewer.
type exactly struct {
	source io.Reader
	n      int64
}

func (e *exactly) Read(p []byte) (int, error) {
	if e.n == 0 {
		return 0, io.EOF
	}
	n, err := e.source.Read(p[:min(int64(len(p)), e.n)])
	if e.n -= int64(n); e.n > 0 && errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
