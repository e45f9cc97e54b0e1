// Package container is isolation by the jail alone, with a system-call
// allowlist and Landlock. The workload shares the host's kernel. This is the host's half,
// which makes the filter and answers the calls that it sends out.
package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"gvisor.dev/gvisor/pkg/seccomp"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filter"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/overlay"
)

type instance struct {
	*jail.Group
	jail     *jail.Process
	watcher  *watcher
	overlays *overlay.Set
}

// Launch starts a container's jail.
func Launch(options isolation.Options) (isolation.Instance, error) {
	g, err := jail.Launch(options, helper.Container)
	if err != nil {
		return nil, err
	}
	return &instance{Group: g, jail: g.Jails[0]}, nil
}

func (c *instance) Boot(ctx context.Context, spec *wall.Spec, observe func(wall.Observation)) (*isolation.Links, error) {
	if spec.AsRoot || spec.Ephemeral {
		return nil, errclass.Unsupported("`user: root` and an ephemeral root need a kernel of the sandbox's own; use `isolation: gvisor` or `microvm`")
	}
	defer context.AfterFunc(ctx, c.Kill)()
	links := &isolation.Links{Framing: netplan.Ethernet}
	s := setup.Container{Scratch: spec.Scratch(), NoExecScratch: spec.NoExecScratch, Commands: spec.Commands, Limits: spec.Limits}
	links.Control, s.Control = c.Socket(c.jail, unix.SOCK_STREAM)
	fds, err := c.build(spec, &s)
	if c.OK(err); c.Err() != nil {
		return nil, c.Err()
	}
	links.Packets = os.NewFile(uintptr(fds[0]), "link")
	if c.watcher, err = startWatcher(c.Group, spec, c.overlays, fds[1], fds[2], observe); !c.OK(err) {
		links.Packets.Close()
	}
	c.Watch(c.jail)
	if err := c.Err(); err != nil {
		return nil, err
	}
	return links, nil
}

// build has the jail assemble itself. It returns the link, the filter's listener and a socket for asking about sockets.
func (c *instance) build(spec *wall.Spec, s *setup.Container) (fds []int, err error) {
	defer c.jail.Owner.Close()
	if s.Root, s.Shares, err = c.jail.Mounts(spec); err != nil {
		return nil, err
	}
	if unix.Access(setup.CPUFolder, unix.R_OK) == nil {
		if s.CPUs, err = c.jail.Source(setup.CPUFolder, jail.Public); err != nil {
			return nil, err
		}
	}
	if err := jail.Configure(c.jail, s); err != nil {
		return nil, err
	}
	// While the jail builds its root.
	program, err := filter.Compile(seccomp.UserNotify, filterRules(spec, false)...)
	if err == nil {
		err = jail.Configure(c.jail, &program)
	}
	if err == nil {
		c.overlays, err = c.jail.ReceiveOverlays(spec)
	}
	if err != nil {
		return nil, err
	}
	if _, fds, _ = c.jail.Recv(); len(fds) != 3 {
		return nil, c.jail.Cause()
	}
	return fds, nil
}

func (c *instance) Pause() error   { return c.jail.Pause() }
func (c *instance) Unpause() error { return c.jail.Unpause() }

// FlushLayers implements isolation.LayerUser. The sandbox's writes are in the host's kernel already.
func (c *instance) FlushLayers() error { return nil }

// EditLayers implements isolation.LayerUser.
func (c *instance) EditLayers(edit func(isolation.Evict) error) error {
	c.watcher.following.Lock()
	defer c.watcher.following.Unlock()
	return errors.Join(edit(c.overlays.Evict), c.overlays.Reload())
}

func (c *instance) SaveRoot(io.Writer) error {
	return fmt.Errorf("keeping a container's root: %w", errors.ErrUnsupported)
}

// Destroy need not wait for the sandbox: its writes are in the host's kernel already.
func (c *instance) Destroy(context.Context) {
	c.Stop()
	if c.watcher != nil {
		c.watcher.stop()
	}
	if c.overlays != nil {
		c.overlays.Close()
		c.overlays = nil
	}
}
