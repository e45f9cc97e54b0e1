// Package isolation is the interface that every kind of wall implements. It and
// the packages below it run on the host; what they start is under internal/jailed.
package isolation

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Launcher starts the host processes of one sandbox. They do nothing until
// Boot, so their start-up overlaps with working out the Spec.
type Launcher func(Options) (Instance, error)

// Options are what a wall needs before its Spec.
type Options struct {
	// State is the state folder, in which helpers and what a machine boots are kept.
	State string
	// AppArmor and SELinux label the jail. Empty keeps the caller's.
	AppArmor string
	SELinux  string
	// RootOwned has a wall with its own kernel show the root's files as root's,
	// where they would be the ordinary user's.
	RootOwned bool
}

// Instance is one sandbox's wall.
type Instance interface {
	// PIDs lists the host processes from which all others descend.
	PIDs() []int
	// Boot builds the sandbox and starts its guest init. From then on observe
	// is called, from any goroutine; while it blocks, the workload waits.
	Boot(ctx context.Context, spec *wall.Spec, observe func(wall.Observation)) (*Links, error)
	// Pause stops and Unpause restarts every process inside.
	Pause() error
	Unpause() error
	// SaveRoot writes the changes to an ephemeral root as a tar archive.
	SaveRoot(io.Writer) error
	// Broken yields the cause if the wall or its reporting ends unasked.
	Broken() <-chan error
	// Destroy returns when no process is left and all observations are delivered.
	// Call it after closing Links.Control: it gives the sandbox until ctx ends to
	// write out what it has cached.
	Destroy(ctx context.Context)
}

// MemoryRaiser is an Instance that keeps to the memory limit itself, and can be given a higher one.
type MemoryRaiser interface {
	RaiseMemory(limit int64) error
}

// LayerUser is an Instance whose layers the host can read and change while no process of the sandbox runs.
type LayerUser interface {
	// FlushLayers has them contain all that the sandbox has written.
	FlushLayers() error
	// EditLayers calls edit, after which the sandbox sees the layers as they are. evict may be nil.
	EditLayers(edit func(evict Evict) error) error
}

// Evict must be called before an entry of a layer that is no whiteout is removed, replaced or made. target is its share's.
type Evict func(target, path string, isFolder bool)

// ErrOutOfMemory is what Broken yields for a wall that enforces the memory limit itself.
var ErrOutOfMemory = errors.New("out of memory")

// Links are the only two channels that cross the wall. The caller closes them.
type Links struct {
	// Control leads to the guest init.
	Control io.ReadWriteCloser
	// Packets is the network link, for the gateway.
	Packets *os.File
	Framing netplan.Framing
}
