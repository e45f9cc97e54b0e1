// Package approval holds a workload's requests until a person answers, at the
// run's terminal or through its socket. It runs in the supervisor.
package approval

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
)

const (
	// DefaultTimeout is how long a request waits unless the policy says otherwise.
	DefaultTimeout = 5 * time.Minute
	// maxHeld bounds the requests of one run that wait at once.
	maxHeld = 32
)

// Answer is a person's decision.
type Answer string

// The answers. Always and Never cover the request's Scope until the run ends.
const (
	Once   Answer = "once"
	Always Answer = "run"
	No     Answer = "no"
	Never  Answer = "never"
)

// ErrNotHeld means that no request with an id is waiting.
var ErrNotHeld = errors.New("no such request is waiting; it may have been answered or timed out")

// Held is a request that waits.
type Held struct {
	ID  string `json:"id"` // the run's id, a dash and four random characters
	Run string `json:"run"`
	Request
	Since   time.Time `json:"since"`
	Expires time.Time `json:"expires"`
}

type waiter struct {
	Held
	result chan result // has room for the one result
}

type result struct {
	answer Answer
	reason string
}

// Queue is the held requests of one run. A nil Queue refuses everything.
type Queue struct {
	run     string
	timeout time.Duration
	sink    event.Sink

	mu       sync.Mutex
	waiting  []*waiter
	standing map[string]Answer // by scope
	changed  chan struct{}     // closed and replaced when waiting changes
	closed   bool
}

// NewQueue returns the queue of a run. A zero timeout means DefaultTimeout.
func NewQueue(run string, timeout time.Duration, sink event.Sink) *Queue {
	return &Queue{
		run: run, timeout: cmp.Or(timeout, DefaultTimeout), sink: sink,
		standing: map[string]Answer{}, changed: make(chan struct{}),
	}
}

// Ask waits for an answer, and returns nil only if that is yes. The error is
// for the workload.
func (q *Queue) Ask(ctx context.Context, request Request) error {
	if q == nil {
		return errors.New("this needs approval, and the run has nobody to ask")
	}
	now := time.Now()
	w := &waiter{
		Held:   Held{Run: q.run, Request: request, Since: now, Expires: now.Add(q.timeout)},
		result: make(chan result, 1),
	}
	event := audit.Event{
		Kind: audit.Approval, Target: request.Target, Method: request.Method, Rule: request.Rule, Sent: int64(len(request.Body)),
	}
	if q.hold(w) {
		event.ID = w.ID
		held := event
		held.Op, held.Reason = "held", "waiting for an answer"
		q.sink.Record(held)

		timer := time.AfterFunc(q.timeout, func() { q.end(w, result{No, reasonTimeout + q.timeout.String()}) })
		defer timer.Stop()
		defer context.AfterFunc(ctx, func() { q.end(w, result{No, reasonWithdrawn}) })()
	}
	r := <-w.result
	event.Answer, event.Reason, event.Verdict = string(r.answer), r.reason, audit.Blocked
	var err error
	if r.answer == Once || r.answer == Always {
		event.Verdict = audit.Allowed
	} else {
		err = errors.New("this needs the user's approval, and " + r.reason)
	}
	q.sink.Record(event)
	return err
}

// hold queues w, or gives it its result at once.
func (q *Queue) hold(w *waiter) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch answer := q.standing[w.Scope]; {
	case q.closed:
		w.result <- result{No, reasonEnding}
	case answer != "":
		w.result <- answered(answer, "earlier")
	case len(q.waiting) >= maxHeld:
		w.result <- result{No, fmt.Sprintf("%d requests are waiting already", maxHeld)}
	default:
		for w.ID == "" || q.find(w.ID) != nil {
			w.ID = q.run + "-" + strings.ToLower(rand.Text()[:4])
		}
		q.waiting = append(q.waiting, w)
		q.notify()
		return true
	}
	return false
}

func answered(answer Answer, where string) result {
	verb := map[Answer]string{Once: "approved", Always: "approved for this run", No: "rejected", Never: "rejected for this run"}
	return result{answer, "it was " + verb[answer] + " " + where}
}

func (q *Queue) find(id string) *waiter {
	if i := slices.IndexFunc(q.waiting, func(w *waiter) bool { return w.ID == id }); i >= 0 {
		return q.waiting[i]
	}
	return nil
}

func (q *Queue) notify() {
	close(q.changed)
	q.changed = make(chan struct{})
}

// resolve gives r to the waiters that match. q.mu is held.
func (q *Queue) resolve(r result, match func(*waiter) bool) {
	q.waiting = slices.DeleteFunc(q.waiting, func(w *waiter) bool {
		if !match(w) {
			return false
		}
		w.result <- r
		return true
	})
	q.notify()
}

func (q *Queue) end(only *waiter, r result) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.resolve(r, func(w *waiter) bool { return w == only })
}

// answer decides a held request. where says for the record how the answer came.
func (q *Queue) answer(id string, answer Answer, where string) error {
	if !slices.Contains([]Answer{Once, Always, No, Never}, answer) {
		return fmt.Errorf("%.20q is not an answer", answer)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	asked := q.find(id)
	if asked == nil {
		return ErrNotHeld
	}
	q.resolve(answered(answer, where), func(w *waiter) bool { return w == asked })
	if answer == Always || answer == Never {
		q.standing[asked.Scope] = answer
		q.resolve(answered(answer, where+alongWithAnother), func(w *waiter) bool { return w.Scope == asked.Scope })
	}
	return nil
}

// Watch returns the held requests, oldest first, and a channel that is closed
// when that list changes.
func (q *Queue) Watch() ([]Held, <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	held := make([]Held, len(q.waiting))
	for i, w := range q.waiting {
		held[i] = w.Held
	}
	return held, q.changed
}

// Close refuses what waits and whatever is asked later.
func (q *Queue) Close() {
	if q == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.resolve(result{No, reasonEnding}, func(*waiter) bool { return true })
}
