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
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

var errOneModule = errclass.Unsupported("a wasm sandbox runs one module and nothing else; start another run, or use `isolation: gvisor`")

type instance struct {
	*jail.Group
	jail  *jail.Process
	cache Cache

	observe   func(wall.Observation)
	code      *os.File
	questions *os.File
	used      atomic.Bool
	module    atomic.Pointer[process]
}

// Launch starts a module's jail.
func Launch(options isolation.Options, cache Cache) (isolation.Instance, error) {
	g, err := jail.Launch(options, helper.Wasm)
	if err != nil {
		return nil, err
	}
	return &instance{Group: g, jail: g.Jails[0], cache: cache}, nil
}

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
	w.Watch(w.jail)
	return &isolation.Links{Control: near}, nil
}

func (w *instance) build(spec *wall.Spec) (err error) {
	defer w.jail.Owner.Close()
	s := setup.Wasm{Limits: spec.Limits, NoExecScratch: spec.NoExecScratch, WatchReads: spec.WatchReads}
	var reports *os.File
	reports, s.Reports = w.Socket(w.jail, unix.SOCK_STREAM)
	w.code, s.Code = w.Socket(w.jail, unix.SOCK_STREAM)
	if len(spec.Judged()) > 0 {
		w.questions, s.Questions = w.Socket(w.jail, unix.SOCK_SEQPACKET)
	}
	s.Root, s.Shares, err = w.jail.Mounts(spec)
	if w.OK(err); w.Err() != nil {
		return w.Err()
	}
	w.endWith(func() error {
		defer reports.Close()
		return wall.Relay(reports, w.observe)
	})
	if err := jail.Configure(w.jail, &s); err != nil {
		return err
	}
	overlays, err := w.jail.ReceiveOverlays(spec)
	if err != nil {
		return err
	}
	if w.questions == nil {
		overlays.Close()
	} else {
		w.endWith(func() error {
			defer overlays.Close()
			return serveQuestions(w.questions, overlays)
		})
	}
	return w.AwaitReady()
}

// endWith runs a reader without which the module may not go on.
func (w *instance) endWith(read func() error) {
	w.Go(func() error {
		if err := read(); err != nil {
			w.Fail(err)
		}
		w.Kill()
		return nil
	})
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

// Destroy need not wait for the module, whose runtime buffers no write.
func (w *instance) Destroy(context.Context) {
	w.Stop()
	if module := w.module.Load(); module != nil {
		<-module.gone
	}
	w.code.Close()
	w.questions.Close()
}
