// Package session keeps a run's command going while no terminal is attached to it. It runs on the host, in
// a process of its own that is the run's supervisor, and `run` and `attach` are its clients.
//
// A client speaks package control, as if it had started the command. Output is kept in a bounded
// buffer. It waits for a client that is attached, and never for one that is not.
package session

import (
	"bytes"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/base/escape"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
)

// The files of a session, in its run's folder.
const (
	// SocketName takes clients.
	SocketName = "session.sock"
	// terminalFile is there if the command has a terminal, and detachedFile while no client is attached.
	terminalFile = "terminal"
	detachedFile = "detached"
)

// Process is the command of a session.
type Process interface {
	Signal(sig syscall.Signal, group bool) error
	Resize(rows, columns int) error
	Stopped() <-chan struct{}
}

// Session is the streams of one command.
type Session struct {
	terminal bool
	input    chan []byte
	unread   []byte // of the last that came from input

	// These are set by Serve.
	run      *store.Run
	process  Process
	kill     func(reason string)
	listener net.Listener

	mu      sync.Mutex
	changed *sync.Cond
	output  buffer
	// sent is how far clients have been given the output.
	sent          int64
	modes         Modes
	questions     escape.Splitter
	rows, columns int
	client        *client
	// awaited says that the first client is still to come.
	awaited bool
	// typed says that a client has sent input, and stopped that the command waits for SIGCONT.
	typed, stopped bool
	status         *int // once all is said
}

// New returns a session. With terminal, its command has one, of this size at first. awaited says that a client will come at once.
func New(terminal bool, rows, columns int, awaited bool) *Session {
	s := &Session{terminal: terminal, input: make(chan []byte, 16), rows: rows, columns: columns, awaited: awaited}
	s.changed = sync.NewCond(&s.mu)
	return s
}

// Read gives the command what is typed. That never ends, as another client may come.
func (s *Session) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		s.unread = <-s.input
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// stream is the command's stdout or stderr.
type stream struct {
	*Session
	stderr bool
}

// display is a stream that leads to the terminal. Approvals are asked on it.
type display struct{ stream }

// TerminalSize implements approval.Relayed.
func (d display) TerminalSize() (rows, columns int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rows, d.columns
}

// Output returns one of the command's streams. onTerminal says that its terminal takes that one's place.
func (s *Session) Output(stderr, onTerminal bool) io.Writer {
	if onTerminal {
		return display{stream{s, stderr}}
	}
	return stream{s, stderr}
}

func (out stream) Write(p []byte) (int, error) {
	s := out.Session
	s.mu.Lock()
	defer s.mu.Unlock()
	for piece := range slices.Chunk(p, maxChunk) {
		for (s.client != nil || s.awaited) && s.output.end-s.sent > MaxKept/8 {
			s.changed.Wait()
		}
		if s.output.add(out.stderr, piece); s.terminal && !out.stderr {
			_, _ = s.modes.Write(piece)
			s.questions.Each(piece, s.answer)
		}
		s.changed.Broadcast()
	}
	return len(p), nil
}

// answer stands in for the terminal while there is none.
func (s *Session) answer(question string) {
	if answer := answers[question]; answer != "" && s.client == nil && !s.awaited {
		select {
		case s.input <- []byte(answer):
		default: // the command reads nothing
		}
	}
}

// Own returns a writer for Glassroom's own lines. They go to stderr, which with onTerminal is a raw one.
func (s *Session) Own(onTerminal bool) io.Writer { return ownLines{stream{s, true}, onTerminal} }

type ownLines struct {
	stream
	raw bool
}

func (o ownLines) Write(p []byte) (int, error) {
	text := p
	if o.raw {
		text = bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n"))
	}
	_, err := o.stream.Write(text)
	return len(p), err
}

// Serve takes clients, from now until End. kill ends the run.
func (s *Session) Serve(run *store.Run, process Process, kill func(reason string)) (err error) {
	s.run, s.process, s.kill = run, process, kill
	if s.terminal {
		if err := os.WriteFile(run.Path(terminalFile), nil, 0o600); err != nil {
			return err
		}
	}
	listener, err := run.Listen(SocketName)
	if err != nil {
		return err
	}
	s.listener = listener
	s.markDetached(!s.awaited)
	go s.watchStops()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.Attach(conn, false)
		}
	}()
	return nil
}

// markDetached is only for a notice, so its failure does not matter.
func (s *Session) markDetached(detached bool) {
	if detached {
		_ = os.WriteFile(s.run.Path(detachedFile), nil, 0o600)
	} else {
		_ = os.Remove(s.run.Path(detachedFile))
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Has reports whether a run has had a session. HasTerminal reports whether its command has a terminal.
func Has(run *store.Run) bool         { return exists(run.Path(SocketName)) }
func HasTerminal(run *store.Run) bool { return exists(run.Path(terminalFile)) }

// IsDetached reports whether a run is live, with nobody attached to its command.
func IsDetached(run *store.Run) bool {
	return run.Info().State.Live() && exists(run.Path(detachedFile))
}

func (s *Session) watchStops() {
	for range s.process.Stopped() {
		s.mu.Lock()
		if s.stopped = true; s.client != nil {
			s.client.toTell = true
		}
		s.changed.Broadcast()
		s.mu.Unlock()
	}
}

// Exited puts the terminal's modes back, if the command has left some. Glassroom's last lines may follow.
func (s *Session) Exited() {
	s.mu.Lock()
	leave := s.modes.Leave()
	s.mu.Unlock()
	_, _ = io.WriteString(stream{s, false}, leave)
}

// End gives the client the rest of the output and the status. With none, and if mayKeep is set, they are kept for Replay.
func (s *Session) End(status int, mayKeep bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.listener.Close()
	s.status = &status
	s.changed.Broadcast()
	for s.awaited || s.client != nil {
		s.changed.Wait()
	}
	if s.sent == delivered || !mayKeep {
		return nil
	}
	return journal.WriteFile(s.run.Path(outputFile), outputFormat, &kept{s.backlog(), status})
}

// delivered, as Session.sent, says that a client has had all, and the status.
const delivered = 1 << 62

// backlog returns what a client gets first.
func (s *Session) backlog() []chunk {
	if s.terminal {
		return s.output.redrawn()
	}
	return s.output.unseen(s.sent)
}
