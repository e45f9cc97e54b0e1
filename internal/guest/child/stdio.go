package child

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// Stdio is the pipes and the terminal behind a command's standard streams.
type Stdio struct {
	// Stdin, Stdout and Stderr are the parent's ends, which never block a thread.
	// Each is nil where there is nothing to relay, and may be the Terminal.
	Stdin, Stdout, Stderr *os.File
	// Terminal is the master side, if there is one.
	Terminal  *os.File
	ChildEnds [3]uintptr

	opened    []int // of ChildEnds, each once
	delivered sync.WaitGroup
}

// OpenStdio makes the streams that cmd asks for. null is a descriptor of /dev/null, which it leaves open.
func OpenStdio(cmd control.Command, null int) (*Stdio, error) {
	s := &Stdio{}
	ours := []**os.File{&s.Stdin, &s.Stdout, &s.Stderr}
	var slave int
	for i, stream := range []control.Stream{cmd.Stdin, cmd.Stdout, cmd.Stderr} {
		var err error
		end := null
		switch stream {
		case control.WithStdout:
			end = int(s.ChildEnds[1])
		case control.Pipe:
			*ours[i], end, err = OpenPipe(i == 0)
			s.opened = append(s.opened, end)
		case control.Terminal:
			if s.Terminal == nil {
				// Unless input comes from it, the caller's terminal is not raw, and translates newlines itself.
				s.Terminal, slave, err = OpenTerminal(cmd.Rows, cmd.Columns, i == 0)
				s.opened = append(s.opened, slave)
			}
			*ours[i], end = s.Terminal, slave
		}
		if err != nil {
			s.CloseChildEnds()
			s.Close()
			return nil, fmt.Errorf("connecting the command's streams: %w", err)
		}
		s.ChildEnds[i] = uintptr(end)
	}
	if s.Stderr == s.Stdout {
		s.Stderr = nil
	}
	return s, nil
}

// CloseChildEnds is for when the child has its own copies, or will not start.
func (s *Stdio) CloseChildEnds() {
	for _, fd := range s.opened {
		unix.Close(fd) // -1 if it could not be opened
	}
}

// Close closes the parent's ends.
func (s *Stdio) Close() {
	for _, f := range []*os.File{s.Stdin, s.Stdout, s.Stderr, s.Terminal} {
		f.Close() // harmless if nil or closed
	}
}

// Relay begins to copy the streams. With no streams.Stdin, writing to s.Stdin is left to the caller.
func (s *Stdio) Relay(streams control.Streams) {
	if s.Stdin != nil && streams.Stdin != nil {
		go func() {
			_, _ = io.Copy(struct{ io.Writer }{s.Stdin}, streams.Stdin) // the command need not read it all
			if s.Stdin != s.Terminal {
				s.Stdin.Close()
			}
		}()
	}
	for from, to := range map[*os.File]io.Writer{s.Stdout: streams.Stdout, s.Stderr: streams.Stderr} {
		if from != nil {
			s.delivered.Add(1)
			go s.copyOutput(to, from)
		}
	}
}

// buffers are reused, as each new page is a costly fault under gVisor.
var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// copyOutput delivers one stream until it ends, nobody takes it, or finish cuts it off.
func (s *Stdio) copyOutput(to io.Writer, from *os.File) {
	buf := buffers.Get().(*[64 << 10]byte)
	_, err := io.CopyBuffer(to, struct{ io.Reader }{from}, buf[:])
	outlived := errors.Is(err, os.ErrDeadlineExceeded)
	if outlived {
		_ = from.SetReadDeadline(time.Time{})
		drain(to, from, buf[:])
	}
	buffers.Put(buf)
	s.delivered.Done()
	if from == s.Terminal && (outlived || errors.Is(err, unix.EIO)) {
		return // closing it now would hang up on a command that has only closed its streams
	}
	if outlived {
		// A server started in the background must not die of SIGPIPE.
		_, _ = io.Copy(io.Discard, from)
	}
	from.Close()
}

// drain copies what is buffered now. The bound is the most that fits in a pipe,
// in case a child keeps writing.
func drain(to io.Writer, from *os.File, buf []byte) {
	WithFD(from, func(fd int) {
		for left := 1 << 20; left > 0; {
			n, _ := unix.Read(fd, buf)
			if n <= 0 {
				return
			}
			if _, err := to.Write(buf[:n]); err != nil {
				return
			}
			left -= n
		}
	})
}

// finish is for when the command has exited. Calls on a nil or closed file fail harmlessly.
func (s *Stdio) finish(linger time.Duration) {
	_ = s.Stdout.SetReadDeadline(time.Now().Add(linger))
	_ = s.Stderr.SetReadDeadline(time.Now().Add(linger))
	if s.Stdin != s.Terminal {
		s.Stdin.Close()
	}
	s.delivered.Wait()
	s.Terminal.Close()
}

// Resize changes the size of the terminal, if there is one, and so signals its foreground programs.
func (s *Stdio) Resize(rows, columns int) (err error) {
	WithFD(s.Terminal, func(fd int) { err = setSize(fd, rows, columns) })
	return err
}

// WithFD lends f's descriptor without making it blocking, as Fd would. It does
// nothing if f is nil or closed.
func WithFD(f *os.File, use func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// OpenPipe returns our end, which never blocks a thread, and the child's.
func OpenPipe(childReads bool) (*os.File, int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, -1, err
	}
	ours, child := ends[0], ends[1]
	if childReads {
		ours, child = child, ours
	}
	err := unix.SetNonblock(ours, true)
	return os.NewFile(uintptr(ours), "pipe"), child, err
}
