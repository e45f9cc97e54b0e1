package control

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/yamux"
)

// maxStreams bounds the conversations with one guest. Each can make the
// supervisor buffer a window of 256 KiB.
const maxStreams = 2048

// Of yamux's wire format.
const (
	muxHeaderSize = 12
	muxData       = 0
	muxPing       = 2
	muxOpens      = 1 // a flag
)

// guard stands between a guest and yamux, which trusts its peer: it would start
// a goroutine for every ping, and keep every stream that is never closed.
type guard struct {
	io.ReadWriteCloser
	session atomic.Pointer[yamux.Session]

	header  []byte // as much of the current one as has arrived
	payload uint32 // bytes to pass before the next header
}

func (g *guard) Read(p []byte) (int, error) {
	n, err := g.ReadWriteCloser.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		skip := min(int(g.payload), len(rest))
		g.payload, rest = g.payload-uint32(skip), rest[skip:]
		take := min(muxHeaderSize-len(g.header), len(rest))
		g.header, rest = append(g.header, rest[:take]...), rest[take:]
		if len(g.header) < muxHeaderSize {
			continue
		}
		if err := g.check(); err != nil {
			return 0, err
		}
		g.header = g.header[:0]
	}
	return n, err
}

func (g *guard) check() error {
	switch g.header[1] {
	case muxPing:
		return errors.New("the guest init sent a ping, which ours never does")
	case muxData:
		g.payload = binary.BigEndian.Uint32(g.header[8:])
	}
	if session := g.session.Load(); g.header[3]&muxOpens != 0 && session != nil && session.NumStreams() >= maxStreams {
		return fmt.Errorf("the sandbox has over %d commands and port connections open", maxStreams)
	}
	return nil
}
