package wasm

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// process is the module, seen from the host.
type process struct {
	wall      *instance
	stdio     *child.Stdio
	delivered sync.WaitGroup
	gone      chan struct{} // closed when the jail is, and the exit is recorded

	ending sync.Once
	status int // set in ending, like lost
	lost   bool
}

func (w *instance) start(cmd control.Command, streams control.Streams) (control.Process, error) {
	if len(cmd.Args) == 0 {
		return nil, errors.New("no module given")
	}
	if w.used.Swap(true) {
		return nil, errOneModule
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	// The module gets pipes and a terminal made for it, and never a descriptor of the caller.
	ends, err := child.OpenStdio(cmd, int(null.Fd()))
	if err != nil {
		return nil, err
	}
	err = w.load(cmd, int(ends.ChildEnds[0]), int(ends.ChildEnds[1]), int(ends.ChildEnds[2]))
	ends.CloseChildEnds()
	if err != nil {
		ends.Close()
		return nil, err
	}
	p := &process{wall: w, stdio: ends, gone: make(chan struct{})}
	w.module.Store(p)
	p.relay(streams)
	// Compiling comes after the answer, so that it counts against the time limit.
	go p.await()
	return p, nil
}

// load has the jail find the module.
func (w *instance) load(cmd control.Command, streams ...int) error {
	if w.jail.Send(0, streams...) != nil {
		return w.jail.Cause()
	}
	if err := jail.Configure(w.jail, &cmd); err != nil {
		return err
	}
	status, err := w.jail.RecvByte()
	if err != nil {
		return w.jail.Cause()
	} else if status == 0 {
		return nil
	}
	w.ExpectEnd()
	return &control.Refusal{Status: int(status), Reason: w.jail.Cause().Error()}
}

func (p *process) await() {
	w := p.wall
	defer close(p.gone)
	w.exchangeCode()
	if status, err := w.jail.RecvByte(); err == nil {
		p.end(int(status))
	}
	p.ending.Do(func() { p.lost = true })
	w.jail.Kill()
	<-w.jail.Done()
	w.AwaitReaders()
	if !p.lost {
		w.observe(wall.Observation{Action: wall.Exit, PID: setup.ModulePID, Status: p.status, Count: 1})
	}
}

// exchangeCode gives the jail the one entry that it names, and takes at most
// that one back. A jail that fails meanwhile is noticed by its silence.
func (w *instance) exchangeCode() {
	defer w.code.Close()
	var module digest
	if _, err := io.ReadFull(w.code, module[:]); err != nil {
		return
	}
	if entry := w.cache.open(module); entry != nil {
		_ = w.jail.Send(0, int(entry.Fd()))
		entry.Close()
	} else {
		_ = w.jail.Send(0)
	}
	w.cache.receive(module, w.code)
}

// end kills the jail. The first status counts.
func (p *process) end(status int) {
	p.ending.Do(func() {
		p.status = status
		p.wall.ExpectEnd()
		p.wall.jail.Kill()
	})
}

func (p *process) PID() int { return setup.ModulePID }

// Signal ends the module if the signal would end a program, since WASI has no handlers.
func (p *process) Signal(sig syscall.Signal, _ bool) error {
	switch sig {
	case 0, unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH, unix.SIGCONT, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU:
	default:
		p.end(128 + int(sig))
	}
	return nil
}

// Resize does nothing, as a module cannot ask for a terminal's size.
func (p *process) Resize(int, int) error { return nil }

func (p *process) Wait() (int, error) {
	<-p.gone
	p.delivered.Wait()
	p.stdio.Close()
	if p.lost {
		return 0, p.wall.jail.Cause()
	}
	return p.status, nil
}
