package control

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
)

// scripted is a guest that says one thing, whatever it is told.
type scripted struct{ io.Reader }

func (scripted) Write(p []byte) (int, error) { return len(p), nil }
func (scripted) Close() error                { return nil }

func frames(t frameType, payloads ...[]byte) []byte {
	var out bytes.Buffer
	f := &framer{conn: struct {
		io.ReadWriter
		io.Closer
	}{&out, nil}}
	for _, payload := range payloads {
		_ = f.send(t, payload) // a buffer takes everything
	}
	return out.Bytes()
}

func FuzzHostileGuest(f *testing.F) {
	accepted := frames(frameAccepted, pair(2, 0))
	f.Add(bytes.Join([][]byte{accepted, frames(frameStdout, []byte("out")), frames(frameStdinAck, nil, nil), frames(frameExit, pair(300, 0))}, nil))
	f.Add(frames(frameRefused, append(pair(0, 0), "no"...)))
	f.Add(append(accepted, byte(frameStdout), 0xff, 0xff, 0xff, 0xff))
	f.Fuzz(func(t *testing.T, said []byte) {
		var out bytes.Buffer
		process, err := Start(scripted{bytes.NewReader(said)}, Command{}, Streams{Stdin: strings.NewReader("in"), Stdout: &out})
		if refusal, ok := errors.AsType[*Refusal](err); ok && (refusal.Status < StatusFailed || refusal.Status > StatusNotFound || len(refusal.Reason) > maxReason) {
			t.Fatalf("refused with %d and %d bytes", refusal.Status, len(refusal.Reason))
		}
		if err != nil {
			return
		}
		if status, _ := process.Wait(); status < 0 || status > 255 || out.Len() > len(said) {
			t.Fatalf("status %d with %d bytes of output", status, out.Len())
		}
	})
}

// waiter is a process that exits with the first signal that it gets.
type waiter struct{ signals chan syscall.Signal }

func (waiter) PID() int                                  { return 7 }
func (waiter) Resize(int, int) error                     { return nil }
func (w waiter) Signal(sig syscall.Signal, _ bool) error { w.signals <- sig; return nil }
func (w waiter) Wait() (int, error)                      { return 128 + int(<-w.signals), nil }

func serveWaiter(t *testing.T) (net.Conn, waiter, <-chan struct{}) {
	near, far := net.Pipe()
	w, served := waiter{make(chan syscall.Signal, 1)}, make(chan struct{})
	go func() {
		defer close(served)
		call, err := Receive(far)
		if err != nil {
			t.Error(err)
			return
		}
		call.Serve(func(Command, Streams) (Process, error) { return w, nil })
	}()
	return near, w, served
}

func TestUnreadInputHoldsUpNoSignal(t *testing.T) {
	conn, _, _ := serveWaiter(t)
	process, err := Start(conn, Command{}, Streams{Stdin: bytes.NewReader(make([]byte, 100*maxData))})
	if err != nil {
		t.Fatal(err)
	}
	if err := process.Signal(syscall.SIGTERM, false); err != nil {
		t.Fatal(err)
	}
	if status, err := process.Wait(); status != 143 || err != nil || process.PID() != 7 {
		t.Fatalf("process %d ended with %d, %v", process.PID(), status, err)
	}
}

func TestLostCallerEndsTheCommand(t *testing.T) {
	conn, _, served := serveWaiter(t)
	process, err := Start(conn, Command{}, Streams{})
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	<-served // only a signal ends a waiter
	if _, err := process.Wait(); err == nil {
		t.Fatal("a lost connection passed for an exit")
	}
}

func TestOversizedRequestNamesTheLimit(t *testing.T) {
	_, err := Start(scripted{}, Command{Args: []string{strings.Repeat("x", maxRequest)}}, Streams{})
	if err == nil || !strings.Contains(err.Error(), "the limit is") {
		t.Fatal(err)
	}
}
