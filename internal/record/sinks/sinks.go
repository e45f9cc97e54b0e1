// Package sinks copies a run's events to syslog, OTLP and webhooks. It runs on
// the host, in the supervisor.
//
// The record itself is the queue. Each sink has a folder in the spool, with a
// hard link to every record that it has not had in full and a note of how far
// it has got. So a sink that is down slows no run and costs no copy, and what
// a run could not deliver goes out with the next run that has the same sink.
package sinks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"path/filepath"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Alerts is the type of the sink behind alerts.webhook, which gets each new
// alert in a request of its own.
const Alerts policy.SinkType = "alerts"

const (
	sendTimeout = 10 * time.Second
	// pace is the pause that lets events gather into batches.
	pace       = 250 * time.Millisecond
	firstRetry = 250 * time.Millisecond
	maxRetry   = 30 * time.Second
)

// Sink is a place that gets events.
type Sink struct {
	Type policy.SinkType
	URL  string
	// Token is sent as a bearer token. It may be empty.
	Token string
}

// String names the sink without the parts of its URL that may be secret.
func (s Sink) String() string {
	u, err := url.Parse(s.URL)
	if err != nil || u.Host == "" {
		return string(s.Type) + " sink"
	}
	return fmt.Sprintf("%s sink at %s", s.Type, u.Host)
}

// Config is what sending needs.
type Config struct {
	Spool    string // a folder, on the file system of the records
	Sinks    []Sink
	Hostname string
	// Roots returns the authorities that sign the sinks' certificates. Nil means the system's.
	Roots func() *x509.CertPool
	// Proxy chooses the proxy for an HTTP sink. Nil means none.
	Proxy func(*url.URL) (*url.URL, error)
}

// entry is an event, with the line that contains it.
type entry struct {
	audit.Event
	line []byte
	end  int64 // the offset in the record after the line
}

// transport speaks one sink's protocol. An error other than a refusal or a
// partial leaves it open whether the batch arrived, so it may be sent twice.
type transport interface {
	send(context.Context, []entry) error
	close()
}

// sender serves one sink.
type sender struct {
	sink   Sink
	dir    string
	via    transport
	signal chan struct{}
	err    error
	// deadline is when the last try must be over. It is set before the run's ending closes.
	deadline time.Time

	mu     sync.Mutex // the run's own events and the backlog share the rest
	wait   *refusal   // the last one that asked for a wait
	losses losses
}

func (c Config) sender(sink Sink) *sender {
	sum := sha256.Sum256([]byte(string(sink.Type) + " " + sink.URL))
	sender := &sender{sink: sink, dir: filepath.Join(c.Spool, spoolFormat+hex.EncodeToString(sum[:12])), signal: make(chan struct{}, 1)}
	if sink.Type == policy.SinkSyslog {
		sender.via = newSyslog(c, sink)
	} else {
		sender.via = newPoster(c, sink)
	}
	return sender
}

// Forwarder sends one run's events, and what earlier runs left for its sinks.
// A nil Forwarder sends nothing.
type Forwarder struct {
	run     string
	senders []*sender
	ending  chan struct{}
	stop    context.CancelFunc
	work    sync.WaitGroup
}

// Start begins to send the record at path, which it reads through contents.
func Start(config Config, run, path string, contents io.ReaderAt) (*Forwarder, error) {
	ctx, stop := context.WithCancel(context.Background())
	f := &Forwarder{run: run, ending: make(chan struct{}), stop: stop}
	seen := map[string]bool{}
	for _, sink := range config.Sinks {
		c := config.sender(sink)
		if seen[c.dir] {
			continue
		}
		seen[c.dir] = true
		own, err := enqueue(c.dir, run, path, contents)
		if err != nil {
			_ = f.Close(0)
			return nil, fmt.Errorf("spool events for the %s: %w", sink, err)
		}
		f.senders = append(f.senders, c)
		f.work.Go(func() { c.err = c.serve(ctx, own, f.ending) })
	}
	return f, nil
}

// Wake says that the record has grown. It never blocks.
func (f *Forwarder) Wake() {
	if f == nil {
		return
	}
	for _, c := range f.senders {
		select {
		case c.signal <- struct{}{}:
		default:
		}
	}
}

// Close gives each sink one last try, for at most grace, once the record has
// ended. The error says what each sink lacks, and what the user can do.
func (f *Forwarder) Close(grace time.Duration) error {
	if f == nil {
		return nil
	}
	for _, c := range f.senders {
		c.deadline = time.Now().Add(grace)
	}
	close(f.ending)
	timer := time.AfterFunc(grace, f.stop)
	f.work.Wait()
	timer.Stop()
	f.stop()
	var errs []error
	for _, c := range f.senders {
		errs = append(errs, c.explain(c.err, fmt.Sprintf("the next run sends them, or `glassroom log --send %s`", f.run)))
	}
	return errors.Join(errs...)
}

// explain reports the sender's losses, and err as the reason why events wait.
func (c *sender) explain(err error, next string) error {
	lost := c.losses.report(c.sink)
	if err == nil {
		return lost
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("it is slow")
	}
	if r, ok := errors.AsType[*refusal](err); ok && r.cause == badSetting {
		next = r.advice() + "; then " + next
	}
	return errors.Join(lost, fmt.Errorf("events for the %s %w: %w; %s", c.sink, errWaiting, err, next))
}

var errWaiting = errors.New("wait in the spool")

// RetryIn says whether events still wait after Drain gave err, and for how long a sink wants no more.
func RetryIn(err error) (pause time.Duration, waiting bool) {
	if r, ok := errors.AsType[*refusal](err); ok {
		pause = max(0, time.Until(r.until))
	}
	return pause, errors.Is(err, errWaiting)
}

func (c *sender) serve(ctx context.Context, own *spooledRecord, ending <-chan struct{}) error {
	defer c.via.close()
	defer own.close()
	// The backlog has its own goroutine, so that it cannot delay an alert.
	var backlog sync.WaitGroup
	var backlogErr error
	backlog.Go(func() {
		backlogErr = c.persist(ending, func() error { return c.drain(ctx) })
	})
	var err error
	for last := false; !last; {
		select {
		case <-c.signal:
		case <-ending:
		}
		err = c.persist(ending, func() error {
			last = isClosed(ending)
			return c.deliver(ctx, own)
		})
		pause(pace, ending)
	}
	if err == nil {
		err = own.remove()
	}
	backlog.Wait()
	return cmp.Or(err, backlogErr)
}

// persist repeats try until it works, or has failed once since ending closed.
// A wait that the sink asks for is kept even then, if it ends before the deadline.
func (c *sender) persist(ending <-chan struct{}, try func() error) error {
	for delay := firstRetry; ; delay = min(2*delay, maxRetry) {
		last := isClosed(ending)
		err := try()
		if err == nil {
			return nil
		}
		r, refused := errors.AsType[*refusal](err)
		switch {
		case refused && time.Now().Before(r.until):
			if pause(time.Until(r.until), ending); isClosed(ending) && r.until.After(c.deadline) {
				return err
			}
			time.Sleep(time.Until(r.until))
		case last:
			return err
		default:
			// The jitter keeps the runs of a server from all coming back at once.
			pause(delay/2+rand.N(delay/2), ending)
		}
	}
}

func pause(d time.Duration, cut <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-cut:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Drain sends what waits in the spool for the sinks of config.
func Drain(ctx context.Context, config Config) error {
	var errs []error
	for _, sink := range config.Sinks {
		c := config.sender(sink)
		errs = append(errs, c.explain(c.drain(ctx), "run this again"))
		c.via.close()
	}
	return errors.Join(errs...)
}
