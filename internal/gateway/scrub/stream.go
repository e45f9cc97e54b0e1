package scrub

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/mask"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
)

// filter masks a stream whose chunks may split a match anywhere.
type filter struct {
	mark func(raw, out []byte) mask.Tail
	raw  []byte // the last chunk, after what was kept from those before it
	out  []byte // raw with masks
	keep int    // where the next chunk's context starts
	sent int    // how much of out has been released
}

// push takes the next chunk and returns what can be released, which is valid
// until the next push.
func (f *filter) push(chunk []byte) []byte {
	f.raw = append(f.raw[:copy(f.raw, f.raw[f.keep:])], chunk...)
	f.out = append(f.out[:copy(f.out, f.out[f.keep:])], chunk...)
	from := f.sent - f.keep
	t := f.mark(f.raw, f.out)
	f.keep, f.sent = t.Keep, max(from, t.Wait)
	return f.out[from:f.sent]
}

// release gives up what is delayed. The rest of a match is still masked.
func (f *filter) release() []byte {
	held := f.out[f.sent:]
	f.sent = len(f.out)
	return held
}

// Reader returns r with the values masked. It delays only bytes that may
// be the start of a value, and drops those if r fails.
func (s *Set) Reader(r io.Reader) io.Reader {
	if s == nil {
		return r
	}
	return &reader{source: r, filter: filter{mark: func(raw, out []byte) mask.Tail {
		t := s.mark(raw, out)
		return mask.Tail{Wait: t.Keep, Keep: t.Keep}
	}}}
}

// BinaryReader is Reader for a stream whose messages may end in any byte. It lets
// up to three pass that may begin a value, since the peer may be waiting for them.
func (s *Set) BinaryReader(r io.Reader) io.Reader {
	if s == nil {
		return r
	}
	return &reader{source: r, filter: filter{mark: s.mark}}
}

type reader struct {
	source io.Reader
	filter filter
	ready  []byte
	err    error
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && len(p) > 0 {
		if errors.Is(r.err, io.EOF) {
			r.ready = r.filter.release()
		}
		if r.err != nil {
			if len(r.ready) == 0 {
				return 0, r.err
			}
			break
		}
		var n int
		n, r.err = r.source.Read(p)
		r.ready = r.filter.push(p[:n])
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}

// AlertMasked is the Op of the alert that says that a workload's output was changed.
const AlertMasked = "masked"

// terminalTimeout is how long output for a terminal is delayed.
const terminalTimeout = 50 * time.Millisecond

// Output returns a writer for a workload's output that masks the values and
// well-known shapes of credential. Close releases what is delayed and leaves
// w open. For a terminal, where delayed bytes may be the echo of typing, they are
// also released after a short silence. The first mask raises an alert in sink, if there is one.
func (s *Set) Output(w io.Writer, terminal bool, sink event.Sink) io.WriteCloser {
	masked := false
	mark := func(raw, out []byte) mask.Tail {
		values, shapes := s.mark(raw, out), mask.Shapes(raw, out)
		if sink != nil && !masked && !bytes.Equal(raw, out) {
			masked = true
			sink.Record(audit.Event{
				Kind: audit.Alert, Op: AlertMasked, Target: "output", Rule: "guard.scrub_output",
				Reason: "guard.scrub_output replaced credentials in it with *",
			})
		}
		return mask.Tail{Wait: min(values.Wait, shapes.Wait), Keep: min(values.Keep, shapes.Keep)}
	}
	return &output{dest: w, terminal: terminal, filter: filter{mark: mark}}
}

type output struct {
	dest     io.Writer
	terminal bool

	mu     sync.Mutex
	filter filter
	idle   *time.Timer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.idle != nil {
		o.idle.Stop()
	}
	if err := o.send(o.filter.push(p)); err != nil {
		return 0, err
	}
	if o.terminal && o.filter.sent < len(o.filter.out) {
		// A failure of dest is met again by the next Write.
		o.idle = time.AfterFunc(terminalTimeout, func() { _ = o.Close() })
	}
	return len(p), nil
}

func (o *output) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.send(o.filter.release())
}

func (o *output) send(p []byte) error {
	if len(p) == 0 {
		return nil
	}
	_, err := o.dest.Write(p)
	return err
}
