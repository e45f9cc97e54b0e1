package wasm

import (
	"bytes"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// stdio is the module's standard streams, on the host. They are pipes and a
// pseudo-terminal made for it, so it never holds a descriptor of the caller.
type stdio struct {
	theirs    [3]int      // -1 until made; one may appear twice
	ours      [3]*os.File // nil where there is nothing to relay
	terminal  *os.File
	delivered sync.WaitGroup
}

func openStdio(cmd control.Command) (_ *stdio, err error) {
	s := &stdio{theirs: [3]int{-1, -1, -1}}
	kinds, slave := []control.Stream{cmd.Stdin, cmd.Stdout, cmd.Stderr}, -1
	for i := 0; i < len(kinds) && err == nil; i++ {
		switch kinds[i] {
		case control.Pipe:
			s.ours[i], s.theirs[i], err = child.OpenPipe(i == 0)
		case control.WithStdout:
			s.theirs[i] = s.theirs[1]
		case control.Terminal:
			if s.terminal == nil {
				s.terminal, slave, err = child.OpenTerminal(cmd.Rows, cmd.Columns, i == 0)
			}
			if err == nil {
				s.ours[i], s.theirs[i] = s.terminal, slave
			}
		default:
			s.theirs[i], err = unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
		}
	}
	if err != nil {
		s.closeTheirs()
		s.closeOurs()
		return nil, err
	}
	return s, nil
}

func (s *stdio) closeTheirs() {
	for i, fd := range s.theirs {
		if fd >= 0 && slices.Index(s.theirs[:], fd) == i {
			unix.Close(fd)
		}
	}
}

func (s *stdio) closeOurs() {
	for _, f := range append(s.ours[:], s.terminal) {
		f.Close() // harmless if nil or closed
	}
}

// relay copies the streams until the jail is gone. It calls signal where the
// kernel would have signalled a program.
func (s *stdio) relay(streams control.Streams, signal func(syscall.Signal)) {
	if in := s.ours[0]; in != nil {
		go func() {
			if in == s.terminal {
				_, _ = io.Copy(keyboard{in, signal}, streams.Stdin)
				return
			}
			_, _ = io.Copy(struct{ io.Writer }{in}, streams.Stdin) // the module need not read it all
			in.Close()
		}()
	}
	for i, to := range []io.Writer{1: streams.Stdout, 2: streams.Stderr} {
		from := s.ours[i]
		if to == nil || from == nil || i == 2 && from == s.ours[1] {
			continue
		}
		s.delivered.Go(func() {
			buf := make([]byte, 64<<10)
			for {
				n, err := from.Read(buf)
				if err != nil {
					return // a terminal ends with EIO
				}
				if _, err := to.Write(buf[:n]); err != nil {
					signal(unix.SIGPIPE)
					return
				}
			}
		})
	}
}

// keyboard gives Ctrl-C and Ctrl-\ their meaning on a terminal that controls no process.
type keyboard struct {
	terminal io.Writer
	signal   func(syscall.Signal)
}

func (k keyboard) Write(keys []byte) (int, error) {
	if bytes.IndexByte(keys, 'C'&0x1f) >= 0 {
		k.signal(unix.SIGINT)
	} else if bytes.IndexByte(keys, '\\'&0x1f) >= 0 {
		k.signal(unix.SIGQUIT)
	}
	return k.terminal.Write(keys)
}
