// Package gvisor is isolation behind gVisor's kernel. It runs on the host and
// starts two jails: one for the kernel, which sees no files, and one for the
// file servers, which runs no workload.
package gvisor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/gofer"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

type instance struct {
	*jail.Group
	kernel, files *jail.Process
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
	g, err := jail.Launch(options, helper.Kernel, helper.Files)
	if err != nil {
		return nil, err
	}
	return &instance{Group: g, kernel: g.Jails[0], files: g.Jails[1]}, nil
}

func (g *instance) Boot(ctx context.Context, spec *wall.Spec, observe func(wall.Observation)) (*isolation.Links, error) {
	defer context.AfterFunc(ctx, g.Kill)()
	g.rootSize = spec.Limits.Disk
	s := g.plan(spec, observe)
	// A jail that cannot take its settings has ended, and AwaitReady says why.
	if g.Err() == nil {
		_, _ = jail.Configure(g.files, &s.files), jail.Configure(g.kernel, &s.kernel)
		g.OK(g.AwaitReady())
	}
	if err := g.Err(); err != nil {
		return nil, err
	}
	g.booted = true
	g.Watch(g.Jails...)
	return &s.links, nil
}

// order has the kernel do something. One that will not answer is ended.
func (g *instance) order(word byte, timeout time.Duration, files ...*os.File) error {
	g.ordering.Lock()
	defer g.ordering.Unlock()
	defer time.AfterFunc(timeout, g.kernel.Kill).Stop()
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

// FlushLayers implements isolation.LayerUser.
func (g *instance) FlushLayers() error { return g.order(setup.FlushFiles, 2*time.Minute) }

// EditLayers implements isolation.LayerUser.
func (g *instance) EditLayers(edit func(isolation.Evict) error) error {
	if err := g.order(setup.HoldFiles, 2*time.Minute); err != nil {
		return err
	}
	err := gofer.HoldLayers(g.files, func() error { return edit(nil) })
	return errors.Join(err, g.order(setup.ReleaseFiles, 2*time.Minute))
}

// RaiseMemory implements isolation.MemoryRaiser.
func (g *instance) RaiseMemory(limit int64) error {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	if err := errors.Join(binary.Write(ours, binary.BigEndian, limit), ours.Close()); err != nil {
		return err
	}
	return g.order(setup.RaiseMemory, 10*time.Second, theirs)
}

func (g *instance) SaveRoot(to io.Writer) error {
	if g.rootTar == nil {
		return errors.New("the root is not ephemeral")
	}
	jail.ResizePipe(g.rootTar, jail.UsualPipe)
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

func (g *instance) Destroy(ctx context.Context) {
	g.ExpectEnd()
	if g.booted {
		// The kernel speaks once more when it has written everything out.
		stop := context.AfterFunc(ctx, g.kernel.Kill)
		g.ordering.Lock()
		_, _ = g.kernel.RecvByte()
		g.ordering.Unlock()
		stop()
	}
	g.Stop()
	g.rootTar.Close() // harmless if nil
}
