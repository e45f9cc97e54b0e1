// Package recorder writes a run's record: bounded, scrubbed, folded, chained
// and signed. It runs on the host, in the supervisor.
package recorder

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
)

const (
	// flushDelay is how long an event waits for others to be written with.
	flushDelay = 50 * time.Millisecond
	// maxQueuedBytes of unwritten events make Record wait.
	maxQueuedBytes = 2 << 20
)

// Options describe a record.
type Options struct {
	Path string // must not exist
	Run  string
	Key  *Key
	// Scrub masks secrets in each text of an event. It may be nil.
	Scrub func(string) string
	// ChangesOnly leaves out allowed reads of files.
	ChangesOnly bool
	// MaxBytes is the size at which the record is full. Zero sets no bound.
	MaxBytes int64
	// Failed is called once, on a goroutine of its own, when the record is full
	// or cannot be written. It must end the run. It may be nil.
	Failed func(error)
	// Wrote is called after each write, and must not block. It may be nil.
	Wrote func()
}

// Recorder is an event.Sink that writes a record.
type Recorder struct {
	opts   Options
	writer *writer
	signal chan struct{} // tells the writing goroutine to look at the queue
	done   chan struct{} // closed when it has gone

	mu          sync.Mutex
	changed     sync.Cond // a batch was taken or written, or the recorder closed
	queue       []*audit.Event
	queuedBytes int
	queuedAt    time.Time
	urgent      bool
	batch       uint64 // the number of the batch in queue
	written     uint64 // batches below this are done with
	closed      bool
	series      map[foldKey]*series
	holding     []*series
	heldBytes   int
	tally       tally
}

// Open starts a record.
func Open(opts Options) (*Recorder, error) {
	f, err := os.OpenFile(opts.Path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, fmt.Errorf("start the record: %w", err)
	}
	opts.MaxBytes = cmp.Or(opts.MaxBytes, math.MaxInt64)
	r := &Recorder{
		opts:   opts,
		writer: &writer{file: file{f: f, run: opts.Run, key: opts.Key}, opts: opts},
		signal: make(chan struct{}, 1),
		done:   make(chan struct{}),
		series: map[foldKey]*series{},
		tally:  tally{index: map[string]int{}},
	}
	r.changed.L = &r.mu
	go r.loop()
	return r, nil
}

// Record queues an event. It waits while the disk is behind, which slows the
// workload that caused the event. Only End writes run.end.
func (r *Recorder) Record(e audit.Event) {
	if e.Kind == audit.RunEnd || e.Kind == "" || r.opts.ChangesOnly && e.Kind == audit.FileRead && e.Verdict == audit.Allowed {
		return
	}
	key, folds := keyOf(&e)
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.queuedBytes >= maxQueuedBytes && !r.closed {
		r.changed.Wait()
	}
	if r.closed {
		return
	}
	now := time.Now()
	if e.Time.IsZero() {
		e.Time = now
	}
	r.tally.add(&e, r.opts.Scrub)
	if folds && r.fold(key, &e, now) {
		return
	}
	r.enqueue(r.keep(&e))
	if folds {
		r.remember(key, now)
	}
}

// spareEvents have been written. A scan of a project makes thousands a second, and each is large.
var spareEvents = sync.Pool{New: func() any { return new(audit.Event) }}

// keep returns a clean copy of an event, and its size.
func (r *Recorder) keep(e *audit.Event) (kept *audit.Event, size int) {
	kept = spareEvents.Get().(*audit.Event)
	*kept = *e
	return kept, clean(kept, r.opts.Scrub)
}

func (r *Recorder) enqueue(e *audit.Event, size int) {
	if r.queue = append(r.queue, e); len(r.queue) == 1 {
		r.queuedAt = time.Now()
		r.wake()
	}
	r.queuedBytes += size
	if r.queuedBytes >= maxQueuedBytes/2 || e.Kind == audit.RunStart || e.Kind == audit.Alert {
		r.urgent = true
		r.wake()
	}
}

func (r *Recorder) wake() {
	select {
	case r.signal <- struct{}{}:
	default:
	}
}

// loop writes batches until the recorder is closed. It sleeps while there is
// nothing to write.
func (r *Recorder) loop() {
	defer close(r.done)
	for {
		batch, wait, closed := r.take()
		if len(batch) > 0 {
			r.writer.write(batch)
			for _, e := range batch {
				*e = audit.Event{}
				spareEvents.Put(e)
			}
			r.mu.Lock()
			r.written++
			r.changed.Broadcast()
			r.mu.Unlock()
			continue
		}
		if closed {
			return
		}
		var due <-chan time.Time
		if wait > 0 {
			due = time.After(wait)
		}
		select {
		case <-r.signal:
		case <-due:
		}
	}
}

// take returns the queue if it is due, or else how long to wait: zero for ever.
func (r *Recorder) take() (batch []*audit.Event, wait time.Duration, closed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	r.release(now, r.closed)
	if len(r.queue) == 0 {
		if len(r.holding) > 0 {
			wait = firstHold
		}
		return nil, wait, r.closed
	}
	if wait = r.queuedAt.Add(flushDelay).Sub(now); wait > 0 && !r.urgent && !r.closed {
		return nil, wait, false
	}
	batch, r.queue, r.queuedBytes, r.urgent = r.queue, nil, 0, false
	r.batch++
	r.changed.Broadcast()
	return batch, 0, false
}

// Flush returns once everything recorded so far, repeats too, is in the file.
func (r *Recorder) Flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.release(time.Now(), true)
	want := r.batch
	if len(r.queue) > 0 {
		want++
		r.urgent = true
		r.wake()
	}
	for r.written < want {
		r.changed.Wait()
	}
}

// Contents reads the lines written so far, never half of one, until Release.
func (r *Recorder) Contents() io.ReaderAt { return &r.writer.file }

// End writes what is queued, then end as the signed run.end. Later events are
// ignored. The error says why the record is not whole.
func (r *Recorder) End(end audit.Event) error {
	r.mu.Lock()
	again := r.closed
	r.closed = true
	r.changed.Broadcast()
	r.mu.Unlock()
	r.wake()
	<-r.done
	if again {
		return nil
	}
	end.Kind = audit.RunEnd
	clean(&end, r.opts.Scrub)
	err := r.writer.end(end)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tally.Lost += r.writer.lost
	return err
}

// Release closes the file, after End.
func (r *Recorder) Release() error { return r.writer.f.Close() }

// Close is End and then Release.
func (r *Recorder) Close(end audit.Event) error { return errors.Join(r.End(end), r.Release()) }
