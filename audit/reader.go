package audit

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

// Errors of Reader.Next.
var (
	ErrMalformed = errors.New("not an event")
	ErrVersion   = errors.New("unknown record format")
)

// Reader reads the events of a record. It checks no hash or signature; see Verify.
type Reader struct {
	in          *bufio.Reader
	line        []byte
	partial     bool // line still lacks its newline
	overlong    bool
	number      int
	read, whole int64 // bytes taken from in, and those of them in whole lines
}

// NewReader returns a Reader of the record in r.
func NewReader(r io.Reader) *Reader { return &Reader{in: bufio.NewReaderSize(r, 64<<10)} }

// Next returns the next event, or io.EOF after the last whole line. Call it
// again to follow a record that is growing, or to go on after ErrMalformed.
func (r *Reader) Next() (Event, error) {
	if err := r.readLine(); err != nil {
		return Event{}, err
	}
	r.number++
	if r.overlong {
		return Event{}, fmt.Errorf("line %d is %w: it is over %d bytes", r.number, ErrMalformed, chain.MaxLine)
	}
	var e Event
	err := json.Unmarshal(r.line, &e)
	if e.V > Version {
		return Event{}, fmt.Errorf("%w: line %d is in format %d, and this glassroom reads format %d; upgrade glassroom",
			ErrVersion, r.number, e.V, Version)
	}
	if err != nil || e.V != Version || e.Kind == "" {
		return Event{}, fmt.Errorf("line %d is %w", r.number, ErrMalformed)
	}
	return e, nil
}

// Line returns the line that Next last read, without its newline. It is valid
// until the next call of Next.
func (r *Reader) Line() []byte { return r.line }

// Offset returns how many bytes the whole lines read so far take. Another
// Reader can go on from there.
func (r *Reader) Offset() int64 { return r.whole }

func (r *Reader) readLine() error {
	if !r.partial {
		r.line, r.overlong = r.line[:0], false
	}
	for {
		part, err := r.in.ReadSlice('\n')
		if r.read += int64(len(part)); err == nil {
			r.whole = r.read
		}
		if r.overlong = r.overlong || len(r.line)+len(part) > chain.MaxLine; !r.overlong {
			r.line = append(r.line, part...)
		}
		r.partial = err != nil && (len(r.line) > 0 || r.overlong)
		if err == nil && !r.overlong {
			r.line = r.line[:len(r.line)-1]
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}
