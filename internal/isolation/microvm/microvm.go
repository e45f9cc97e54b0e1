// Package microvm is isolation behind a virtual machine. It runs on the host and
// starts two jails: the file servers that gVisor has too, and the machine's
// monitor. Inside the machine, the workload is in a container.
package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/gofer"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/bootimage"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/qemu"
	"github.com/glassroom-sandbox/glassroom/internal/wire/vm"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Options are what a machine needs besides its Spec.
type Options struct {
	// Emulate runs it in software, which is no security boundary.
	Emulate bool
	// Kernel is the one to boot. Empty takes an installed one.
	Kernel string
	// Path is where to look for programs.
	Path string
}

type instance struct {
	Options
	*jail.Group
	program        qemu.Program
	kernels        bootimage.Kernels
	monitor, files *jail.Process
	console        console
	orders         *orders // nil until Boot
	// ended is closed when the machine's container is gone. It is nil unless that started.
	ended    chan struct{}
	rootSize int64
	// saved, if set, is an archive of the root's changes to start from.
	saved *os.File
}

// Launch starts the two jails.
func (o Options) Launch(options isolation.Options) (isolation.Instance, error) {
	v := &instance{Options: o}
	if err := v.findParts(); err != nil {
		return nil, errclass.Unsupported("this host cannot run `isolation: microvm`\n%w", err)
	}
	options.RootOwned = false // the monitor chooses which owners to show
	var err error
	if v.Group, err = jail.Launch(options, helper.Monitor, helper.Files); err != nil {
		return nil, err
	}
	v.monitor, v.files = v.Jails[0], v.Jails[1]
	return v, nil
}

// findParts names all that is missing at once, each with its fix.
func (v *instance) findParts() (err error) {
	var noKernel error
	v.program, err = qemu.Find(v.Path)
	v.kernels, noKernel = bootimage.Find(v.Kernel)
	if err = errors.Join(err, noKernel); !v.Emulate {
		err = errors.Join(err, checkKVM())
	}
	return err
}

func (v *instance) Boot(ctx context.Context, spec *wall.Spec, observe func(wall.Observation)) (*isolation.Links, error) {
	s := v.plan(ctx, spec, observe)
	defer context.AfterFunc(ctx, v.Kill)()
	v.rootSize = spec.Limits.Disk
	if v.Err() == nil {
		v.OK(v.start(s, observe))
	}
	if err := v.Err(); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	v.Watch(v.files)
	v.ended = make(chan struct{})
	go v.awaitEnd()
	go v.orders.keepTime()
	return &s.links, nil
}

func (v *instance) start(s *settings, observe func(wall.Observation)) (err error) {
	v.Go(func() error { v.console.follow(s.console); return nil })
	if v.orders, err = newOrders(s.orders); err != nil {
		return err
	}
	// A jail that cannot take its settings has ended, and AwaitReady says why.
	_, _ = jail.Configure(v.files, &s.files), jail.Configure(v.monitor, &s.monitor)
	if err := v.AwaitReady(); err != nil {
		return err
	}
	if err := v.awaitKernel(); err != nil {
		return err
	}
	stream, in, err := v.orders.boot(&s.machine, v.saved)
	if errors.Is(err, errSilent) {
		return v.explainSilence()
	} else if err != nil {
		return err
	}
	v.Go(func() error {
		defer stream.Close()
		return wall.Relay(in, observe)
	})
	return nil
}

// kvmTimeout bounds a kernel's boot on KVM. On some hosts that are virtual
// themselves, one starts and never gets far.
const kvmTimeout = 20 * time.Second

// awaitKernel returns when the machine has taken its first order, or is gone.
func (v *instance) awaitKernel() error {
	if v.Emulate {
		v.orders.setClock()
		return nil
	}
	timer := time.AfterFunc(kvmTimeout, v.monitor.Kill)
	if v.orders.setClock(); !timer.Stop() {
		return errclass.Unsupported("KVM does not work on this host: the kernel did not boot within %s\n%s", kvmTimeout, withoutKVM)
	}
	return nil
}

func (v *instance) awaitEnd() {
	defer close(v.ended)
	switch cause, err := v.orders.ask(vm.Await); {
	case err != nil:
		v.Fail(v.explainSilence())
	case cause == vm.OutOfMemory:
		v.Fail(isolation.ErrOutOfMemory)
	default:
		v.Fail(fmt.Errorf("the machine says: %s", cause))
	}
}

// explainSilence ends a machine that has gone silent, and says why it had.
func (v *instance) explainSilence() error {
	// Its monitor is usually about to say.
	select {
	case <-v.monitor.Done():
	case <-time.After(time.Second):
	}
	cause := v.monitor.Cause()
	return v.console.explain(cause)
}

func (v *instance) Pause() error   { return v.monitor.Pause() }
func (v *instance) Unpause() error { return v.monitor.Unpause() }

// FlushLayers implements isolation.LayerUser. A machine caches nothing of a share.
func (v *instance) FlushLayers() error { return nil }

// EditLayers implements isolation.LayerUser.
func (v *instance) EditLayers(edit func(isolation.Evict) error) error {
	return gofer.HoldLayers(v.files, func() error { return edit(nil) })
}

func (v *instance) SaveRoot(to io.Writer) error {
	return v.orders.saveRoot(context.Background(), to, v.rootSize)
}

// AllowSaving and Save are for files alone. The memory of a machine with a shared file system cannot be saved.
func (v *instance) AllowSaving(from isolation.Saved) { v.saved = from.Files }

func (v *instance) Save(ctx context.Context, files io.Writer, _ [wall.MemoryParts]io.Writer) ([]wall.Mapped, error) {
	return nil, v.orders.saveRoot(ctx, files, v.rootSize)
}

func (v *instance) Destroy(ctx context.Context) {
	v.ExpectEnd()
	if v.ended != nil {
		select {
		case <-v.ended:
		case <-ctx.Done():
		}
	}
	v.Stop()
	if v.orders != nil {
		v.orders.session.Close()
	}
	v.saved.Close() // harmless if nil
}
