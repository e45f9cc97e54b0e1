// Package gvisor is isolation behind gVisor's kernel. It runs on the host and
// starts two jails: one for the kernel, which sees no files, and one for the
// file servers, which runs no workload.
package gvisor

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
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

type instance struct {
	kernel, files *jail.Process
	alarm         *jail.Alarm
	readers       sync.WaitGroup
	booted        bool
	saved         *isolation.Saved // nil unless it may be saved

	ordering sync.Mutex // one order at a time
	rootTar  *os.File
	rootSize int64
}

// Launch starts the two jails.
func Launch(options isolation.Options) (isolation.Instance, error) {
	if !helper.HasKernel() {
		return nil, errclass.Unsupported("on arm64, `isolation: gvisor` needs the glassroom of `make install` or of a package; " +
			"install that, or use `isolation: container`")
	}
	owner, err := jail.NewIdentity()
	if err != nil {
		return nil, err
	}
	g := &instance{alarm: jail.NewAlarm()}
	if g.kernel, err = jail.Start(helper.Kernel, owner, options); err != nil {
		return nil, err
	}
	options.RootOwned = false // the kernel reads the owners for itself
	if g.files, err = jail.Start(helper.Files, owner, options); err != nil {
		g.kernel.Destroy()
		return nil, err
	}
	return g, nil
}

func (g *instance) PIDs() []int { return []int{g.kernel.PID(), g.files.PID()} }

func (g *instance) Boot(ctx context.Context, spec *wall.Spec, observe func(wall.Observation)) (*isolation.Links, error) {
	defer context.AfterFunc(ctx, func() { g.kernel.Kill(); g.files.Kill() })()
	w, err := wire(g.files, spec, g.saved)
	if err != nil {
		return nil, err
	}
	g.rootTar, g.rootSize = w.rootTar, spec.Limits.Disk
	for _, source := range w.observations {
		g.readers.Go(func() { g.listen(source, observe) })
	}
	err = jail.Configure(g.kernel, &w.kernel, &w.kernelParcel)
	if err == nil {
		err = jail.Configure(g.files, &w.files, &w.filesParcel)
	}
	w.closeParcels()
	if err == nil {
		// The file servers first: if they fail, the kernel's error is only an echo.
		err = jail.AwaitReady(g.files)
	}
	if err == nil {
		err = g.awaitKernel()
	}
	if err != nil {
		w.links.Control.Close()
		w.links.Packets.Close()
		return nil, err
	}
	g.booted = true
	g.alarm.Watch(g.kernel)
	g.alarm.Watch(g.files)
	return &w.links, nil
}

// awaitKernel ends a kernel whose file servers have died, as it would wait for them for ever.
func (g *instance) awaitKernel() error {
	ready := make(chan error, 1)
	go func() { ready <- jail.AwaitReady(g.kernel) }()
	select {
	case err := <-ready:
		return err
	case <-g.files.Done():
		g.kernel.Kill()
		<-ready //nolint:errcheck // it only says that the kernel was killed
		return g.files.Cause()
	}
}

// listen passes on a jail's observations. Nonsense from it ends the run.
func (g *instance) listen(source *os.File, observe func(wall.Observation)) {
	defer source.Close()
	if err := wall.Relay(source, observe); err != nil {
		g.alarm.Raise(err)
	}
}

// order has the kernel do something. One that will not answer is ended.
func (g *instance) order(word byte, patience time.Duration, files ...*os.File) error {
	g.ordering.Lock()
	defer g.ordering.Unlock()
	defer time.AfterFunc(patience, g.kernel.Kill).Stop()
	var fds []int
	for _, f := range files {
		fds = append(fds, int(f.Fd()))
	}
	if err := g.kernel.Send(word, fds...); err != nil {
		return err
	}
	answer, err := g.kernel.RecvByte()
	if err == nil && answer != setup.Done {
		err = errors.New("the sandbox's kernel failed to do so")
	}
	return err
}

func (g *instance) Pause() error   { return g.order(setup.Pause, 10*time.Second) }
func (g *instance) Unpause() error { return g.order(setup.Unpause, 10*time.Second) }

func (g *instance) SaveRoot(to io.Writer) error {
	if g.rootTar == nil {
		return errors.New("the root is not ephemeral")
	}
	copied := make(chan error)
	go func() {
		// Sparse files and headers make an archive larger than the files.
		limit := 2 * g.rootSize
		n, err := io.Copy(to, io.LimitReader(g.rootTar, limit))
		if n == limit {
			err = fmt.Errorf("its archive is over twice limits.disk, %d bytes", limit)
		}
		g.rootTar.Close()
		copied <- err
	}()
	err := g.order(setup.SaveRoot, 10*time.Minute)
	if err != nil {
		g.rootTar.Close()
	}
	return errors.Join(<-copied, err)
}

func (g *instance) Broken() <-chan error { return g.alarm.C }

func (g *instance) Destroy(ctx context.Context) {
	g.alarm.Disarm()
	if g.booted {
		// The kernel speaks once more when it has written everything out.
		stop := context.AfterFunc(ctx, g.kernel.Kill)
		g.ordering.Lock()
		_, _ = g.kernel.RecvByte()
		g.ordering.Unlock()
		stop()
	}
	g.kernel.Kill()
	g.files.Destroy()
	g.kernel.Destroy()
	g.readers.Wait()
	if g.rootTar != nil {
		g.rootTar.Close()
	}
}
