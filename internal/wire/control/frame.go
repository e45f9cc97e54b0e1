// Package control is the protocol by which commands are started and their
// streams carried. The supervisor speaks it to the guest init, and `glassroom
// exec` to the supervisor, so it is used on both sides of the wall.
//
// A conversation is one stream of frames. Frames towards a sandbox are trusted
// and may hold gob. Frames from one are hostile: they have a fixed layout and
// a bounded size.
package control

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"io"
	"sync"
)

type frameType byte

const (
	// Towards the sandbox.
	frameRequest     frameType = iota + 1 // gob of a Request; opens every conversation
	frameStdin                            // bytes; none means end of input
	frameSignal                           // signal, 1 for the whole process group
	frameResize                           // rows, columns
	frameCloseOutput                      // frameStdout or frameStderr: nobody reads it any more

	// From the sandbox.
	frameAccepted // process id, or 0
	frameRefused  // exit status, then the reason as text
	frameStdout   // bytes
	frameStderr   // bytes
	frameStdinAck // one frameStdin has been consumed
	frameExit     // exit status, 1 if no other process is left
	frameStopped  // the command has been stopped, as by Ctrl-Z
)

const (
	headerSize = 5
	// maxData bounds every frame but a request.
	maxData = 64 << 10
	// maxRequest bounds a command's arguments and environment together.
	maxRequest = 8 << 20
	// stdinWindow is how many input frames may await their acknowledgement, so
	// that a command that reads nothing cannot delay a signal behind them.
	stdinWindow = 4
)

// framer reads and writes frames. Any goroutine may send; one may receive.
type framer struct {
	conn io.ReadWriteCloser
	in   []byte

	mu  sync.Mutex // guards out and orders writes
	out []byte
}

func (f *framer) send(t frameType, payload []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.out = append(f.out[:0], byte(t))
	f.out = binary.BigEndian.AppendUint32(f.out, uint32(len(payload)))
	f.out = append(f.out, payload...)
	_, err := f.conn.Write(f.out)
	return err
}

func (f *framer) sendPair(t frameType, a, b int) error {
	return f.send(t, pair(a, b))
}

// receive returns the next frame. Its payload is valid until the next call.
func (f *framer) receive(limit int) (frameType, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(f.conn, header[:]); err != nil {
		return 0, nil, err
	}
	size := int(binary.BigEndian.Uint32(header[1:]))
	if size > limit {
		return 0, nil, fmt.Errorf("control frame of %d bytes is over the limit of %d", size, limit)
	}
	if cap(f.in) < size {
		f.in = make([]byte, size)
	}
	_, err := io.ReadFull(f.conn, f.in[:size])
	return frameType(header[0]), f.in[:size], err
}

const pairSize = 8

func pair(a, b int) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(a)), uint32(b))
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

// splitPair reads the two numbers that open a payload; missing ones are zero.
func splitPair(payload []byte) (a, b int, rest []byte) {
	if len(payload) < pairSize {
		return 0, 0, nil
	}
	return int(binary.BigEndian.Uint32(payload)), int(binary.BigEndian.Uint32(payload[4:])), payload[pairSize:]
}

func (f *framer) sendRequest(r *Request) error {
	var buf bytes.Buffer
	if err := gob.NewEncoder(&buf).Encode(r); err != nil {
		return err
	}
	if buf.Len() > maxRequest {
		return fmt.Errorf("the arguments and environment take %d bytes; the limit is %d", buf.Len(), maxRequest)
	}
	return f.send(frameRequest, buf.Bytes())
}

func (f *framer) receiveRequest() (*Request, error) {
	t, payload, err := f.receive(maxRequest)
	if err != nil {
		return nil, err
	}
	if t != frameRequest {
		return nil, fmt.Errorf("control frame %d in place of a request", t)
	}
	var r Request
	return &r, gob.NewDecoder(bytes.NewReader(payload)).Decode(&r)
}
