package proxy

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"math"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
)

// The first byte of a frame.
const (
	frameFinal    = 0x80
	frameReserved = 0x70 // used by compression
	frameControl  = 0x08
	maxControl    = 125
)

// frameMasked is in the second byte of every frame that a client sends.
const frameMasked = 0x80

// frameRelay passes one side's WebSocket frames on, and reads their messages.
type frameRelay struct {
	in         *bufio.Reader
	out        *bufio.Writer
	fromClient bool
	// through, if set, may delay each message or refuse it, but not change it.
	through func(message io.Reader) (io.Reader, error)
	// secrets are hidden, even one that is split among the fragments of a message.
	secrets *scrub.Set

	// The data frame being read.
	first   byte
	payload exactly

	inKey, outKey frameKey
}

// frameKey masks the payload of one frame. The zero key changes nothing.
type frameKey struct {
	key  [4]byte
	used int
}

func (k *frameKey) apply(p []byte) {
	if k.key == [4]byte{} {
		return
	}
	for i := range p {
		p[i] ^= k.key[(k.used+i)%4]
	}
	k.used = (k.used + len(p)) % 4
}

func (f *frameRelay) run() error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		if err := f.next(); err != nil {
			return err
		}
		// A whole message keeps its frame. Fragments are cut anew, since bytes may
		// be carried over from one for the next.
		first, size, whole := f.first, f.payload.n, f.first&frameFinal != 0
		var message io.Reader = f
		if f.through != nil {
			var err error
			if message, err = f.through(message); err != nil {
				return err
			}
		}
		if whole {
			f.writeHead(first, size)
		}
		for message = f.secrets.Reader(message); ; {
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
			if err := f.writePayload(buf[:n]); err != nil {
				return err
			}
			if last {
				break
			}
		}
	}
}

// Read gives the payload of the current message, across its fragments.
func (f *frameRelay) Read(p []byte) (int, error) {
	for f.payload.n == 0 && f.first&frameFinal == 0 {
		if err := f.next(); errors.Is(err, io.EOF) {
			return 0, io.ErrUnexpectedEOF
		} else if err != nil {
			return 0, err
		}
	}
	n, err := f.payload.Read(p)
	f.inKey.apply(p[:n])
	if err == nil && f.payload.n == 0 && f.first&frameFinal != 0 {
		err = io.EOF // with the last bytes, so that a call is charged before its client has them
	}
	return n, err
}

// next moves to the next data frame, passing on the control frames before it.
func (f *frameRelay) next() error {
	for {
		var head [8]byte
		if _, err := io.ReadFull(f.in, head[:2]); err != nil {
			return err
		}
		first, size := head[0], uint64(head[1]&^frameMasked)
		if masked := head[1]&frameMasked != 0; masked != f.fromClient {
			return unreadable("a WebSocket frame is masked by the origin, or not masked by the client")
		}
		if size == 126 || size == 127 {
			width := 2 + 6*(size-126)
			clear(head[:])
			if _, err := io.ReadFull(f.in, head[8-width:]); err != nil {
				return err
			}
			size = binary.BigEndian.Uint64(head[:])
		}
		if f.fromClient {
			f.inKey = frameKey{}
			if _, err := io.ReadFull(f.in, f.inKey.key[:]); err != nil {
				return err
			}
		}
		if first&frameReserved != 0 || size > math.MaxInt64 || first&frameControl != 0 && size > maxControl {
			return unreadable("a WebSocket frame cannot be checked")
		}
		if first&frameControl == 0 {
			f.first, f.payload = first, exactly{f.in, int64(size)}
			return nil
		}
		payload := make([]byte, size)
		if _, err := io.ReadFull(f.in, payload); err != nil {
			return err
		}
		f.inKey.apply(payload)
		f.secrets.Mask(payload)
		f.writeHead(first, int64(size))
		if err := f.writePayload(payload); err != nil {
			return err
		}
	}
}

// writeHead leaves any error for the next flush.
func (f *frameRelay) writeHead(first byte, size int64) {
	head := []byte{first, byte(size)}
	if size > math.MaxUint16 {
		head = binary.BigEndian.AppendUint64([]byte{first, 127}, uint64(size))
	} else if size > maxControl {
		head = binary.BigEndian.AppendUint16([]byte{first, 126}, uint16(size))
	}
	if f.fromClient {
		f.outKey = frameKey{}
		_, _ = rand.Read(f.outKey.key[:])
		head[1] |= frameMasked
		head = append(head, f.outKey.key[:]...)
	}
	_, _ = f.out.Write(head)
}

// writePayload overwrites p.
func (f *frameRelay) writePayload(p []byte) error {
	f.outKey.apply(p)
	_, _ = f.out.Write(p)
	return f.out.Flush()
}
