package control

import (
	"fmt"
	"io"
	"syscall"
)

// Streams are the near ends of a command's descriptors. A terminal's output
// arrives on Stdout, or on Stderr if only that is a terminal.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Process is a started command.
type Process interface {
	// PID is the process id inside the sandbox.
	PID() int
	// Signal signals the command, or with group its whole process group.
	Signal(sig syscall.Signal, group bool) error
	Resize(rows, columns int) error
	// Wait returns, once the output is delivered, the status as a shell gives
	// it: 128+N after signal N.
	Wait() (int, error)
}

// Stopped returns a channel that has a token when a signal has stopped p. It is nil if that is not known.
func Stopped(p Process) <-chan struct{} {
	if tells, ok := p.(interface{ Stopped() <-chan struct{} }); ok {
		return tells.Stopped()
	}
	return nil
}

// WasLast reports whether p, for which Wait has returned, left no process of the workload
// behind. It is false if that is not known. A guest that lies only loses its time of grace.
func WasLast(p Process) bool {
	knows, ok := p.(interface{ WasLast() bool })
	return ok && knows.WasLast()
}

type remote struct {
	frames *framer
	pid    int
	credit chan struct{} // has one token for each unacknowledged input frame
	done   chan struct{}
	stops  chan struct{}
	status int
	last   bool
	err    error
}

// Start asks the other end of conn to run a command, and takes conn over.
func Start(conn io.ReadWriteCloser, cmd Command, streams Streams) (Process, error) {
	p := &remote{frames: &framer{conn: conn}, credit: make(chan struct{}, stdinWindow), done: make(chan struct{})}
	p.stops = make(chan struct{}, 1)
	var err error
	if p.pid, err = p.frames.ask(&Request{Op: OpStart, Command: cmd}); err != nil {
		conn.Close()
		return nil, err
	}
	if streams.Stdin != nil {
		go p.feed(streams.Stdin)
	}
	go func() {
		p.status, p.err = p.deliver(streams)
		conn.Close()
		close(p.done)
	}()
	return p, nil
}

func (p *remote) PID() int { return p.pid }

func (p *remote) WasLast() bool { return p.last }

func (p *remote) Stopped() <-chan struct{} { return p.stops }

func (p *remote) Signal(sig syscall.Signal, group bool) error {
	return p.frames.sendPair(frameSignal, int(sig), flag(group))
}

func (p *remote) Resize(rows, columns int) error {
	return p.frames.sendPair(frameResize, rows, columns)
}

func (p *remote) Wait() (int, error) {
	<-p.done
	return p.status, p.err
}

func (p *remote) feed(stdin io.Reader) {
	buf := make([]byte, maxData)
	for {
		select {
		case p.credit <- struct{}{}:
		case <-p.done:
			return
		}
		n, err := io.ReadAtLeast(stdin, buf, 1)
		if p.frames.send(frameStdin, buf[:n]) != nil || err != nil {
			return
		}
	}
}

func (p *remote) deliver(streams Streams) (int, error) {
	outputs := map[frameType]io.Writer{frameStdout: streams.Stdout, frameStderr: streams.Stderr}
	for {
		t, payload, err := p.frames.receive(maxData)
		if err != nil {
			return 0, fmt.Errorf("lost contact with the command: %w", err)
		}
		switch t {
		case frameStdout, frameStderr:
			if outputs[t] == nil {
				continue
			}
			if _, err := outputs[t].Write(payload); err != nil {
				// The command learns of it as it would outside, by SIGPIPE. If
				// this is lost, so is the connection, which the next read reports.
				outputs[t] = nil
				_ = p.frames.sendPair(frameCloseOutput, int(t), 0)
			}
		case frameStdinAck:
			select {
			case <-p.credit:
			default:
			}
		case frameStopped:
			select {
			case p.stops <- struct{}{}:
			default:
			}
		case frameExit:
			status, last, _ := splitPair(payload)
			p.last = last == 1
			return status & 0xff, nil
		default:
			return 0, fmt.Errorf("unexpected control frame %d", t)
		}
	}
}
