package control

import (
	"encoding/binary"
	"io"
	"math"
	"net"

	"github.com/hashicorp/yamux"
)

// Host and Guest multiplex conversations over the one socket that crosses the wall.
func Host(conn io.ReadWriteCloser) (*yamux.Session, error) {
	guarded := &guard{ReadWriteCloser: &wholeFrames{ReadWriteCloser: conn}}
	session, err := yamux.Client(guarded, sessionConfig())
	guarded.session.Store(session)
	return session, err
}

// Guest is the sandbox's end of Host.
func Guest(conn io.ReadWriteCloser) (*yamux.Session, error) {
	return yamux.Server(&wholeFrames{ReadWriteCloser: conn}, sessionConfig())
}

// wholeFrames joins a frame's header and body, which yamux writes apart. Each write wakes the other side.
type wholeFrames struct {
	io.ReadWriteCloser
	frame []byte
}

func (w *wholeFrames) Write(p []byte) (int, error) {
	w.frame = append(w.frame, p...)
	if len(w.frame) == muxHeaderSize && w.frame[1] == muxData && binary.BigEndian.Uint32(w.frame[8:]) > 0 {
		return len(p), nil
	}
	_, err := w.ReadWriteCloser.Write(w.frame)
	w.frame = w.frame[:0]
	return len(p), err
}

// sessionConfig has no time-outs: a sandbox may be suspended, or its laptop
// asleep, for any length of time. A dead one closes the socket.
func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = math.MaxInt64
	config.StreamOpenTimeout = 0
	config.StreamCloseTimeout = 0
	config.AcceptBacklog = 64
	config.LogOutput = io.Discard
	return config
}

// Duplex is a connection whose writing half can be closed alone.
type Duplex interface {
	net.Conn
	CloseWrite() error
}

// Splice copies between a multiplexed stream and a connection, passing on
// each side's end of input, and closes both.
func Splice(stream io.ReadWriteCloser, conn Duplex) {
	defer conn.Close()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(stream, conn) // a broken connection is an ended one
		stream.Close()               // for a stream, this closes the writing half alone
	}()
	if _, err := io.Copy(conn, stream); err != nil {
		conn.Close()
		<-sent
		// Unread data would keep the stream's window shut, and block its sender for ever.
		_, _ = io.CopyN(io.Discard, stream, 1<<20)
		return
	}
	_ = conn.CloseWrite()
	<-sent
}
