package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// process is a command and the guest init's ends of its descriptors.
type process struct {
	pid    int
	attr   *syscall.ProcAttr
	exit   chan int
	exited atomic.Bool

	childEnds             []int
	terminal              *os.File // the master side, if any; also among the three below
	stdin, stdout, stderr *os.File // nil where there is nothing to relay
	delivered             sync.WaitGroup
}

func newProcess(cmd control.Command) (*process, error) {
	p := &process{
		exit: make(chan int, 1),
		attr: &syscall.ProcAttr{Dir: cmd.Dir, Env: cmd.Env, Files: make([]uintptr, 3), Sys: &syscall.SysProcAttr{Setsid: true}},
	}
	if err := p.connect(cmd); err != nil {
		p.abandon()
		return nil, fmt.Errorf("connecting the command's streams: %w", err)
	}
	return p, nil
}

func (p *process) connect(cmd control.Command) error {
	ours := []**os.File{&p.stdin, &p.stdout, &p.stderr}
	slave := -1
	for i, stream := range []control.Stream{cmd.Stdin, cmd.Stdout, cmd.Stderr} {
		var (
			end int
			err error
		)
		switch stream {
		case control.WithStdout:
			p.attr.Files[i] = p.attr.Files[1]
			continue
		case control.Terminal:
			if i < 2 || cmd.Stdout != control.Terminal {
				defer func() { *ours[i] = p.terminal }()
			}
			if slave >= 0 {
				p.attr.Files[i] = uintptr(slave)
				continue
			}
			// Unless input comes from it, the caller's terminal is not raw, and translates newlines itself.
			p.terminal, end, err = child.OpenTerminal(cmd.Rows, cmd.Columns, cmd.Stdin == control.Terminal)
			slave = end
			p.attr.Sys.Setctty, p.attr.Sys.Ctty = cmd.Stdin == control.Terminal, 0
		case control.Pipe:
			*ours[i], end, err = child.OpenPipe(i == 0)
		default:
			end, err = unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
		}
		if err != nil {
			return err
		}
		p.childEnds = append(p.childEnds, end)
		p.attr.Files[i] = uintptr(end)
	}
	return nil
}

func (p *process) closeChildEnds() {
	for _, fd := range p.childEnds {
		unix.Close(fd)
	}
}

func (p *process) abandon() {
	p.closeChildEnds()
	for _, f := range []*os.File{p.stdin, p.stdout, p.stderr, p.terminal} {
		if f != nil {
			f.Close()
		}
	}
}

func (p *process) relay(streams control.Streams) {
	p.closeChildEnds()
	if p.stdin != nil {
		go func() {
			_, _ = io.Copy(struct{ io.Writer }{p.stdin}, streams.Stdin) // the command need not read it all
			if p.stdin != p.terminal {
				p.stdin.Close()
			}
		}()
	}
	for from, to := range map[*os.File]io.Writer{p.stdout: streams.Stdout, p.stderr: streams.Stderr} {
		if from != nil {
			p.delivered.Add(1)
			go p.pump(to, from)
		}
	}
}

// pump delivers output until the command has exited and what it wrote is gone.
// It does not wait for children that it left behind.
func (p *process) pump(to io.Writer, from *os.File) {
	defer from.Close()
	buf := make([]byte, 64<<10)
	_, err := io.CopyBuffer(to, struct{ io.Reader }{from}, buf)
	outlived := errors.Is(err, os.ErrDeadlineExceeded)
	if outlived {
		_ = from.SetReadDeadline(time.Time{})
		child.Drain(to, from, buf)
	}
	p.delivered.Done()
	if outlived && from != p.terminal {
		// A server started in the background must not die of SIGPIPE.
		_, _ = io.Copy(io.Discard, from)
	}
}

func (p *process) PID() int { return p.pid }

func (p *process) Signal(sig syscall.Signal, group bool) error {
	if p.exited.Load() {
		return os.ErrProcessDone
	}
	if group {
		return syscall.Kill(-p.pid, sig)
	}
	return syscall.Kill(p.pid, sig)
}

func (p *process) Resize(rows, columns int) (err error) {
	if p.terminal != nil {
		child.WithFD(p.terminal, func(fd int) { err = child.SetSize(fd, rows, columns) })
	}
	return err
}

func (p *process) Wait() (int, error) {
	status := <-p.exit
	p.exited.Store(true)
	for _, f := range []*os.File{p.stdout, p.stderr} {
		if f != nil {
			_ = f.SetReadDeadline(time.Now()) // fails only if its pump has already finished
		}
	}
	p.delivered.Wait()
	return status, nil
}
