package session

import (
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// A client sends these in place of a signal.
const (
	// Detach says that it is leaving, and that the command is to go on.
	Detach = syscall.Signal(1000 + iota)
	// Closed says that its terminal has gone. A command that is in use goes on, and any other is hung up on.
	Closed
)

// client is one attached `run` or `attach`. As a control.Process it is the command, for as long as it is attached.
type client struct {
	*Session
	conn    net.Conn
	streams control.Streams
	// owner marks the `run` that started the command. If that dies without a word, so does the run.
	owner bool
	stops chan struct{}

	// Session.mu guards these. first is what it has yet to get of earlier output, and toTell that it has yet to hear of a stop.
	first  []chunk
	toTell bool
}

// Attach serves a client until it leaves, another takes its place, or the session ends.
func (s *Session) Attach(conn net.Conn, owner bool) {
	defer conn.Close()
	c := &client{Session: s, conn: conn, owner: owner, stops: make(chan struct{}, 1)}
	defer c.Abandon()
	if call, err := control.Receive(conn); err == nil {
		call.Serve(c.begin)
	}
}

func (c *client) begin(cmd control.Command, streams control.Streams) (control.Process, error) {
	s := c.Session
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		s.client.conn.Close()
	}
	c.streams, s.client = streams, c
	if s.markDetached(false); !c.owner {
		c.first, s.sent = s.backlog(), s.output.end
	}
	s.awaited = s.awaited && !c.owner
	s.changed.Broadcast()
	if s.terminal {
		go func() {
			c.resume(cmd.Rows, cmd.Columns) // first, so that nothing typed meets its false size
			c.relayInput()
		}()
	}
	return c, nil
}

func (c *client) relayInput() {
	for {
		typed := make([]byte, 4<<10)
		n, err := c.streams.Stdin.Read(typed)
		if err != nil {
			return
		}
		c.mu.Lock()
		c.typed = true
		c.mu.Unlock()
		c.input <- typed[:n]
	}
}

// resume has the command paint itself again, which most do only when the size that they read differs from the last.
func (c *client) resume(rows, columns int) {
	c.mu.Lock()
	stopped, sameSize := c.stopped, rows == c.rows && columns == c.columns
	c.mu.Unlock()
	// These fail only once the command has gone.
	if stopped && !c.owner {
		_ = c.Signal(syscall.SIGCONT, true)
	}
	if columns < 2 || c.owner && sameSize {
		return
	}
	if sameSize {
		_ = c.process.Resize(rows, columns-1)
		time.Sleep(150 * time.Millisecond)
		rows, columns = display{stream{Session: c.Session}}.TerminalSize()
	}
	_ = c.Resize(rows, columns)
}

func (*client) PID() int { return 0 }

func (c *client) Stopped() <-chan struct{} { return c.stops }

func (c *client) Resize(rows, columns int) error {
	c.mu.Lock()
	c.rows, c.columns = rows, columns
	c.mu.Unlock()
	return c.process.Resize(rows, columns)
}

func (c *client) Signal(sig syscall.Signal, group bool) error {
	c.mu.Lock()
	inUse := !c.owner || c.typed || c.modes.tookOver
	if sig == Detach || sig == Closed {
		c.leave()
	}
	c.stopped = c.stopped && sig != syscall.SIGCONT
	c.mu.Unlock()
	switch {
	case sig == Detach, sig == Closed && inUse:
		return nil
	case sig == Closed:
		return errors.Join(c.process.Signal(syscall.SIGHUP, true), c.process.Signal(syscall.SIGCONT, true))
	}
	return c.process.Signal(sig, group)
}

// leave is called with Session.mu held.
func (c *client) leave() {
	if s := c.Session; s.client == c {
		s.client = nil
		s.markDetached(true)
		s.changed.Broadcast()
	}
}

// Abandon is called when the connection has ended.
func (c *client) Abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.owner && (c.client == c || c.awaited) && c.status == nil {
		c.kill("lost the glassroom that started it")
	}
	c.awaited = c.awaited && !c.owner
	c.leave()
	c.changed.Broadcast()
}

var errLeft = errors.New("the client is no longer attached")

// Wait delivers the output, and returns the status once that is all delivered.
func (c *client) Wait() (int, error) {
	s := c.Session
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.client == c {
		switch chunks, end := append(c.first, s.output.from(s.sent)...), s.output.end; {
		case len(chunks) > 0:
			c.first = nil
			s.mu.Unlock()
			err := writeChunks(chunks, lenient{c.streams.Stdout}, lenient{c.streams.Stderr})
			if s.mu.Lock(); err != nil {
				return 0, err
			} else if s.client == c {
				s.sent = end
				s.changed.Broadcast()
			}
		case c.toTell:
			c.toTell = false
			select {
			case c.stops <- struct{}{}:
			default:
			}
		case s.status != nil:
			s.sent = delivered
			return *s.status, nil
		default:
			s.changed.Wait()
		}
	}
	return 0, errLeft
}

// lenient goes on when the client can no longer write a stream. A client whose terminal has gone says so next.
type lenient struct{ io.Writer }

func (l lenient) Write(p []byte) (int, error) {
	n, err := l.Writer.Write(p)
	if errors.Is(err, io.ErrClosedPipe) {
		return len(p), nil
	}
	return n, err
}
