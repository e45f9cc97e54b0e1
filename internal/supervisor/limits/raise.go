package limits

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// RaiseMemory replaces the memory limit of a sandbox that has one, and is no machine, with a higher one.
func (g *Group) RaiseMemory(limit policy.Size) error {
	if err := g.raiseCgroup(int64(limit)); err != nil {
		return fmt.Errorf("raising the memory limit: %w", err)
	}
	g.stated.Store(int64(limit))
	g.memory.Store(int64(limit))
	return nil
}

func (g *Group) raiseCgroup(limit int64) error {
	c, bytes := g.cgroup, decimal(limit)
	switch {
	case c.memory == "":
		return nil
	case c.sliceKills != nil:
		return g.raiseScope(limit)
	case c.unified != "":
		return apply(c.memory, setting{"memory.max", bytes})
	}
	// The limit with swap may never be below the other. A kernel that does not count swap has none.
	if err := apply(c.memory, setting{"memory.memsw.limit_in_bytes", bytes}); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return apply(c.memory, setting{"memory.limit_in_bytes", bytes})
}

// raiseScope tells systemd too, which would put the old limit back at its next reload.
func (g *Group) raiseScope(limit int64) error {
	ctx, cancel := context.WithTimeout(g.ctx, 30*time.Second)
	defer cancel()
	manager, err := dialSystemd(ctx, g.spec)
	if err != nil {
		return err
	}
	defer manager.Close()
	property := systemd.Property{Name: "MemoryMax", Value: dbus.MakeVariant(uint64(limit))}
	if err := manager.SetUnitPropertiesContext(ctx, filepath.Base(g.cgroup.memory), true, property); err != nil {
		return err
	}
	return apply(g.cgroup.memory, setting{"memory.max", decimal(limit)})
}
