package wasm

import (
	"bytes"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// relay copies the streams until the jail is gone. It ends the module where the
// kernel would have signalled a program.
func (p *process) relay(streams control.Streams) {
	signal := func(sig syscall.Signal) { p.end(128 + int(sig)) }
	if in := p.stdio.Stdin; in != nil {
		go func() {
			if in == p.stdio.Terminal {
				_, _ = io.Copy(keyboard{in, signal}, streams.Stdin)
				return
			}
			_, _ = io.Copy(struct{ io.Writer }{in}, streams.Stdin) // the module need not read it all
			in.Close()
		}()
	}
	for from, to := range map[*os.File]io.Writer{p.stdio.Stdout: streams.Stdout, p.stdio.Stderr: streams.Stderr} {
		if from == nil || to == nil {
			continue
		}
		p.delivered.Go(func() {
			// A terminal ends with EIO.
			if _, err := io.Copy(to, struct{ io.Reader }{from}); err != nil && !errors.Is(err, unix.EIO) {
				signal(unix.SIGPIPE)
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
