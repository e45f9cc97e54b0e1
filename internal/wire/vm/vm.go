// Package vm is what the host and process 1 of a sandbox's virtual machine agree on.
// It is used on both sides of the wall.
package vm

import (
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// The machine's ports.
const (
	// OrdersPort carries a stream for each order of the host's.
	OrdersPort = iota + 1
	// ControlPort leads to the guest init.
	ControlPort
	// Ports counts them.
	Ports = ControlPort
)

const (
	// FilesTag names the shared file system, and Shared is where it is mounted.
	FilesTag = "shares"
	Shared   = "/shared"
	// Program is process 1, and its argv[0].
	Program = Shared + "/" + string(helper.Machine)
	// Cgroups is where they are mounted.
	Cgroups = "/sys/fs/cgroup"
	// DiskModules has the drivers for an ephemeral root, named in the order of loading.
	DiskModules = "/modules"
)

// Order is the first byte of a stream. An answer is a line: empty, or what went wrong.
type Order byte

const (
	// Boot is followed by Settings. It gets an answer, and then observations until the container is gone.
	Boot Order = iota + 1
	// Await is answered when the container is gone and its writes are out, with why it ended.
	Await
	// SaveRoot gets the changes to the root as a tar archive.
	SaveRoot
	// ConfirmRoot comes after that, and its answer says whether the archive is whole.
	ConfirmRoot
	// SetClock is followed by the time, in nanoseconds since 1970, and is closed when done.
	SetClock
)

// OutOfMemory is the answer to Await for a container whose guest init the kernel killed at its limit.
const OutOfMemory = "out of memory"

// Settings is what a machine is told.
type Settings struct {
	Nest setup.Nest
	// Restore says that an archive follows, from which the root's changes start.
	Restore bool
	// Seed starts the kernel's random numbers, which would otherwise keep a workload waiting.
	Seed [64]byte
}
