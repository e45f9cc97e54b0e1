package contexts

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// maxUnread is more input than can wait for a driver that answers only what it has read.
	maxUnread = 2
	// settleTime lets short code end by itself. Node mishandles a SIGINT that
	// comes just as code starts or ends.
	settleTime = 100 * time.Millisecond
)

// driver is the near end of one driver process.
type driver struct {
	process Process
	input   chan []byte // what waits for Read
	unread  bytes.Reader
	items   chan item

	once  sync.Once
	gone  chan struct{} // closed when the process has exited or been given up
	cause string        // why, to follow "the context"; set before gone is closed
}

func startDriver(config Config, language Language, dir string) (*driver, error) {
	tag := strings.ToLower(rand.Text()[:16])
	args, source := language.program(tag, config.TypeScript)
	d := &driver{input: make(chan []byte, maxUnread), items: make(chan item), gone: make(chan struct{})}
	var err error
	d.process, err = config.Start(Command{
		Args: args, Dir: dir, Stdin: d,
		Stdout: newParser(tag, standardOutput, d.deliver), Stderr: newParser(tag, standardError, d.deliver),
	})
	if err != nil {
		return nil, err
	}
	go func() {
		status, err := d.process.Wait()
		if err != nil {
			d.kill(fmt.Sprintf("was lost (%v)", err))
		}
		d.end(fmt.Sprintf("exited with status %d", status))
	}()
	d.send([]byte(source))
	return d, nil
}

func (d *driver) deliver(it item) {
	select {
	case d.items <- it:
	case <-d.gone:
	}
}

// send does not wait, since the driver may never read.
func (d *driver) send(data []byte) {
	select {
	case d.input <- data:
	default:
		d.kill("was killed, because its driver does not read")
	}
}

// Read is the driver's standard input.
func (d *driver) Read(p []byte) (int, error) {
	for d.unread.Len() == 0 {
		select {
		case data := <-d.input:
			d.unread.Reset(data)
		case <-d.gone:
			return 0, io.EOF
		}
	}
	return d.unread.Read(p)
}

func (d *driver) end(cause string) {
	d.once.Do(func() {
		d.cause = cause
		close(d.gone)
	})
}

func (d *driver) ended() bool {
	select {
	case <-d.gone:
		return true
	default:
		return false
	}
}

func (d *driver) kill(cause string) {
	if !d.ended() {
		d.end(cause)
		_ = d.process.Signal(syscall.SIGKILL, true) // it may have just exited
	}
}

// awaitReady treats start-up as an execution whose output matters only if it fails.
func (d *driver) awaitReady(ctx context.Context) error {
	const maxStderr = 2000
	defer context.AfterFunc(ctx, func() { d.kill("was not waited for") })()
	defer time.AfterFunc(startTime, func() { d.kill(fmt.Sprintf("was not ready after %s", startTime)) }).Stop()
	var stderr string
	_, ready := d.collect(func() {}, func(output Output) {
		stderr += output.Stderr
		stderr = stderr[max(len(stderr)-maxStderr, 0):]
	})
	if !ready {
		return fmt.Errorf("it %s, and said %q", d.cause, strings.TrimSpace(stderr))
	}
	return nil
}

// run sends a request and collects its answer. If it does not finish, the driver is gone.
func (d *driver) run(ctx context.Context, request []byte, grace time.Duration, emit func(Output)) (failure *Failure, finished bool) {
	begun, over := make(chan struct{}), make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() { d.watch(ctx, grace, begun, over) })
	defer watching.Wait() // so that no signal is sent into the next execution
	defer close(over)
	d.send(request)
	return d.collect(sync.OnceFunc(func() { close(begun) }), emit)
}

// watch interrupts an execution when ctx ends. It has a goroutine of its own,
// so that a reader that stalls cannot keep the code running.
func (d *driver) watch(ctx context.Context, grace time.Duration, begun, over <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-over:
		return
	}
	late := time.After(grace)
	var settled <-chan time.Time
	for {
		select {
		case <-begun: // a driver ignores the signal until then
			begun, settled = nil, time.After(settleTime)
		case <-settled:
			_ = d.process.Signal(syscall.SIGINT, true) // it may have just exited
		case <-late:
			d.kill(fmt.Sprintf("was killed, because its code did not stop within %s of an interrupt", grace))
			return
		case <-over:
			return
		}
	}
}

// collect reads until both streams have ended the execution, or the driver is gone.
func (d *driver) collect(begin func(), emit func(Output)) (failure *Failure, finished bool) {
	allowed := outputLimit{emit: emit}
	var begun, ended [2]bool
	for !ended[standardOutput] || !ended[standardError] {
		select {
		case <-d.gone:
			return nil, false
		case it := <-d.items:
			switch it.kind {
			case itemBegin:
				if begun[it.stream] = true; begun[standardOutput] && begun[standardError] {
					begin()
				}
			case itemOutput:
				allowed.pass(it.output, it.size)
			case itemFailure:
				failure = it.failure
			case itemEnd:
				ended[it.stream] = true
			case itemGarbled:
				d.kill("was killed, because its driver's output is garbled")
			}
		}
	}
	return failure, true
}
