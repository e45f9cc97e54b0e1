package control

import (
	"io"
	"slices"
	"sync/atomic"
	"syscall"
)

// Starter runs a command on behalf of the other end of a conversation.
type Starter func(Command, Streams) (Process, error)

// Serve answers an OpStart call and relays the command until it exits. If the
// caller goes away first, the command is hung up on, or if it has a method Abandon, that is called.
func (c *Call) Serve(start Starter) {
	started := make(chan struct{})
	stdin := &input{frames: c.frames, chunks: make(chan []byte, stdinWindow+1)}
	stdout := &output{frames: c.frames, kind: frameStdout, started: started}
	stderr := &output{frames: c.frames, kind: frameStderr, started: started}
	process, err := start(c.Command, Streams{Stdin: stdin, Stdout: stdout, Stderr: stderr})
	if err != nil {
		_ = c.Answer(0, err) // nothing runs, so a lost answer leaves nothing to undo
		return
	}
	_ = c.Answer(process.PID(), nil) // a lost connection shows in handleFrames
	close(started)

	var exited atomic.Bool
	go func() {
		c.handleFrames(process, stdin, stdout, stderr)
		close(stdin.chunks)
		if left, ok := process.(interface{ Abandon() }); ok {
			left.Abandon()
		} else if !exited.Load() {
			_ = process.Signal(syscall.SIGHUP, true) // it may have just exited
		}
	}()
	if c.Command.Stdin == Terminal {
		done := make(chan struct{})
		defer close(done)
		go c.reportStops(Stopped(process), done)
	}
	status, err := process.Wait()
	exited.Store(true)
	if err == nil {
		_ = c.frames.sendPair(frameExit, status, flag(WasLast(process))) // the caller may be gone
	}
}

func (c *Call) reportStops(stops <-chan struct{}, done <-chan struct{}) {
	for {
		select {
		case <-stops:
			_ = c.frames.send(frameStopped, nil) // a lost connection shows in handleFrames
		case <-done:
			return
		}
	}
}

// handleFrames acts on the caller's frames until the connection ends. Errors from the
// process mean that it has exited, which Serve reports.
func (c *Call) handleFrames(process Process, stdin *input, stdout, stderr *output) {
	for {
		t, payload, err := c.frames.receive(maxData)
		if err != nil {
			return
		}
		a, b, _ := splitPair(payload)
		switch t {
		case frameStdin:
			select {
			case stdin.chunks <- slices.Clone(payload):
			default:
				return // the caller overran its window
			}
		case frameSignal:
			_ = process.Signal(syscall.Signal(a), b == 1)
		case frameResize:
			_ = process.Resize(a, b)
		case frameCloseOutput:
			if frameType(a) == frameStdout {
				stdout.closed.Store(true)
			} else {
				stderr.closed.Store(true)
			}
		default:
			return
		}
	}
}

// input yields the caller's input frames, acknowledging each as it is taken.
type input struct {
	frames *framer
	chunks chan []byte
	rest   []byte
}

func (in *input) Read(p []byte) (int, error) {
	if len(in.rest) == 0 {
		if in.rest = <-in.chunks; len(in.rest) == 0 {
			return 0, io.EOF
		}
		if err := in.frames.send(frameStdinAck, nil); err != nil {
			return 0, err
		}
	}
	n := copy(p, in.rest)
	in.rest = in.rest[n:]
	return n, nil
}

type output struct {
	frames  *framer
	kind    frameType
	started <-chan struct{} // the answer must come before any output
	closed  atomic.Bool
}

func (out *output) Write(p []byte) (int, error) {
	<-out.started
	for chunk := range slices.Chunk(p, maxData) {
		if out.closed.Load() {
			return 0, io.ErrClosedPipe
		}
		if err := out.frames.send(out.kind, chunk); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
