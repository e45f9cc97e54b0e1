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
	jail     *jail.Process
	alarm    *jail.Alarm
	watcher  *watcher
	overlays *overlay.Set
}

// Launch starts a container's jail.
func Launch(options isolation.Options) (isolation.Instance, error) {
	owner, err := jail.NewIdentity()
	if err != nil {
		return nil, err
	}
	process, err := jail.Start(helper.Container, owner, options)
	if err != nil {
		return nil, err
	}
	return &instance{jail: process, alarm: jail.NewAlarm()}, nil
}

func (c *instance) PIDs() []int { return []int{c.jail.PID()} }

func (c *instance) Boot(ctx context.Context, spec *wall.Spec, observe func(wall.Observation)) (*isolation.Links, error) {
	if spec.AsRoot || spec.Ephemeral {
		return nil, errclass.Unsupported("`user: root` and an ephemeral root need a kernel of the sandbox's own; use `isolation: gvisor` or `microvm`")
	}
	defer context.AfterFunc(ctx, c.jail.Kill)()
	control, guestEnd, err := setup.SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	fds, err := c.build(spec, guestEnd)
	if err != nil {
		control.Close()
		return nil, err
	}
	packets, listener, diagnostics := os.NewFile(uintptr(fds[0]), "link"), fds[1], fds[2]
	if c.watcher, err = startWatcher(c.jail, spec, c.overlays, listener, diagnostics, observe, c.alarm); err != nil {
		control.Close()
		packets.Close()
		return nil, err
	}
	c.alarm.Watch(c.jail)
	return &isolation.Links{Control: control, Packets: packets, Framing: netplan.Ethernet}, nil
}

// build has the jail assemble itself, and returns the descriptors that it hands out.
func (c *instance) build(spec *wall.Spec, guestEnd *os.File) ([]int, error) {
	var parcel setup.Parcel
	defer parcel.Close()
	defer c.jail.Owner.Close()
	s := setup.Container{
		NoExecScratch: spec.NoExecScratch, Commands: spec.Commands, Limits: spec.Limits,
		Control: parcel.Add(guestEnd),
	}
	err := overlay.Prepare(spec)
	if err != nil {
		return nil, err
	}
	if s.Filter, err = filter.Compile(seccomp.UserNotify, filterRules(spec, false)...); err != nil {
		return nil, err
	}
	if s.Root, err = c.jail.Root(&parcel, &spec.Root); err != nil {
		return nil, err
	}
	if unix.Access(setup.CPUFolder, unix.R_OK) == nil {
		if s.CPUs, err = c.jail.Source(&parcel, setup.CPUFolder, jail.Public); err != nil {
			return nil, err
		}
	}
	for _, granted := range spec.Shares {
		sh, err := c.jail.Share(&parcel, granted)
		if err != nil {
			return nil, err
		}
		s.Shares = append(s.Shares, sh)
	}
	if err := jail.Configure(c.jail, &s, &parcel); err != nil {
		return nil, err
	}
	if c.overlays, err = c.jail.ReceiveOverlays(spec); err != nil {
		return nil, err
	}
	_, fds, err := c.jail.Recv()
	if err != nil {
		return nil, c.jail.Cause()
	}
	if len(fds) != 3 {
		return nil, fmt.Errorf("the jail handed out %d descriptors, not 3", len(fds))
	}
	return fds, nil
}

func (c *instance) Pause() error   { return c.jail.Pause() }
func (c *instance) Unpause() error { return c.jail.Unpause() }

func (c *instance) SaveRoot(io.Writer) error {
	return fmt.Errorf("keeping a container's root: %w", errors.ErrUnsupported)
}

func (c *instance) Broken() <-chan error { return c.alarm.C }

// Destroy need not wait for the sandbox: its writes are in the host's kernel already.
func (c *instance) Destroy(context.Context) {
	c.alarm.Disarm()
	c.jail.Destroy()
	if c.watcher != nil {
		c.watcher.stop()
	}
	if c.overlays != nil {
		c.overlays.Close()
		c.overlays = nil
	}
}
