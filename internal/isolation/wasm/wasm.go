// Package wasm is isolation for one WASI module, which wazero runs inside a
// jail. This is the host's half, which also takes the place of a guest init.
package wasm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/overlay"
)

var errOneModule = errclass.Unsupported("a wasm sandbox runs one module and nothing else; start another run, or use `isolation: gvisor`")

type instance struct {
	jail  *jail.Process
	alarm *jail.Alarm
	cache Cache

	observe   func(wall.Observation)
	code      *os.File
	questions *os.File
	reporting sync.WaitGroup
	used      atomic.Bool
	module    atomic.Pointer[process]
}

// Launch starts a module's jail.
func Launch(options isolation.Options, cache Cache) (isolation.Instance, error) {
	owner, err := jail.NewIdentity()
	if err != nil {
		return nil, err
	}
	w := &instance{alarm: jail.NewAlarm(), cache: cache}
	if w.jail, err = jail.Start(helper.Wasm, owner, options); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *instance) PIDs() []int { return []int{w.jail.PID()} }

// Boot gives no Links.Packets, as the sandbox has no network.
func (w *instance) Boot(ctx context.Context, spec *wall.Spec, observe func(wall.Observation)) (*isolation.Links, error) {
	if spec.AsRoot || spec.Ephemeral || spec.Daemon || spec.Commands.Restricted || len(spec.DeniedSyscalls) > 0 {
		return nil, errclass.Unsupported("a wasm sandbox has no users, writable root, commands or system calls; use `isolation: gvisor`")
	}
	defer context.AfterFunc(ctx, w.jail.Kill)()
	w.observe = observe
	if err := w.build(spec); err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	session, err := control.Guest(far)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			stream, err := session.AcceptStream()
			if err != nil {
				return
			}
			go w.answer(stream)
		}
	}()
	w.alarm.Watch(w.jail)
	return &isolation.Links{Control: near}, nil
}

func (w *instance) build(spec *wall.Spec) error {
	var parcel setup.Parcel
	defer parcel.Close()
	defer w.jail.Owner.Close()
	s := setup.Wasm{Limits: spec.Limits, NoExecScratch: spec.NoExecScratch, WatchReads: spec.WatchReads, Shares: make([]setup.Share, len(spec.Shares))}

	reports, theirs, err := setup.SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	s.Reports = parcel.Add(theirs)
	w.reporting.Go(func() { w.listen(reports) })
	if w.code, theirs, err = setup.SocketPair(unix.SOCK_STREAM); err != nil {
		return err
	}
	s.Code = parcel.Add(theirs)

	if len(spec.Judged()) > 0 {
		if w.questions, theirs, err = setup.SocketPair(unix.SOCK_SEQPACKET); err != nil {
			return err
		}
		s.Questions = parcel.Add(theirs)
	}
	if err := overlay.Prepare(spec); err != nil {
		return err
	}

	if s.Root, err = w.jail.Root(&parcel, &spec.Root); err != nil {
		return err
	}
	for i := range s.Shares {
		if s.Shares[i], err = w.jail.Share(&parcel, spec.Shares[i]); err != nil {
			return err
		}
	}
	if err := jail.Configure(w.jail, &s, &parcel); err != nil {
		return err
	}
	overlays, err := w.jail.ReceiveOverlays(spec)
	if err != nil {
		return err
	}
	w.reporting.Go(func() { w.follow(overlays) })
	if _, err := w.jail.RecvByte(); err != nil {
		return w.jail.Cause()
	}
	return nil
}

// listen passes on observations. A module that is no longer watched is ended.
func (w *instance) listen(reports *os.File) {
	defer reports.Close()
	defer w.jail.Kill()
	if err := wall.Relay(reports, w.observe); err != nil {
		w.alarm.Raise(err)
	}
}

// follow keeps the overlays in step with the host. A module whose overlays cannot be is ended.
func (w *instance) follow(overlays *overlay.Set) {
	defer overlays.Close()
	if w.questions == nil {
		return
	}
	defer w.jail.Kill()
	if err := serveQuestions(w.questions, overlays); err != nil {
		w.alarm.Raise(err)
	}
}

// answer does what a guest init would. A lost answer means that the run has ended.
func (w *instance) answer(stream io.ReadWriteCloser) {
	defer stream.Close()
	call, err := control.Receive(stream)
	if err != nil {
		return
	}
	switch call.Op {
	case control.OpStart:
		call.Serve(w.start)
	case control.OpShutdown:
		if module := w.module.Load(); module != nil {
			module.end(128 + int(unix.SIGKILL))
		}
		_ = call.Answer(0, nil)
	default:
		_ = call.Answer(0, errors.New("a wasm sandbox has no network and no daemon; use `isolation: gvisor`"))
	}
}

func (w *instance) Pause() error   { return w.signal(unix.SIGSTOP) }
func (w *instance) Unpause() error { return w.signal(unix.SIGCONT) }

func (w *instance) signal(sig unix.Signal) error {
	select {
	case <-w.jail.Done():
		return nil // its id may be another's by now
	default:
		return unix.Kill(w.jail.PID(), sig)
	}
}

func (w *instance) SaveRoot(io.Writer) error {
	return fmt.Errorf("keeping a wasm sandbox's root: %w", errors.ErrUnsupported)
}

func (w *instance) Broken() <-chan error { return w.alarm.C }

// Destroy need not wait for the module, whose runtime holds back no write.
func (w *instance) Destroy(context.Context) {
	w.alarm.Disarm()
	w.jail.Destroy()
	w.reporting.Wait()
	if module := w.module.Load(); module != nil {
		<-module.gone
	}
	w.code.Close()
	w.questions.Close()
}
