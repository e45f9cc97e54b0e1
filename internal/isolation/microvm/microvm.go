// Package microvm is isolation behind a virtual machine. It runs on the host and
// starts two jails: the file servers that gVisor has too, and the machine's
// monitor. Inside the machine, the workload is in a container.
package microvm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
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
	program        qemu.Program
	kernels        bootimage.Kernels
	monitor, files *jail.Process
	alarm          *jail.Alarm
	readers        sync.WaitGroup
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
	v := &instance{Options: o, alarm: jail.NewAlarm()}
	if err := v.findParts(); err != nil {
		return nil, errclass.Unsupported("this host cannot run `isolation: microvm`\n%w", err)
	}
	owner, err := jail.NewIdentity()
	if err != nil {
		return nil, err
	}
	options.RootOwned = false // the monitor chooses which owners to show
	if v.monitor, err = jail.Start(helper.Monitor, owner, options); err != nil {
		return nil, err
	}
	if v.files, err = jail.Start(helper.Files, owner, options); err != nil {
		v.monitor.Destroy()
		return nil, err
	}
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

func (v *instance) PIDs() []int { return []int{v.monitor.PID(), v.files.PID()} }

func (v *instance) Boot(ctx context.Context, spec *wall.Spec, observe func(wall.Observation)) (*isolation.Links, error) {
	w, err := v.wire(ctx, spec)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { v.monitor.Kill(); v.files.Kill() })()
	v.rootSize = spec.Limits.Disk
	v.readers.Go(func() { v.console.follow(w.console) })
	v.readers.Go(func() { v.listen(w.observations, w.observations, observe) })
	if err := v.start(w, observe); err != nil {
		w.links.Control.Close()
		w.links.Packets.Close()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, err
	}
	v.alarm.Watch(v.files)
	v.ended = make(chan struct{})
	go v.awaitEnd()
	go v.orders.keepTime()
	return &w.links, nil
}

func (v *instance) start(w *wiring, observe func(wall.Observation)) (err error) {
	v.orders, err = newOrders(w.orders)
	err = errors.Join(err, jail.Configure(v.monitor, &w.monitor, &w.monitorParcel))
	if err == nil {
		err = jail.Configure(v.files, &w.files, &w.filesParcel)
	}
	w.closeParcels()
	if err == nil {
		// The file servers first: if they fail, the monitor's error is only an echo.
		err = jail.AwaitReady(v.files, v.monitor)
	}
	if err != nil {
		return err
	}
	if err := v.awaitKernel(); err != nil {
		return err
	}
	stream, in, err := v.orders.boot(&w.machine, v.saved)
	if errors.Is(err, errSilent) {
		return v.lastWords()
	} else if err != nil {
		return err
	}
	v.readers.Go(func() { v.listen(in, stream, observe) })
	return nil
}

// kvmPatience bounds a kernel's boot on KVM. On some hosts that are virtual
// themselves, one starts and never gets far.
const kvmPatience = 20 * time.Second

// awaitKernel returns when the machine has taken its first order, or is gone.
func (v *instance) awaitKernel() error {
	if v.Emulate {
		v.orders.setClock()
		return nil
	}
	giveUp := time.AfterFunc(kvmPatience, v.monitor.Kill)
	if v.orders.setClock(); !giveUp.Stop() {
		return errclass.Unsupported("KVM does not work on this host: the kernel did not boot within %s\n%s", kvmPatience, withoutKVM)
	}
	return nil
}

// listen passes on observations. Nonsense ends the run.
func (v *instance) listen(source io.Reader, closer io.Closer, observe func(wall.Observation)) {
	defer closer.Close()
	if err := wall.Relay(source, observe); err != nil {
		v.alarm.Raise(err)
	}
}

func (v *instance) awaitEnd() {
	defer close(v.ended)
	switch cause, err := v.orders.ask(vm.Await); {
	case err != nil:
		v.alarm.Raise(v.lastWords())
	case cause == vm.OutOfMemory:
		v.alarm.Raise(isolation.ErrOutOfMemory)
	default:
		v.alarm.Raise(fmt.Errorf("the machine says: %s", cause))
	}
}

// lastWords ends a machine that has gone silent, and says why it had.
func (v *instance) lastWords() error {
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

func (v *instance) SaveRoot(to io.Writer) error {
	return v.orders.saveRoot(context.Background(), to, v.rootSize)
}

// AllowSaving and Save are for files alone. The memory of a machine with a shared file system cannot be saved.
func (v *instance) AllowSaving(from isolation.Saved) { v.saved = from.Files }

func (v *instance) Save(ctx context.Context, files io.Writer, _ [wall.MemoryParts]io.Writer) ([]wall.Mapped, error) {
	return nil, v.orders.saveRoot(ctx, files, v.rootSize)
}

func (v *instance) Broken() <-chan error { return v.alarm.C }

func (v *instance) Destroy(ctx context.Context) {
	v.alarm.Disarm()
	if v.ended != nil {
		select {
		case <-v.ended:
		case <-ctx.Done():
		}
	}
	v.monitor.Kill()
	v.files.Destroy()
	v.monitor.Destroy()
	v.readers.Wait()
	if v.orders != nil {
		v.orders.session.Close()
	}
	if v.saved != nil {
		v.saved.Close()
	}
}
