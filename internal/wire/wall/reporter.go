package wall

import (
	"io"
	"sync"
	"syscall"
	"time"
)

// Reporter sends observations out of a jail, in order, with repeats folded. It
// drops none: when the supervisor falls behind, Report waits.
type Reporter struct {
	out  io.WriteCloser
	lost func()
	done chan struct{}

	mu      sync.Mutex
	changed *sync.Cond
	pending []Observation
	index   map[repeat]int // into pending
	closed  bool
}

type repeat struct {
	action        Action
	errno         syscall.Errno
	unconfirmed   bool
	pid           int
	exe, path, to string
}

const (
	maxPending = 1024
	// gather is how long a batch may wait for company. A kernel that is killed
	// takes no more than this much of its record with it.
	gather = 2 * time.Millisecond
)

// NewReporter reports to out. It calls lost, which must end the sandbox, if that fails.
func NewReporter(out io.WriteCloser, lost func()) *Reporter {
	r := &Reporter{out: out, lost: lost, done: make(chan struct{}), index: map[repeat]int{}}
	r.changed = sync.NewCond(&r.mu)
	go r.send()
	return r
}

// Report queues one occurrence.
func (r *Reporter) Report(o Observation) {
	key := repeat{o.Action, o.Errno, o.Unconfirmed, o.PID, o.Exe, o.Path, o.To}
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.pending) >= maxPending {
		r.changed.Wait()
	}
	if i, ok := r.index[key]; ok {
		r.pending[i].Count++
		return
	}
	if o.Action != Exec && o.Action != Exit && o.Action != OutOfMemory {
		r.index[key] = len(r.pending)
	}
	o.Count = 1
	if r.pending = append(r.pending, o); len(r.pending) == 1 {
		r.changed.Broadcast()
	}
}

// Close sends what is queued.
func (r *Reporter) Close() {
	r.mu.Lock()
	r.closed = true
	r.changed.Broadcast()
	r.mu.Unlock()
	<-r.done
}

func (r *Reporter) send() {
	defer close(r.done)
	defer r.out.Close()
	var batch []Observation
	var encoded []byte
	for {
		r.mu.Lock()
		for len(r.pending) == 0 && !r.closed {
			r.changed.Wait()
		}
		last := r.closed
		batch, r.pending = r.pending, batch[:0]
		clear(r.index)
		r.changed.Broadcast()
		r.mu.Unlock()

		encoded = encoded[:0]
		for i := range batch {
			encoded = batch[i].Append(encoded)
		}
		if _, err := r.out.Write(encoded); err != nil {
			r.lost()
		}
		if last {
			return
		}
		if len(batch) < maxPending {
			time.Sleep(gather)
		}
	}
}
